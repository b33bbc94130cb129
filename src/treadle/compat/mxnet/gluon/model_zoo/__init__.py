"""Well-known networks. Their weights are read from disk, and never downloaded."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon.model_zoo import model_store, vision

__all__ = ["model_store", "vision"]

explain_module(__name__)
