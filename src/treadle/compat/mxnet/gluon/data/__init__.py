"""Data sets, samplers and the loader."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon.data import vision
from treadle.compat.mxnet.gluon.data._datasets import ArrayDataset, Dataset, RecordFileDataset, SimpleDataset
from treadle.compat.mxnet.gluon.data._loader import (
    BatchSampler,
    DataLoader,
    RandomSampler,
    Sampler,
    SequentialSampler,
)

# fmt: off
__all__ = [
    "ArrayDataset", "BatchSampler", "DataLoader", "Dataset", "RandomSampler", "RecordFileDataset", "Sampler",
    "SequentialSampler", "SimpleDataset", "vision",
]
# fmt: on


explain_module(__name__, "dataloader", "dataset", "sampler")
