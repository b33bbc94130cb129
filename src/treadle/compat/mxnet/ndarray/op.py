"""The public operators, without the other functions of `nd`."""

from treadle.compat._gaps import missing
from treadle.compat.mxnet.ndarray import _calls

_OPERATORS = _calls.functions("")
__all__ = [*_OPERATORS]
__getattr__ = missing(__name__)
globals().update(_OPERATORS)
