"""Running loops abreast, when their turns are too short for threads to share.

Each loop, with the steps that lead to it, is a *stage* with a thread of its own. One that reads another's
stacks, as stacked recurrent layers do, keeps a block of turns behind. The kernels are the usual ones, so no
bit changes.
"""

import functools
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from treadle._compiler.blocks import Blockwise, stand_in, with_views
from treadle._compiler.loops import Repeat
from treadle._compiler.steps import Step, Store
from treadle._compiler.terms import Term
from treadle._compiler.views import Storage, View
from treadle._graph.loops import Loop
from treadle._graph.node import Operation
from treadle._graph.sizes import ceiling, late, least, same, unguarded

LONGEST_TURN, TRIP = 60_000, 4000
"""In cycles. A trip between cores is what sharing costs each turn."""
BLOCK_CYCLES, MOST_TURNS = 400_000, 36
"""A later stage starts a block late, so a block is short. But its products need a few tiles of rows."""
LARGEST_ARENA = 1 << 20


class Stage(NamedTuple):
    delay: int
    """In blocks."""
    blocks: tuple[Blockwise, Blockwise]
    """The full ones and the rest, in the order of the turns."""


@dataclass(frozen=True, eq=False)
class Relay(Operation):
    stages: tuple[Stage, ...]
    steps: tuple[Step, ...]
    """As they would run one after another."""


def relay(steps: list[Step], threads: int) -> list[Step]:
    done: list[Step] = []
    while len(loops := [n for n, step in enumerate(steps) if _is_plain_loop(step)][:threads]) > 1:
        first, last = loops[0], loops[0]
        joined = [steps[first]]
        for position in loops[1:]:
            if not (longer := _joined(steps[first : position + 1], threads)):
                break
            joined, last = longer, position
        done, steps = done + steps[:first] + joined, steps[last + 1 :]
    return done + steps


def _loop(step: Step) -> Loop:
    assert isinstance(step.operation, Repeat)
    return step.operation.loop


def _is_plain_loop(step: Step) -> bool:
    if not isinstance(step.operation, Repeat) or step.operation.loop.conditional:
        return False
    return not any(inner.can_fail for inner in step.operation.body.placement.steps)


def _meet(a: Step, b: Step) -> bool:
    """Whether their order matters."""
    return not ({*b.reads, *b.writes}.isdisjoint(a.writes) and a.reads.isdisjoint(b.writes))


def _tied(steps: Sequence[Step]) -> list[Step]:
    """The plain loops, and the steps that cannot go before all of those."""
    found: list[Step] = []
    for step in steps:
        if _is_plain_loop(step) or any(_meet(step, other) for other in found):
            found.append(step)
    return found


def _joined(span: Sequence[Step], threads: int) -> list[Step] | None:
    """The same work, with its loops and what must lie between them as one step."""
    early = _tied(span[::-1])[::-1]
    inside = _tied(early)
    stages: list[list[Step]] = [[]]
    for step in inside:
        stages[-1].append(step)
        if _is_plain_loop(step):
            stages.append([])
    stages.pop()
    if not _go_by_turns(inside) or (delays := _delays(stages)) is None:
        return None
    with unguarded():
        costs = tuple(_costs(stage) for stage in stages)
    if not (block := _block(turns := inside[0].shape[0], costs, threads)):
        return None
    with unguarded():
        made = tuple(
            Stage(delay, _in_blocks(stage, turns, block)) for delay, stage in zip(delays, stages, strict=True)
        )
        step = _as_step(Relay(made, tuple(inside)))
    return [*[x for x in early if x not in inside], step, *[x for x in span if x not in early]]


def _views(step: Step) -> Iterator[tuple[View, bool]]:
    """Each with whether its first axis counts the turns."""
    stores = [store.view for store in step.stores]
    if step.kind != "loop":
        yield from ((x, True) for x in (*step.loads, *stores))
        return
    loop = _loop(step)
    yield from ((x, 0 <= n - loop.carried < loop.scanned) for n, x in enumerate(step.operands))
    yield from ((x, n >= loop.carried) for n, x in enumerate(stores))


def _go_by_turns(steps: Sequence[Step]) -> bool:
    """Whether each turn of each step needs only the same turn of the others."""
    turns = steps[0].shape[:1]
    for step in steps:
        by_rows = step.kind == "map" or (step.kind in ("gemm", "row") and len(step.shape) > 1)
        gathers = any(term.kind in ("fetch", "check") for term in step.terms)
        if not (_is_plain_loop(step) or by_rows) or gathers or not same(step.shape[:1], turns):
            return False
    users: dict[Storage | None, set[Step]] = defaultdict(set)
    for step in steps:
        for storage in (*step.reads, *step.writes):
            users[storage].add(step)
    passed = {x for step in steps for x in step.writes if len(users[x]) > 1}
    views = [pair for step in steps for pair in _views(step) if pair[0].storage in passed]
    return all(timed and _keeps_to_its_row(x) for x, timed in views)


