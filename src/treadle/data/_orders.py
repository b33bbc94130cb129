"""The indices of each batch of an epoch, from the `first` batch on."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError
from treadle._tensor.tensor import Tensor
from treadle.data._chance import SeededIterator, derived
from treadle.data._reading import Order
from treadle.data._samplers import groups_in

_END = object()


def in_runs(indices: Any, size: int | None, drop_last: bool, seed: int, first: int) -> Iterator[Order]:
    """Slices of a range or a permutation, which cost nothing for each example."""
    count = groups_in(len(indices), size or 1, drop_last)
    for number in range(first, count):
        run = int(indices[number]) if size is None else indices[number * size : (number + 1) * size]
        yield Order(seed, number, run, number == count - 1)


def sampled(sampler: Any, batched: bool, seed: int, first: int) -> Iterator[Order]:
    """The sampler is read one batch ahead, to know which is the last."""
    items = SeededIterator[Any](derived(seed, "sampler"), lambda: _plain(sampler, batched))
    pairs = itertools.pairwise(itertools.chain(items, [_END]))
    number = -1
    for number, (indices, following) in enumerate(pairs):
        if number >= first:
            yield Order(seed, number, indices, following is _END)
    if first and number < first:
        raise ArgumentError(f"DataLoader: cannot resume at batch {first}: the sampler gave only {number + 1}")


def _plain(sampler: Any, batched: bool) -> Iterator[Any]:
    for item in sampler:
        if isinstance(item, Tensor | np.ndarray):
            item = item.tolist()
        if batched and not hasattr(item, "__iter__"):
            raise ArgumentTypeError(f"DataLoader: a batch_sampler must give lists of indices, not {item!r}")
        yield list(item) if batched or isinstance(item, list) else item  # a sampler may use its list again
