"""The base classes, at the path from which many programs import them."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon._block import Block
from treadle.compat.mxnet.gluon._hybrid import HybridBlock, SymbolBlock

__all__ = ["Block", "HybridBlock", "SymbolBlock"]

explain_module(__name__)