def _keeps_to_its_row(x: View) -> bool:
    """Whether the storage is one row for each turn, of which the view takes only that turn's."""
    assert x.storage is not None
    if not same(x.shape[0] * x.strides[0], x.storage.size) or any(stride < 0 for stride in x.strides):
        return False
    reach = sum((size - 1) * stride for size, stride in zip(x.shape[1:], x.strides[1:], strict=True))
    return x.offset + reach < x.strides[0]


def _delays(stages: Sequence[Sequence[Step]]) -> list[int] | None:
    """None if a stage would wait for one that goes the other way."""
    delays: list[int] = []
    for number, stage in enumerate(stages):
        sources = [n for n in range(number) if any(_meet(a, b) for a in stages[n] for b in stage)]
        if any(_loop(stages[n][-1]).reverse != _loop(stage[-1]).reverse for n in sources):
            return None
        delays.append(max((delays[n] + 1 for n in sources), default=0))
    return delays


def _cycles(steps: Sequence[Step]) -> int:
    """Roughly, on one thread."""
    return sum(x.bytes_read // 32 + x.flops // 64 + x.size * len(x.terms) // 8 + 100 for x in steps)


def _costs(stage: Sequence[Step]) -> tuple[int, int, int, int]:
    """The cycles of one turn, and of all that leads to the loop; its parts; and its temporaries' bytes."""
    repeat = stage[-1].operation
    assert isinstance(repeat, Repeat)
    body = repeat.body.placement
    return _cycles(body.steps), _cycles(stage[:-1]), repeat.loop.parts, body.arena_bytes


@late
def _block(turns: int, costs: tuple[tuple[int, int, int, int], ...], threads: int) -> int:
    """The turns in a block, or 0 if the loops are better run one by one."""
    bodies, leading, parts, arenas = zip(*costs, strict=True)
    turns = max(turns, 1)
    abreast = max(body + work // turns for body, work in zip(bodies, leading, strict=True)) + 1
    one_by_one = (
        sum(min(x, max(x // threads, TRIP) + TRIP) for x in bodies) + sum(leading) // turns // threads
    )
    if max(parts) > 1 or max(arenas) > LARGEST_ARENA or abreast > min(one_by_one, LONGEST_TURN):
        return 0
    return int(min(BLOCK_CYCLES // abreast // 6 * 6, MOST_TURNS, ceiling(turns, 4)))


def _in_blocks(stage: Sequence[Step], turns: int, block: int) -> tuple[Blockwise, Blockwise]:
    count, rest = divmod(turns, block)
    last = _blocks(stage, turns - rest, least(rest, 1), rest, 0)
    if _loop(stage[-1]).reverse:
        return last, _blocks(stage, turns - rest - block, count, block, -block)
    return _blocks(stage, 0, count, block, block), last


def _blocks(stage: Sequence[Step], start: int, count: int, turns: int, onward: int) -> Blockwise:
    origins: dict[Hashable, View] = {}

    @functools.cache
    def in_block(x: View, timed: bool = True) -> View:
        stride, shape = (x.strides[0], (turns, *x.shape[1:])) if timed else (0, x.shape)
        return stand_in(
            x, shape, View(x.storage, x.offset + start * stride, (count,), (onward * stride,)), origins
        )

    *leading, loop = stage
    views, split = [in_block(*pair) for pair in _views(loop)], len(loop.operands)
    stores = tuple(Store(x, store.term) for x, store in zip(views[split:], loop.stores, strict=True))
    loop = replace(loop, shape=(turns,), stores=stores, operands=tuple(views[:split]))
    return Blockwise((*[with_views(step, in_block) for step in leading], loop), origins, count)


def _as_step(operation: Relay) -> Step:
    operands: list[View] = []
    stores: list[Store] = []
    for step in operation.steps:
        made = {store.view.storage for store in stores}
        operands += [x for x in step.loads if x.storage not in made]
        stores += [Store(x, Term("core", term.dtype, operation=operation)) for x, term in step.stores]
    flops = sum(step.flops for step in operation.steps)
    return Step("relay", operation.steps[0].shape, tuple(stores), operation, tuple(operands), flops=flops)
