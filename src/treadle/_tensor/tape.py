"""Carrying cotangents back along the tape."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from treadle._errors import GradientError
from treadle._graph.dtypes import HALVES, DType, float32
from treadle._graph.elementwise import ADD, Cast
from treadle._graph.gradient import accumulate, pull_back
from treadle._graph.node import placeholder
from treadle._graph.walk import topological
from treadle._tensor import dispatch, hooks
from treadle._tensor.entries import Entry, Leaf, Primitive
from treadle._tensor.modes import RECORDING
from treadle._tensor.tensor import Tensor


def _derive(entry: Primitive, cotangent: Tensor) -> Sequence[Tensor | None]:
    device, seed = cotangent._device, cotangent._local()._node
    if not RECORDING.get():
        parts = pull_back(entry.operation, seed, entry.result, entry.inputs_then)
        pairs = zip(parts, entry.parents, strict=True)
        return [dispatch.lazy(part, device) if part and parent else None for part, parent in pairs]
    # For a higher derivative, the rule's own calls must go on the tape: build them apart, then replay.
    known = [cotangent, Tensor(entry.result, device, entry)]
    known += [Tensor(x, device, parent) for x, parent in zip(entry.inputs_then, entry.parents, strict=True)]
    tensors = {placeholder(x.shape, x.dtype): x for x in known}
    seed, result, *inputs = tensors
    parts = pull_back(entry.operation, seed, result, inputs)
    for node in topological(
        part for part, parent in zip(parts, entry.parents, strict=True) if part and parent
    ):
        if node.buffer:
            tensors[node] = Tensor(node, device)
        elif node not in tensors:
            tensors[node] = dispatch.apply(node.operation, *[tensors[x] for x in node.inputs])
    return [tensors.get(part) if part else None for part in parts]


class _Sums:
    """Cotangents, added as they arrive. Half types are carried in float32, and round only when taken."""

    def __init__(self, seeds: Mapping[Any, Tensor]) -> None:
        self.totals: dict[Any, Any] = dict(seeds)
        self._halves: dict[Any, DType] = {}

    def add(self, key: Any, part: Any) -> None:
        total = self.totals.get(key)
        if isinstance(total, Tensor) and total.dtype in HALVES:
            self._halves[key], total = total.dtype, _cast(total, float32)
        self.totals[key] = add(total, part)

    def take(self, key: Any) -> Any:
        total = self.totals.pop(key)
        return _cast(total, self._halves[key]) if key in self._halves else total


def _cast(x: Tensor, dtype: DType) -> Tensor:
    return x if x.dtype == dtype else dispatch.apply(Cast(dtype), x)


def propagate(
    seeds: Mapping[Entry, Tensor], order: Sequence[Entry], wanted: Collection[Entry]
) -> dict[Entry, Tensor]:
    """Carry cotangents back through `order`, a topological order of entries, to those that are `wanted`."""
    cotangents = _Sums(seeds)
    for entry in reversed(order):
        if entry not in cotangents.totals:
            continue
        if entry.hooks:
            cotangents.totals[entry] = hooks.run(entry.hooks, cotangents.take(entry))
        if entry in wanted:
            continue
        if entry.pull is None:
            raise GradientError(
                "backward: the tape under this tensor was freed by an earlier backward(); "
                "pass retain_graph=True to that one, or detach() what you carry over"
            )
        cotangent = cotangents.take(entry)
        parts = _derive(entry, cotangent) if isinstance(entry, Primitive) else entry.pull(cotangent)
        for parent, part in zip(entry.parents, parts, strict=True):
            if parent is not None and part is not None:
                cotangents.add(parent, part)
    return {entry: cotangents.take(entry) for entry in wanted if entry in cotangents.totals}


def gradients(seeds: Mapping[Entry, Tensor], order: Sequence[Entry]) -> dict[Tensor, Tensor]:
    """The gradient of each leaf tensor in `order`."""
    leaves = {entry: entry.tensor for entry in order if isinstance(entry, Leaf)}
    sums = _Sums({})
    for leaf, part in propagate(seeds, order, leaves.keys()).items():
        sums.add(leaves[leaf], part)  # type: ignore[index]
    return {tensor: sums.take(tensor) for tensor in list(sums.totals)}


def add(total: Any, part: Any) -> Any:
    if total is None:
        return part
    if isinstance(part, dict):
        return total | part
    if RECORDING.get():
        return dispatch.apply(ADD, total, _cast(part, total.dtype))
    return dispatch.lazy(accumulate(total._local()._node, part._local()._node), part._device)
