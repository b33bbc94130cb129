"""The class of what `Symbol.bind` gives."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.symbol._executor import Executor

__all__ = ["Executor"]

explain_module(__name__)
