"""Other names for `nd.contrib` and `sym.contrib`."""

from treadle.compat._gaps import explain_module, module_of
from treadle.compat.mxnet.ndarray import contrib as nd
from treadle.compat.mxnet.symbol import contrib as sym

__all__ = ["amp", "nd", "ndarray", "sym", "symbol"]

ndarray, symbol = nd, sym
# Scripts import this for an option that is usually off. Any use of it says that it is absent.
amp = module_of(f"{__name__}.amp", {"amp": module_of(f"{__name__}.amp", {})})

explain_module(__name__)
