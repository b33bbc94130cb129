"""MXNet's imperative interface to neural networks."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon import block, data, loss, nn, rnn, utils
from treadle.compat.mxnet.gluon._block import Block
from treadle.compat.mxnet.gluon._hybrid import HybridBlock, SymbolBlock
from treadle.compat.mxnet.gluon._trainer import Trainer
from treadle.compat.mxnet.gluon.parameter import (
    Constant,
    DeferredInitializationError,
    Parameter,
    ParameterDict,
)

# fmt: off
__all__ = [
    "Block", "Constant", "DeferredInitializationError", "HybridBlock", "Parameter", "ParameterDict",
    "SymbolBlock", "Trainer", "block", "data", "loss", "nn", "rnn", "utils",
]
# fmt: on


explain_module(__name__, "trainer")
