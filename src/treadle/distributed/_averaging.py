"""Weighted means over the ranks, as steps of the graph."""

from __future__ import annotations

import functools
import itertools
import math
import numbers
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import treadle as tr
from treadle._errors import ArgumentError, TraceError
from treadle._graph.dtypes import is_float
from treadle._storage import Array
from treadle._tensor import tracing, trees
from treadle._tensor.tensor import Tensor
from treadle.distributed._job import digest, job

BUCKET_BYTES = 1 << 24
"""Large enough to hide a network's latency, and small enough that malloc recycles MPI's scratch memory."""
USED = "which parameters have a gradient"
"""The name of flags that travel with the gradients, and that messages do not count."""

_tickets = itertools.count(1)


def mean(values: Any, weight: float | Tensor = 1) -> Any:
    """The mean over the ranks of a number or a tensor, or of each in a list, tuple or dict.

    Each rank counts in proportion to its `weight`. One of weight 0 may pass anything, even NaN.
    The result has no gradient.
    """
    leaves, outline = trees.flatten(values)
    device = next((x.device for x in leaves if isinstance(x, Tensor)), None)
    tensors = [tr.asarray(x) if isinstance(x, Tensor) else tr.asarray(x, tr.float64, device) for x in leaves]
    # All in one dtype, so that a rank with no examples can pass a plain 0.
    wide = {f"{n} of {outline}": tr.asarray(x, tr.float64, device) for n, x in enumerate(tensors)}
    means, _ = average("mean", wide, weight)
    pairs = zip(means.values(), tensors, strict=True)
    return trees.unflatten(
        outline, [tr.asarray(x, y.dtype if is_float(y.dtype) else tr.float32, y.device) for x, y in pairs]
    )


@tr.no_grad()
def average(call: str, tensors: Mapping[str, Tensor], weight: Any) -> tuple[dict[str, Tensor], Tensor]:
    """The weighted mean of each float tensor, and the sum of the weights. Half types come back as float32."""
    device = next((x.device for x in tensors.values()), None)
    total = weight = _checked_weight(call, weight, device)
    # Selected rather than multiplied by 0, since the mean of an empty batch is NaN.
    means = {name: tr.where(weight > 0, x.astype(_widened(x)), 0) for name, x in tensors.items()}
    for bucket in _buckets(means) if job().size > 1 else ():
        own = weight.astype(next(iter(bucket.values())).dtype)
        flat = tr.concat([*[(x * own).reshape(-1) for x in bucket.values()], own[None]])
        layout = digest(repr([(name, x.shape) for name, x in bucket.items()])).hex()[:6]
        count = sum(x.size for name, x in bucket.items() if name != USED)
        sums = _summed(f"in {call} with {count} {flat.dtype} values (layout {layout})", flat)
        total, start = sums[-1], 0
        divisor = tr.where(total > 0, total, 1)
        for name, x in bucket.items():
            means[name] = sums[start : (start := start + x.size)].reshape(x.shape) / divisor
    return means, total


def _checked_weight(call: str, weight: Any, device: str | None) -> Tensor:
    if isinstance(weight, Tensor) and weight.shape == ():
        weight = tr.asarray(weight, tr.float64, device)
        return tr.where(weight > 0, weight, 0)
    if isinstance(weight, int) and weight >= 0:  # `float` would pin a batch size
        return tr.asarray(weight, tr.float64, device)
    if isinstance(weight, numbers.Real) and 0 <= float(weight) < math.inf:
        return tr.asarray(float(weight), tr.float64, device)
    got = f"one of shape {weight.shape}" if hasattr(weight, "shape") and weight.shape else repr(weight)
    raise ArgumentError(f"{call}: the weight must be one number from 0 up, such as len(inputs), not {got}")


def _widened(x: Tensor) -> Any:
    return tr.float64 if x.dtype == tr.float64 else tr.float32  # MPI has no half types


def _buckets(tensors: Mapping[str, Tensor]) -> list[dict[str, Tensor]]:
    def filled(dtype: Any) -> Iterator[dict[str, Tensor]]:
        bucket: dict[str, Tensor] = {}
        used = 0
        for name, x in tensors.items():
            if x.dtype == dtype:
                if bucket and used + x.size > BUCKET_BYTES // dtype.itemsize:
                    yield bucket
                    bucket, used = {}, 0
                bucket[name], used = x, used + x.size
        yield bucket

    return [bucket for dtype in (tr.float32, tr.float64) for bucket in filled(dtype) if bucket]


def _summed(activity: str, flat: Tensor) -> Tensor:
    """The sum over the ranks, at this place in the program's order.

    To the compiler a host call is pure, and so may be moved, merged or dropped. Each of these reads the baton
    and then writes it, which rules out all three. Its ticket shows whether it has been run before.
    """
    baton, ticket = _baton(), tracing.feed(_tickets.__next__, tr.int64)
    turn = tr.asarray(baton, device=flat.device)
    sums = tr.host_call(Sum(activity), flat, ticket, turn, shape=flat.shape, dtype=flat.dtype)
    tr.eval(sums)
    baton[...] = tr.asarray(sums[-1], device=baton.device)
    tr.eval(baton)
    return sums


@functools.cache
def _baton() -> Tensor:
    """One for all devices, since a jitted step on the GPU may also average what is on the host."""
    with tracing.untraced():
        return tr.asarray(0.0, tr.float32, "cpu")


@dataclass(frozen=True)
class Sum:
    activity: str
    served: ClassVar[int] = 0

    def __call__(self, flat: Array, ticket: Array, baton: Array) -> Array:
        if ticket <= Sum.served:
            raise TraceError(
                "distributed: a backward from outside a jitted function would repeat the exchange inside it; "
                "jit the whole step, or make the exchange outside"
            )
        Sum.served = int(ticket)
        return job().sum(self.activity, flat)
