"""MXNet's imperative interface to neural networks."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon import block, contrib, data, loss, model_zoo, nn, parameter, rnn, utils
from treadle.compat.mxnet.gluon._block import Block
from treadle.compat.mxnet.gluon._hybrid import HybridBlock, SymbolBlock
from treadle.compat.mxnet.gluon._trainer import Trainer
from treadle.compat.mxnet.gluon.parameter import (
    Constant,
    DeferredInitializationError,
    Parameter,
    ParameterDict,
    tensor_types,
)

# fmt: off
__all__ = [
    "Block", "Constant", "DeferredInitializationError", "HybridBlock", "Parameter", "ParameterDict",
    "SymbolBlock", "Trainer", "block", "contrib", "data", "loss", "model_zoo", "nn", "parameter", "rnn",
    "tensor_types", "utils",
]
# fmt: on


explain_module(__name__, "trainer")
