"""Appending steps that store terms."""

import math
from collections.abc import Sequence

from treadle._compiler.steps import Kind, Step, Store
from treadle._compiler.terms import Term, layout_of, leading_view, load, moved, views_of
from treadle._compiler.views import Storage, View, dense, innermost, memory_order, runs
from treadle._graph.dtypes import DType
from treadle._graph.movement import along, whole
from treadle._graph.node import LABEL, LARGE, Operation, Shape
from treadle._graph.shapes import with_axis
from treadle._graph.sizes import ceiling, counted, unguarded

LONGEST_ROW = 1 << 14
"""Longer folds go in blocks of this size, which bounds rounding error and lets threads share one row."""
LONGEST_COLUMN = 256
LONGEST_WIDE_COLUMN = 32
"""Rows that are pages apart are separate streams, and a prefetcher follows only so many."""
WIDE_BYTES = 4096
SHORT_ROW = 16


def allocate(dtype: DType, shape: Shape, order: Sequence[int] | None = None) -> View:
    return dense(Storage(dtype, math.prod(shape)), shape, order)


class Emitter:
    def __init__(self) -> None:
        self.steps: list[Step] = []

    def store(self, target: View, term: Term) -> View:
        if 0 not in target.shape:
            self.steps.append(Step("map", target.shape, (Store(target, term),)))
        return target

    def copy(self, term: Term, order: Sequence[int] | None = None) -> View:
        """Store a term in new storage, by default laid out like what it reads."""
        shape, order = layout_of(term) if order is None else (views_of([term])[0].shape, order)
        return self.store(allocate(term.dtype, shape, order), term)

    def in_memory(self, term: Term) -> View:
        return term.view if term.kind == "load" and term.view else self.copy(term)

    def row_major(self, term: Term) -> View:
        x = views_of([term])[0]
        if term.kind == "load" and x.strides == dense(None, x.shape).strides:
            return x
        return self.copy(term, range(len(x.shape)))

    def core(
        self, kind: Kind, operation: Operation, operands: Sequence[View], target: View, flops: int = 0
    ) -> View:
        assert target.storage is not None
        result = Term("core", target.storage.dtype, operation=operation, label=LABEL.get())
        self.steps.append(
            Step(kind, target.shape, (Store(target, result),), operation, tuple(operands), flops=flops)
        )
        return target

    def reduce(self, combine: Operation, term: Term, axes: Sequence[int]) -> View:
        """Fold one run of evenly spaced axes at a time."""
        strides = leading_view(term).strides
        if any(
            stride < 0 for stride in strides
        ):  # memory, and above all a file, is much faster read forwards

            def flipped(x: View) -> View:
                pairs = zip(whole(x.shape), strides, strict=True)
                return x.crop(tuple(span[::-1] if stride < 0 else span for span, stride in pairs))

            return flipped(self.reduce(combine, moved(term, flipped), axes))
        while True:
            leader = leading_view(term)
            order = memory_order(leader)
            pending = runs(views_of([term]), [axis for axis in order if axis in axes])
            if not pending:
                return self.in_memory(term)
            lengths = [math.prod(leader.shape[axis] for axis in run) for run in pending]
            contiguous = len(pending) == 1 or (innermost(leader) in pending[-1] and lengths[-1] >= SHORT_ROW)
            run = pending[-1 if contiguous else lengths.index(max(lengths))]
            term = load(self._fold_run(combine, term, run, order))

    def _fold_run(self, combine: Operation, term: Term, run: list[int], order: list[int]) -> View:
        leader = leading_view(term)
        kept = [axis for axis in range(len(leader.shape)) if axis not in run]
        rows = tuple(leader.shape[axis] for axis in kept)
        length = math.prod(leader.shape[axis] for axis in run)
        kind: Kind = "row" if innermost(leader) in (None, *run) else "reduce"
        block = LONGEST_ROW if kind == "row" else _longest_column(leader, run[-1], term.dtype)
        term = moved(term, lambda x: x.transpose(kept + run).reshape((*rows, length)))

        # The result keeps the run's axes. If it comes in blocks, the first of them counts the blocks.
        shape = tuple(1 if axis in run else size for axis, size in enumerate(leader.shape))
        short = length <= block
        result = allocate(term.dtype, with_axis(shape, run[0], 1 if short else ceiling(length, block)), order)
        partial = result.transpose(kept + run).reshape((*rows, result.shape[run[0]]))
        count, rest = (0, length) if short else divmod(length, block)
        with unguarded():
            for first, blocks, size in (0, count, block), (count, 1, rest):
                if blocks * size:
                    span = along((*rows, length), len(rows), counted(first * block, blocks * size))
                    points = (*rows, blocks, size)
                    part = moved(term, lambda x: x.crop(span).reshape(points))  # noqa: B023
                    target = partial.crop(along(partial.shape, len(rows), counted(first, blocks)))
                    target = target.reshape((*rows, blocks, 1)).broadcast(points)
                    fold = Term("fold", term.dtype, (part,), operation=combine, label=LABEL.get())
                    self.steps.append(Step(kind, points, (Store(target, fold),)))
        return result


def _longest_column(x: View, axis: int, dtype: DType) -> int:
    """Wide rows go in short blocks, unless their partial results would be large too.

    Gaps do not count, so that a cache with room to grow is summed as one without.
    """
    order = memory_order(x)
    row = math.prod(x.shape[inner] for inner in order[order.index(axis) + 1 :] if x.strides[inner])
    wide = row * dtype.itemsize >= WIDE_BYTES
    return LONGEST_WIDE_COLUMN if wide and x.footprint * dtype.itemsize < LARGE else LONGEST_COLUMN
