"""Data sets, samplers and the loader."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon.data import vision
from treadle.compat.mxnet.gluon.data._datasets import ArrayDataset, Dataset, RecordFileDataset, SimpleDataset
from treadle.compat.mxnet.gluon.data._loader import (
    BatchSampler,
    DataLoader,
    FilterSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    default_batchify_fn,
)

# fmt: off
__all__ = [
    "ArrayDataset",
    "BatchSampler",
    "DataLoader",
    "Dataset",
    "FilterSampler",
    "RandomSampler",
    "RecordFileDataset",
    "Sampler",
    "SequentialSampler",
    "SimpleDataset",
    "default_batchify_fn",
    "default_mp_batchify_fn",
    "vision",
]
# fmt: on

default_mp_batchify_fn = default_batchify_fn


explain_module(__name__, "dataloader", "dataset", "sampler")
