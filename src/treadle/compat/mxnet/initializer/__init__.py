"""First values for parameters."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.initializer._base import InitDesc, Initializer, Load, Mixed, alias, create, register
from treadle.compat.mxnet.initializer._kinds import (
    Bilinear,
    Constant,
    FusedRNN,
    LSTMBias,
    MSRAPrelu,
    Normal,
    One,
    Orthogonal,
    Uniform,
    Xavier,
    Zero,
)

# fmt: off
__all__ = [
    "Bilinear", "Constant", "FusedRNN", "InitDesc", "Initializer", "LSTMBias", "Load", "MSRAPrelu", "Mixed",
    "Normal", "One", "Orthogonal", "Uniform", "Xavier", "Zero", "alias", "create", "register",
]
# fmt: on

explain_module(__name__)
