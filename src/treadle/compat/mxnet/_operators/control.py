"""Loops and conditions over lists of tensors, which a plan can hold."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import treadle as tr
from treadle import Tensor, TraceError
from treadle.compat._engine import changed, is_taped, tracing
from treadle.compat.mxnet._modes import RECORDS, is_training
from treadle.compat.mxnet._operators.shapes import numbered_outputs
from treadle.compat.mxnet._operators.table import Arguments, Ints, operator, require, with_axis

Tensors = list[Tensor]
Body = Callable[[Sequence[Tensor]], Tensors]
"""A subgraph, as a function of all its node's inputs."""
Bodies = Any
Test = Callable[[Tensors], Tensor]
Step = Callable[[Tensors], tuple[Tensors, Tensors]]

BRANCH: ContextVar[Tensor | None] = ContextVar("mxnet.branch", default=None)
"""While both sides of a condition are traced: whether the present one is taken."""


def gated(x: Tensor, taken: Tensor) -> Tensor:
    """Without this, a NaN in the gradient of a branch that is not taken would reach `x`."""
    return tr.where(taken, x, x.detach()) if is_taped(x) else x


def truth(x: Tensor) -> Tensor:
    require(x.size == 1, lambda: f"a condition is one element, not of shape {x.shape}")
    return x.detach().reshape(()) != 0


def turn_by_turn(
    step: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]], data: Tensors, states: Tensors
) -> tuple[Tensors, Tensors]:
    rows = []
    for turn in range(len(data[0])):
        row, states = step([with_axis(x[turn]) for x in data], states)
        rows.append(row)
    return list(map(tr.stack, zip(*rows, strict=True))), states


def foreach(
    step: Callable[[Tensors, Tensors], tuple[Tensors, Tensors]], data: Tensors, states: Tensors
) -> tuple[Tensors, Tensors]:
    """`step` maps rows and states to new rows and states. Gives the stacked rows and the last states."""

    def turn(carried: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        return step(list(map(with_axis, rows)), carried)[::-1]

    try:
        return tr.scan(turn, states, data)[::-1]
    except TraceError:  # its turns differ, or write to state as BatchNorm does
        return turn_by_turn(step, data, states)


def while_loop(holds: Test, step: Step, first: Tensors, most: int) -> tuple[Tensors, Tensors]:
    """The stacks have `most` rows, of which those after the last turn are zero."""

    def checked(values: Tensors) -> tuple[Tensors, Tensors]:
        rows, after = step(values)
        require(_layout(after) == _layout(values), "the loop variables must keep their shapes and dtypes")
        return rows, after

    loop = _for_all_turns if RECORDS.get() or is_training() else _until_done
    return loop(lambda values: truth(holds(values)), checked, first, most)


def _until_done(holds: Test, step: Step, first: Tensors, most: int) -> tuple[Tensors, Tensors]:
    def turn(carried: Any) -> Any:
        count, stacks, values = carried
        rows, after = step(values)
        for stack, row in zip(stacks, rows, strict=True):
            stack[count] = row
        return count + 1, stacks, after

    empty = [tr.zeros((most, *x.shape), x.dtype) for x in step(first)[0]]
    _, stacks, last = tr.while_loop(lambda x: (x[0] < most) & holds(x[2]), turn, (0, empty, first))
    return stacks, last


def _for_all_turns(holds: Test, step: Step, first: Tensors, most: int) -> tuple[Tensors, Tensors]:
    """In a plan, only a loop of known length has a gradient."""
    resting = [x.detach() for x in first]

    def turn(_: Tensors, carried: Tensors) -> tuple[Tensors, Tensors]:
        *values, running = carried
        running = running & holds(values)
        # The body may be undefined for the last values, so an idle turn repeats the first.
        rows, after = step([tr.where(running, x, y) for x, y in zip(values, resting, strict=True)])
        kept = [tr.where(running, x, y) for x, y in zip(after, values, strict=True)]
        return [tr.where(running, x, tr.zeros((), x.dtype)) for x in rows], [*kept, running]

    stacks, last = foreach(turn, [tr.arange(most)], [*first, tr.asarray(True)])
    return stacks, last[:-1]


def cond(predicate: Tensor, then: Callable[[], Tensors], otherwise: Callable[[], Tensors]) -> Tensors:
    """A plan computes both sides, and chooses."""
    taken, outer = truth(predicate), BRANCH.get()
    if not tracing.is_tracing():
        return then() if taken else otherwise()
    sides = []
    for side, chosen in ((then, taken), (otherwise, ~taken)):
        with changed(BRANCH, chosen if outer is None else chosen & outer):
            sides.append(side())
    require(_layout(sides[0]) == _layout(sides[1]), "both branches must give the same shapes and dtypes")
    return [tr.where(taken, x, y) for x, y in zip(*sides, strict=True)]


def _layout(tensors: Tensors) -> list[Any]:
    return [(x.shape, x.dtype) for x in tensors]


def _outputs(given: Arguments) -> list[str]:
    return numbered_outputs(given["num_outputs"]) if given["num_outputs"] != 1 else ["output"]


@operator("_foreach", mixed=True, outputs=_outputs)
def foreach_node(
    *inputs: Tensor,
    bodies: Bodies,
    num_outputs: int,
    num_out_data: int,
    in_state_locs: Ints,
    in_data_locs: Ints,
    remain_locs: Ints,
) -> Tensors:
    """The inputs are the data, the states, and what else the body reads."""
    start, end = len(in_data_locs), len(in_data_locs) + len(in_state_locs)

    def step(rows: Tensors, states: Tensors) -> tuple[Tensors, Tensors]:
        results = bodies[0]([*rows, *states, *inputs[end:]])
        return results[:num_out_data], results[num_out_data:]

    stacks, last = foreach(step, list(inputs[:start]), list(inputs[start:end]))
    return stacks + last


@operator("_while_loop", mixed=True, outputs=_outputs)
def while_node(
    *inputs: Tensor,
    bodies: Bodies,
    num_outputs: int,
    num_out_data: int,
    max_iterations: int,
    cond_input_locs: Ints,
    func_input_locs: Ints,
    func_var_locs: Ints,
) -> Tensors:
    places = [func_input_locs[x] for x in func_var_locs]

    def run(body: Body, values: Tensors) -> Tensors:
        moving = dict(zip(places, values, strict=True))
        return body([moving.get(place, x) for place, x in enumerate(inputs)])

    def step(values: Tensors) -> tuple[Tensors, Tensors]:
        results = run(bodies[1], values)
        return results[:num_out_data], results[num_out_data:]

    first = [inputs[place] for place in places]
    stacks, last = while_loop(lambda values: run(bodies[0], values)[0], step, first, max_iterations)
    return stacks + last


@operator("_cond", mixed=True, outputs=_outputs)
def cond_node(
    *inputs: Tensor,
    bodies: Bodies,
    num_outputs: int,
    cond_input_locs: Ints,
    then_input_locs: Ints,
    else_input_locs: Ints,
) -> Tensors:
    def side(body: Body) -> Callable[[], Tensors]:
        return lambda: body([x if (taken := BRANCH.get()) is None else gated(x, taken) for x in inputs])

    return cond(bodies[0](inputs)[0], side(bodies[1]), side(bodies[2]))
