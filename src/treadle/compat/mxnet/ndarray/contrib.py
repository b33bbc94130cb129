"""The operators named `_contrib_*`."""

from treadle.compat._gaps import missing
from treadle.compat.mxnet.ndarray import _calls

_OPERATORS = _calls.functions("_contrib_")
__all__ = [*_OPERATORS]
__getattr__ = missing(__name__)
globals().update(_OPERATORS)
