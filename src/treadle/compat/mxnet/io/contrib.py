"""What MXNet has as `contrib.io`."""

from typing import Any

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.io._batches import DataBatch, DataDesc, WholeBatches

__all__ = ["DataLoaderIter"]


class DataLoaderIter(WholeBatches):
    """A Gluon loader of data and labels, for a Module. A short batch is padded with zeros."""

    def __init__(
        self, loader: Any, data_name: str = "data", label_name: str = "softmax_label", dtype: Any = "float32"
    ) -> None:
        data, label = next(iter(loader))
        super().__init__(len(data))
        self._loader, self.dtype = loader, dtype
        self.provide_data = [DataDesc(data_name, data.shape, dtype)]
        self.provide_label = [DataDesc(label_name, label.shape, dtype)]
        self.reset()

    def reset(self) -> None:
        self._batches = iter(self._loader)

    def _following(self) -> DataBatch | None:
        if (arrays := next(self._batches, None)) is None:
            return None
        data, label = (nd.zeros((self.batch_size, *x.shape[1:]), x.context, self.dtype) for x in arrays)
        for whole, part in zip((data, label), arrays, strict=True):
            whole[: len(part)] = part
        return DataBatch([data], [label], self.batch_size - len(arrays[0]))


explain_module(__name__)
