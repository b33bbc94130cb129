"""Running a product, a row step and another product one block of rows at a time.

That is attention, however a model spells it: the scores never leave the cache, and never exist in full.
The kernels are the usual ones, so no bit changes.
"""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass

from treadle._compiler.blocks import stand_in, with_views
from treadle._compiler.operations import Contract, Limited
from treadle._compiler.steps import Step, Store
from treadle._compiler.terms import Term
from treadle._compiler.views import NeedsCopy, Storage, View, dense, view
from treadle._graph.movement import whole
from treadle._graph.node import Operation, Shape
from treadle._graph.sizes import ceiling, counted, late, unguarded

BLOCK_BYTES = 1 << 18
FEWEST_ROWS = 24
"""Each block reads both right operands again, so a smaller one would wait for them."""
ROW_MULTIPLE = 6
MOST_OPERAND_BYTES = 1 << 22


@dataclass(frozen=True, eq=False)
class Chain(Operation):
    """`steps` do one block. They pass it on in `link`, and their other storage stands in for `origins`."""

    steps: tuple[Step, ...]
    link: Storage
    blocks: Shape
    origins: dict[Hashable, View]
    """By `origin_key`: where each stand-in, and each view of positions, begins for each block."""
    limits: View | None
    """For each row of a block, the column from which on it may be left out."""


def chain(steps: Sequence[Step], outputs: Collection[Storage], threads: int) -> list[Step]:
    readers = Counter([*outputs, *(storage for step in steps for storage in step.reads)])
    writers = Counter(storage for step in steps for storage in step.writes)
    feeders: dict[Storage | None, Step] = {
        step.writes[0]: step
        for step in steps
        if len(step.writes) == readers[step.writes[0]] == writers[step.writes[0]] == 1
    }
    replaced: dict[Step, list[Step]] = {}
    for last in steps:
        middle = feeders.get(last.operands[0].storage) if last.kind == "gemm" else None
        if middle is None or middle.kind != "row":
            continue
        found = [feeders[x] for x in middle.reads if x in feeders and feeders[x].kind == "gemm"]
        if len(found) != 1 or found[0] in replaced:
            continue
        if _can_chain(run := (found[0], _over_rows(middle, last.shape[:-1]), last)):
            total, columns = run[0].shape[-2:]
            block = _block_rows(total, columns, run[0].writes[0].dtype.itemsize)
            if _pays(run, block, threads):
                parts = (0, total // block, block), (total - total % block, 1, total % block)
                with unguarded():
                    chained = [_chained(run, *part) for part in parts if part[2]]
                replaced |= {run[0]: [], middle: [], last: chained}
    return [part for step in steps for part in replaced.get(step, [step])]


@unguarded()
def _over_rows(step: Step, rows: Shape) -> Step:
    """A row step over the same rows in another shape, if it can be: products split grouped heads."""
    if step.shape[: len(rows)] != rows and math.prod(step.shape[:-1]) == math.prod(rows):
        with suppress(NeedsCopy):
            return step.moved(lambda x: x.reshape((*rows, 1, step.shape[-1])))
    return step


@unguarded()
def _can_chain(run: Sequence[Step]) -> bool:
    first, last = run[0], run[-1]
    rows, dtype = first.shape[:-1], first.writes[0].dtype
    if any(x.shape[: len(rows)] != rows or x.size != first.size for x in run[:-1]) or last.shape[:-1] != rows:
        return False
    if run[1].shape[-1] != first.shape[-1] or any(step.can_fail for step in run):
        return False
    if any(isinstance(step.operation, Contract) and step.operation.encoding for step in run):
        return False  # a chain cuts sums short at any term, and these come in groups
    # Each row of a link must be the same stretch of memory to its writer and its reader.
    for writer, reader in itertools.pairwise(run):
        link = writer.writes[0]
        views = [writer.stores[0].view, *(x for x in reader.loads if x.storage is link)]
        if (link.size, link.dtype) != (first.size, dtype) or any(x != dense(link, x.shape) for x in views):
            return False
        if any(x.shape[: len(rows)] != rows or x.footprint != link.size for x in views):
            return False
    return True


def _pays(run: Sequence[Step], block: int, threads: int) -> bool:
    """This is guarded, so that long sequences do not inherit a plan that stores all their scores."""
    *batch, rows, _ = run[0].shape
    operands = sum(math.prod(step.operands[1].shape[-3:]) for step in (run[0], run[-1]))
    small = operands * run[0].writes[0].dtype.itemsize <= MOST_OPERAND_BYTES
    return small and math.prod(batch) * ceiling(rows, block) >= 2 * threads


@late
def _block_rows(rows: int, columns: int, itemsize: int) -> int:
    most = max(BLOCK_BYTES // (columns * itemsize), FEWEST_ROWS)
    return rows if rows <= most else most - most % ROW_MULTIPLE


def _chained(run: Sequence[Step], start: int, count: int, rows: int) -> Step:
    """The step for `count` blocks of `rows`, from row `start` of each batch."""
    *batch, total, columns = run[0].shape
    axis, blocks = len(batch), (*batch, count)
    links = [step.writes[0] for step in run[:-1]]
    # The row step has one store, which follows every load of that element: so one block serves both links.
    link = Storage(links[0].dtype, rows * columns)
    origins: dict[Hashable, View] = {}
    stand_ins: dict[View, View] = {}

    def covered(x: View) -> View:
        return x.crop((*whole(x.shape[:axis]), counted(start, count * rows), *whole(x.shape[axis + 1 :])))

    def in_block(x: View) -> View:
        shape = (*(1 for _ in batch), rows, *x.shape[axis + 1 :])
        if x.storage in links:
            return view(link, 0, shape, x.strides)
        if x not in stand_ins:
            strides = (*x.strides[:axis], x.strides[axis] * rows)
            stand_ins[x] = stand_in(x, shape, view(x.storage, covered(x).offset, blocks, strides), origins)
        return stand_ins[x]

    steps = tuple(with_views(step, in_block) for step in run)
    operation = Chain(steps, link, blocks, origins, _limits(steps[1]))
    operands = tuple(covered(x) for step in run for x in step.loads if x.storage not in links)
    stores = tuple(
        Store(covered(x), Term("core", term.dtype, operation=operation)) for x, term in run[-1].stores
    )
    flops = sum(step.flops for step in run) * count * rows // total
    return Step("chain", stores[0].view.shape, stores, operation, operands, flops=flops)


def _limits(step: Step) -> View | None:
    """They hold for a step whose only folds are the softmax's two."""
    term = step.stores[0].term
    limited = isinstance(term.operation, Limited) and sum(x.kind == "fold" for x in step.terms) == 2
    return term.inputs[1].view if limited and term.inputs[1].kind == "load" else None
