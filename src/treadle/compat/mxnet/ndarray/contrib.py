"""The operators named `_contrib_*`, and control flow."""

from treadle.compat._gaps import missing
from treadle.compat.mxnet.ndarray import _calls
from treadle.compat.mxnet.ndarray._control import cond, foreach, while_loop

_OPERATORS = _calls.functions("_contrib_")
__all__ = ["cond", "foreach", "while_loop"]
__all__ += [*_OPERATORS]
__getattr__ = missing(__name__)
globals().update(_OPERATORS)
