"""Data sets that are made of others."""

from __future__ import annotations

import bisect
import itertools
import math
import numbers
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from treadle import random
from treadle._errors import ArgumentError, ArgumentTypeError, BoundsError
from treadle._tensor.tensor import Tensor
from treadle.data._arguments import optional_generator
from treadle.data._datasets import (
    Dataset,
    Example,
    IterableDataset,
    as_dataset,
    examples_at,
    is_stream,
    length,
)


class Subset(Dataset[Example]):
    """The examples of `dataset` at `indices`."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset = _indexed("Subset", dataset)
        self.indices = indices.tolist() if isinstance(indices, Tensor | np.ndarray) else indices

    def __getitem__(self, index: Any) -> Any:
        return self.dataset[
            [self.indices[i] for i in index] if isinstance(index, list) else self.indices[index]
        ]

    def __getitems__(self, indices: list[int]) -> Any:
        return examples_at(self.dataset, [self.indices[index] for index in indices])

    def __len__(self) -> int:
        return len(self.indices)


class ConcatDataset(Dataset[Example]):
    """Indexed data sets, end to end."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = [_indexed("ConcatDataset", dataset) for dataset in datasets]
        if not self.datasets:
            raise ArgumentError("ConcatDataset: needs at least one data set")
        self.cumulative_sizes = list(itertools.accumulate(length("ConcatDataset", x) for x in self.datasets))

    def __getitem__(self, index: Any) -> Any:
        size = self.cumulative_sizes[-1]
        if not -size <= (index := operator.index(index)) < size:
            raise BoundsError(f"ConcatDataset: index {index} is out of range for {size} examples")
        part = bisect.bisect_right(self.cumulative_sizes, index := index % size)
        return self.datasets[part][index - self.cumulative_sizes[part - 1] if part else index]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Example]):
    """Iterables, one after another."""

    def __init__(self, datasets: Iterable[Iterable[Example]]) -> None:
        self.datasets = list(datasets)

    def __iter__(self) -> Iterator[Example]:
        return itertools.chain.from_iterable(self.datasets)

    def __len__(self) -> int:
        return sum(length("ChainDataset", dataset) for dataset in self.datasets)


def random_split(
    dataset: Any, lengths: Sequence[float], generator: random.Generator | None = None
) -> list[Subset[Any]]:
    """Deal the examples at random into subsets of these lengths, or of these fractions of the whole.

    Fractions are rounded down, and the examples that are left go to the subsets in turn.
    """
    source = optional_generator("random_split", generator) or random._shared
    dataset = _indexed("random_split", dataset)
    total = length("random_split", dataset)
    if not isinstance(lengths, Iterable) or not all(isinstance(x, numbers.Real) and x >= 0 for x in lengths):
        raise ArgumentError(
            f"random_split: lengths must be numbers from 0 up, as in [0.8, 0.2], not {lengths!r}"
        )
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for turn in range(total - sum(counts)):
            counts[turn % len(counts)] += 1
    else:
        counts = list(map(int, lengths))
    if sum(counts) != total or not any(math.isclose(sum(lengths), whole) for whole in (1, total)):
        raise ArgumentError(
            f"random_split: lengths {list(lengths)} must add up to the {total} examples, or as fractions to 1"
        )
    order = source.permutation(total).tolist()
    edges = itertools.pairwise(itertools.accumulate(counts, initial=0))
    return [Subset(dataset, order[start:stop]) for start, stop in edges]


def _indexed(call: str, source: Any) -> Any:
    if is_stream(dataset := as_dataset(call, source)):
        raise ArgumentTypeError(
            f"{call}: needs a data set that can be indexed, not a {type(source).__name__}"
        )
    return dataset
