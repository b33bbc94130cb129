"""Batches for `Module`, and the iterators that make them."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.io._arrays import NDArrayIter
from treadle.compat.mxnet.io._batches import DataBatch, DataDesc, DataIter
from treadle.compat.mxnet.io._files import CSVIter, MNISTIter, MXDataIter
from treadle.compat.mxnet.io._records import ImageRecordInt8Iter, ImageRecordIter, ImageRecordUInt8Iter
from treadle.compat.mxnet.io._wrappers import PrefetchingIter, ResizeIter

# fmt: off
__all__ = [
    "CSVIter", "DataBatch", "DataDesc", "DataIter", "ImageRecordInt8Iter", "ImageRecordIter",
    "ImageRecordIter_v1", "ImageRecordUInt8Iter", "ImageRecordUInt8Iter_v1", "MNISTIter", "MXDataIter",
    "NDArrayIter", "PrefetchingIter", "ResizeIter",
]
# fmt: on

ImageRecordIter_v1, ImageRecordUInt8Iter_v1 = ImageRecordIter, ImageRecordUInt8Iter

explain_module(__name__, "io")
