"""Merging steps, so that a value goes from its producer to its consumer in a register.

One rule gives epilogues, row kernels and kernels with several results: if a consumer can be laid over its
producer's points so that it loads each element where that was stored, the two are one step.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

from treadle._compiler.steps import Step, Store
from treadle._compiler.terms import rewrite
from treadle._compiler.views import NeedsCopy, Storage, View, innermost, view
from treadle._graph.shapes import inverse
from treadle._graph.sizes import unguarded

MOST_TERMS = 160
TAKES_EPILOGUE = ("gemm", "winograd", "window")


@unguarded()
def fuse(steps: Sequence[Step], outputs: Collection[Storage], state: Collection[Storage]) -> list[Step]:
    """Steps that write `state` keep apart from the rest, as they must wait until its old value is dead."""
    schedule = _Schedule()
    for step in steps:
        position = schedule.append(step)
        while (merged := _absorb(schedule, position, state)) is not None:
            position = merged
    return _without_dead_stores([step for step in schedule.steps if step], outputs)


class _Schedule:
    """Steps by position, with gaps where one was merged away."""

    def __init__(self) -> None:
        self.steps: list[Step | None] = []
        self.writers: dict[Storage, set[int]] = defaultdict(set)
        self.readers: dict[Storage, set[int]] = defaultdict(set)

    def __getitem__(self, position: int) -> Step:
        step = self.steps[position]
        assert step is not None
        return step

    def append(self, step: Step) -> int:
        self.steps.append(None)
        self.put(len(self.steps) - 1, step)
        return len(self.steps) - 1

    def put(self, position: int, step: Step) -> None:
        self.steps[position] = step
        for storage in step.writes:
            self.writers[storage].add(position)
        for storage in step.reads:
            self.readers[storage].add(position)

    def remove(self, position: int) -> None:
        for storage in self[position].writes:
            self.writers[storage].discard(position)
        for storage in self[position].reads:
            self.readers[storage].discard(position)
        self.steps[position] = None

    def before(self, position: int) -> set[int]:
        """The steps that this one must follow."""
        step = self[position]
        return {n for storage in (*step.reads, *step.writes) for n in self.writers[storage] if n < position}

    def after(self, position: int) -> set[int]:
        """The steps that must follow this one."""
        writes = self[position].writes
        return {
            n for storage in writes for n in self.writers[storage] | self.readers[storage] if n > position
        }


def _absorb(schedule: _Schedule, position: int, state: Collection[Storage]) -> int | None:
    """Merge the step with one of its producers if it can be, and say where the result went."""
    consumer = schedule[position]
    earlier = sorted(schedule.before(position), reverse=True)
    for source in earlier:
        producer = schedule[source]
        shared = [storage for storage in producer.writes if storage in consumer.reads]
        if not shared or any(len(schedule.writers[storage]) > 1 for storage in shared):
            continue
        can_rise, can_sink = source == earlier[0], min(schedule.after(source)) == position
        updates = [any(storage in state for storage in step.writes) for step in (producer, consumer)]
        if updates[0] != updates[1]:
            can_rise = False
            can_sink = updates[1] and producer.kind == "map" and schedule.after(source) == {position}
        if (can_rise or can_sink) and (merged := _merge(producer, consumer, shared)):
            schedule.remove(source)
            schedule.remove(position)
            schedule.put(source if can_rise else position, merged)
            return source if can_rise else position
    return None


def _merge(producer: Step, consumer: Step, shared: Sequence[Storage]) -> Step | None:
    if consumer.operation or (producer.operation and (consumer.folds or producer.kind not in TAKES_EPILOGUE)):
        return None
    if len(producer.terms) + len(consumer.terms) > MOST_TERMS or set(producer.writes) & set(consumer.writes):
        return None
    if producer.folds and consumer.folds and producer.kind != consumer.kind:
        return None
    loads = [x for x in consumer.loads if x.storage in shared]
    loaded = max(loads, key=lambda x: x.footprint)
    stored = next(store.view for store in producer.stores if store.view.storage is loaded.storage)
    if producer.folds or not consumer.folds:
        laid = _laid_over(consumer, loaded, stored)
        if laid and (merged := _join(producer, laid, producer)):
            return merged
    if producer.kind == "map" and producer.size == consumer.size:
        laid = _laid_over(producer, stored, loaded)
        return _join(laid, consumer, consumer) if laid else None
    return None


def _laid_over(step: Step, mine: View, theirs: View) -> Step | None:
    """`step` over the shape of `theirs`, arranged so that its view `mine` has a chance of equalling that."""

    def by_stride(x: View) -> list[int]:
        return sorted(range(len(x.shape)), key=lambda axis: -abs(x.strides[axis]))

    order, their_order = by_stride(mine), by_stride(theirs)
    target = theirs.transpose(their_order)
    if step.size == target.footprint and not step.folds:  # one point for each of their rows
        shape = tuple(
            size if stride else 1 for size, stride in zip(target.shape, target.strides, strict=True)
        )
    elif step.size == math.prod(target.shape):
        shape = target.shape
    else:
        return None
    back = inverse(their_order)

    def move(x: View) -> View:
        return x.transpose(order).reshape(shape).transpose(back).broadcast(theirs.shape)

    try:
        if step.folds and move(_last_position(step.shape)) != _last_position(theirs.shape):
            return None
        return step.moved(move)
    except NeedsCopy:
        return None


def _last_position(shape: Sequence[int]) -> View:
    return view(None, 0, tuple(shape), [0] * (len(shape) - 1) + [1])


def _join(producer: Step, consumer: Step, template: Step) -> Step | None:
    """Two steps over the same points as one, of the kind of `template`."""
    values = dict(producer.stores)
    for term in consumer.terms:
        if (
            term.view
            and term.view.storage in producer.writes
            and (term.kind != "load" or term.view not in values)
        ):
            return None
    if not _vectors_agree(template, consumer if template is producer else producer):
        return None
    terms = rewrite([store.term for store in consumer.stores], known=values)
    stores = tuple(Store(store.view, term) for store, term in zip(consumer.stores, terms, strict=True))
    return replace(template, stores=producer.stores + stores)


def _vectors_agree(host: Step, guest: Step) -> bool:
    """Whether the guest's stores are contiguous along the axis that the host's vectors run along."""
    last = len(host.shape) - 1
    axis = innermost(host.stores[0].view) if host.kind in ("map", "reduce") else last
    if host.operation:
        views = [*guest.loads, *(store.view for store in guest.stores)]
        return all(x.strides[last] in (0, 1) for x in views)
    per_row = host.kind == "row"
    return all(innermost(x) == axis or (per_row and not x.strides[last]) for x, _ in guest.stores)


def _without_dead_stores(steps: list[Step], outputs: Collection[Storage]) -> list[Step]:
    """An index is still checked if all that it could pick is the same, so that nothing reads it."""

    def checks(step: Step) -> int:
        return sum(term.kind == "check" for term in step.terms)

    needed, kept = set(outputs), []
    for step in reversed(steps):
        stores = tuple(store for store in step.stores if store.view.storage in needed)
        divisible = not stores or step.kind != "loop"
        if (
            divisible
            and len(stores) < len(step.stores)
            and checks(less := replace(step, stores=stores)) == checks(step)
        ):
            step = less
        if step.stores:
            kept.append(step)
            needed |= step.reads
    return kept[::-1]
