"""Data sets, samplers, and the loader that makes batches of them."""

import typing as _typing

from treadle._tensor.functions.calls import missing_names as _missing_names
from treadle.data._collate import default_collate, default_convert
from treadle.data._datasets import Dataset, IterableDataset, TensorDataset
from treadle.data._joining import ChainDataset, ConcatDataset, Subset, random_split
from treadle.data._loader import DataLoader
from treadle.data._samplers import (
    BatchSampler,
    RandomSampler,
    Sampler,
    SequentialSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)
from treadle.data._worker_info import get_worker_info

__all__ = [
    "BatchSampler",
    "ChainDataset",
    "ConcatDataset",
    "DataLoader",
    "Dataset",
    "IterableDataset",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "Subset",
    "SubsetRandomSampler",
    "TensorDataset",
    "WeightedRandomSampler",
    "default_collate",
    "default_convert",
    "get_worker_info",
    "random_split",
]

if not _typing.TYPE_CHECKING:
    __getattr__ = _missing_names(
        __name__,
        {
            "DistributedSampler": "treadle.distributed.ShardedLoader in place of the DataLoader",
            "pad_sequence": "nn.utils.rnn.pad_sequence",
        },
    )
