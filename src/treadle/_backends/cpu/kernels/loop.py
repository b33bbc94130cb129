"""A table of steps, run again and again. An item is a turn, and the parts of a turn are a crew.

The steps find their operands through bases of their own, which move on with each turn.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.frame import ABSOLUTE, ARENA, CALL, FAILED, FIRST_BUFFER, Locate, locator
from treadle._backends.codegen.targets import Target, host
from treadle._backends.codegen.values import Value, minimum
from treadle._backends.cpu import sharing
from treadle._backends.cpu.kernels import crew
from treadle._backends.cpu.launch import Launch, Prepare, code
from treadle._backends.cpu.records import LONGEST_CALL, MOST_CYCLES, Records, records
from treadle._backends.cpu.teamwork import take_steps
from treadle._compiler.loops import Repeat
from treadle._compiler.steps import Step
from treadle._graph.dtypes import int64, uint8
from treadle._graph.sizes import late, round_up

STEP_CYCLES = 100
"""What starting a step costs."""
LARGEST_ARENA = 1 << 22
"""A body's temporaries lie in scratch, of which every thread has its own."""


class Place(NamedTuple):
    """Where a buffer is for the first turn and part, and how many bytes further for the next."""

    slot: int
    offset: int
    turn_stride: int = 0
    part_stride: int = 0


class Sizes(NamedTuple):
    steps: Any
    places: Any
    conditional: Any
    doubtful_cycles: Any
    """Those of a turn, if it may be too short for threads to share. Otherwise 0."""
    arena_start: Any
    scratch_start: Any


def prepare(step: Step, locate: Locate, target: Target, prepare_part: Prepare) -> Launch:
    assert isinstance(step.operation, Repeat)
    loop, body = step.operation.loop, step.operation.body
    turns = loop.turns if loop.conditional else step.shape[0]
    views = [*step.operands, *[store.view for store in step.stores[loop.carried :]]]
    places = []
    for number, (x, inner) in enumerate(
        zip(views, [*body.inputs, *body.outputs[loop.carried :]], strict=True)
    ):
        (slot, offset), row = locate(x), inner.nbytes * loop.parts
        if number < loop.carried:
            places.append(Place(slot, offset, 0, inner.nbytes))
        elif loop.carried + loop.scanned <= number < len(step.operands):
            places.append(Place(slot, offset))
        elif loop.reverse:
            places.append(Place(slot, offset + (turns - 1) * row, -row, inner.nbytes))
        else:
            places.append(Place(slot, offset, row, inner.nbytes))
    steps, inside = body.placement.steps, locator(body, lambda constant: constant.address)
    table = records(steps, [prepare_part(x, inside, target) for x in steps])
    launch = repeated(table, places, turns, body.placement.arena_bytes, loop.parts, loop.conditional)
    native = _is_native(table.kernels, table.cycles, loop.parts, body.placement.arena_bytes)
    return replace(launch, code=launch.code * native, scratch_bytes=launch.scratch_bytes * native)


@late
def _is_native(kernels: tuple[int, ...], cycles: tuple[int, ...], parts: int, arena_bytes: int) -> int:
    """Python takes turns that call it, or that are so large that it costs nothing and Ctrl-C would wait."""
    return int(all(kernels) and parts * sum(cycles) <= LONGEST_CALL and arena_bytes <= LARGEST_ARENA)


def repeated(
    table: Records,
    places: Sequence[Place],
    turns: int,
    arena_bytes: int = 0,
    parts: int = 1,
    conditional: bool = False,
) -> Launch:
    arena_start = round_up(8 * (FIRST_BUFFER + len(places)), 128)
    scratch_start = arena_start + round_up(arena_bytes, 128)
    items, cycles, doubtful = _turns(table.cycles, turns, parts)
    sizes = Sizes(len(table.kernels), len(places), conditional, doubtful, arena_start, scratch_start)
    arguments = [*sizes, sharing.notes(), *[word for place in places for word in place], *table.words]
    kernel, arguments = crew.leading(code(emit, host()), parts, MOST_CYCLES, arguments)
    return Launch(kernel, arguments, items, cycles, scratch_start + table.scratch_bytes, serial=True)


@late
def _turns(cycles: tuple[int, ...], turns: int, parts: int) -> tuple[int, int, int]:
    """As many as could ever be taken, their cycles, and `doubtful_cycles`."""
    each = parts * (sum(cycles) + STEP_CYCLES * (1 + len(cycles)))
    turns = min(turns, MOST_CYCLES // each)
    return turns, turns * each, each if parts == 1 and each < sharing.SHORT_TURN else 0


def emit(builder: Builder) -> None:
    frame = crew.Members(builder)
    sizes, notes, places = frame.words(Sizes), frame.pointer(int64), frame.cursor
    width, outer, bases = len(Place._fields), frame.bases, frame.scratch.view(int64)
    steps, scratch = places + sizes.places * width, frame.scratch + sizes.scratch_start
    bases[ABSOLUTE], bases[FAILED], bases[CALL], bases[CALL + 2] = 0, 0, outer[CALL], outer[CALL + 2]
    bases.set_pointer(ARENA, frame.scratch + sizes.arena_start)

    for part in frame.items():
        for number in builder.loop(0, sizes.places):
            slot, offset, turn_stride, part_stride = (places[number * width + n] for n in range(width))
            bases[FIRST_BUFFER + number] = (
                outer[slot] + offset + frame.start * turn_stride + part * part_stride
            )
        condition = builder.table([1], uint8).unless(
            sizes.conditional.differs(0), bases.pointer_at(FIRST_BUFFER, uint8)
        )
        turn = Variable(frame.start)

        def goes_on(stop: Value) -> Value:
            return (turn.value < stop) & condition[0].differs(0) & bases[FAILED].equals(0)  # noqa: B023

        with builder.repeat(lambda: goes_on(frame.stop)):
            stop = turn.value + minimum(frame.stop - turn.value, sharing.STRETCH)
            with (
                sharing.chosen(bases.pointer_at(CALL, int64), notes, sizes.doubtful_cycles, turn) as shared,
                builder.repeat(lambda: goes_on(stop)),  # noqa: B023
            ):
                take_steps(bases, steps, sizes.steps, scratch, shared)
                for number in builder.loop(0, sizes.places):
                    bases[FIRST_BUFFER + number] += places[
                        number * width + Place._fields.index("turn_stride")
                    ]
                turn.value += 1
    with builder.when(bases[FAILED].differs(0), rare=True):  # a body that can fail has no other parts
        for word in range(FAILED, CALL):
            outer[word] = bases[word]
