"""Orders in which to read a data set. A random one draws from its `generator`, or else from `tr.random`."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

import treadle as tr
from treadle import random
from treadle._errors import ArgumentError, ShapeError, UnsupportedError
from treadle._tensor.tensor import Tensor
from treadle.data._arguments import count, flag, optional_generator
from treadle.data._datasets import as_dataset, length
from treadle.random import Generator

Index = TypeVar("Index", covariant=True)


class Sampler(Generic[Index]):
    """A base for iterables of indices. Define `__iter__`, and `__len__` if the loader is to have a length."""

    def __init__(self, data_source: Any = None) -> None:
        """Subclasses that were written for PyTorch pass their data set up, where nothing needs it."""

    def __iter__(self) -> Iterator[Index]:
        raise UnsupportedError(f"{type(self).__name__} gives no indices: it does not define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = as_dataset("SequentialSampler", data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return length("SequentialSampler", self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` indices, by default as many as there are examples.

    Without `replacement`, every index comes once before any comes again.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source = as_dataset("RandomSampler", data_source)
        self.replacement = flag("RandomSampler", "replacement", replacement)
        self.generator = optional_generator("RandomSampler", generator)
        self._num_samples = num_samples
        if num_samples is not None:
            self._num_samples = count("RandomSampler", "num_samples", num_samples, 1)

    @property
    def num_samples(self) -> int:
        return self._num_samples or length("RandomSampler", self.data_source)

    def __iter__(self) -> Iterator[int]:
        size, wanted = length("RandomSampler", self.data_source), self.num_samples
        if wanted and not size:
            raise ArgumentError(f"RandomSampler: cannot draw {wanted} indices from an empty data set")
        source = self.generator or random._shared
        if self.replacement and size:
            return _listed(source.integers(size, shape=wanted))
        first = source.permutation(size)
        later = Generator(int(source.integers(1 << 62))) if wanted > size else source
        rounds = itertools.chain([first], map(later.permutation, itertools.repeat(size)))
        return itertools.islice(itertools.chain.from_iterable(map(_listed, rounds)), wanted)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices = indices.tolist() if isinstance(indices, Tensor | np.ndarray) else indices
        self.generator = optional_generator("SubsetRandomSampler", generator)

    def __iter__(self) -> Iterator[int]:
        order = (self.generator or random._shared).permutation(len(self.indices))
        return map(self.indices.__getitem__, _listed(order))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn with a chance in proportion to its weight."""

    def __init__(
        self, weights: Any, num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        name = "WeightedRandomSampler"
        self.weights = tr.asarray(weights, tr.float64).detach()
        self.num_samples = count(name, "num_samples", num_samples, 1)
        self.replacement = flag(name, "replacement", replacement)
        self.generator = optional_generator(name, generator)
        if self.weights.ndim != 1:
            raise ShapeError(f"{name}: needs one weight for each example, not shape {self.weights.shape}")
        if not (tr.isfinite(self.weights) & (self.weights >= 0)).all():
            raise ArgumentError(f"{name}: weights must be finite, and not negative")
        needed = 1 if replacement else num_samples
        if (positive := int(tr.count_nonzero(self.weights))) < needed:
            raise ArgumentError(f"{name}: needs at least {needed} weights above 0, but {positive} are")

    def __iter__(self) -> Iterator[int]:
        source, logits = self.generator or random._shared, tr.log(self.weights)
        if self.replacement:
            return _listed(source.categorical(logits, shape=self.num_samples))
        # Each index waits for a time whose rate is its weight, and they are drawn as they arrive.
        waits = tr.log(source.exponential(shape=logits.shape, dtype=tr.float64)) - logits
        return _listed(tr.argsort(waits)[: self.num_samples])

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """The indices of `sampler`, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[int], batch_size: int, drop_last: bool) -> None:
        self.sampler = sampler
        self.batch_size = count("BatchSampler", "batch_size", batch_size, 1)
        self.drop_last = flag("BatchSampler", "drop_last", drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        indices = self.sampler.tolist() if isinstance(self.sampler, Tensor | np.ndarray) else self.sampler
        return grouped(indices, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return groups_in(length("BatchSampler", self.sampler), self.batch_size, self.drop_last)


def grouped(items: Iterable[Any], size: int, drop_last: bool) -> Iterator[list[Any]]:
    rest = iter(items)
    while len(group := list(itertools.islice(rest, size))) == size:
        yield group
    if group and not drop_last:
        yield group


def groups_in(items: int, size: int, drop_last: bool) -> int:
    return items // size if drop_last else -(-items // size)


def _listed(indices: Tensor, block: int = 1 << 16) -> Iterator[int]:
    """Only the part of a draw that is read gets computed, so `num_samples` may be as good as endless."""
    for start in range(0, len(indices), block):
        yield from indices[start : start + block].tolist()
