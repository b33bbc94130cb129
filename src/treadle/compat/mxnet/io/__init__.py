"""Batches for `Module`, and the iterators that make them."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.io._arrays import NDArrayIter
from treadle.compat.mxnet.io._batches import DataBatch, DataDesc, DataIter
from treadle.compat.mxnet.io._wrappers import PrefetchingIter, ResizeIter

__all__ = ["DataBatch", "DataDesc", "DataIter", "NDArrayIter", "PrefetchingIter", "ResizeIter"]

explain_module(__name__, "io")
