"""Parameters, at the path from which many programs import them."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon._parameter import Constant, DeferredInitializationError, Parameter
from treadle.compat.mxnet.gluon._parameter_dict import ParameterDict
from treadle.compat.mxnet.ndarray import NDArray
from treadle.compat.mxnet.symbol import Symbol

__all__ = ["Constant", "DeferredInitializationError", "Parameter", "ParameterDict", "tensor_types"]

tensor_types = (Symbol, NDArray)

explain_module(__name__)
