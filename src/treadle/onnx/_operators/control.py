"""Branches and loops.

A branch is chosen while a model is traced. A loop is planned once, unless its turns differ in more than their
values: one that carries a sequence or a changing shape, or that branches, is unrolled.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from operator import gt
from typing import Any

import treadle as tr
from treadle._errors import FormatError, ShapeError, TraceError, TreadleError
from treadle._graph.dtypes import DType
from treadle._graph.sizes import least, surely
from treadle._limits import MOST_ITERATIONS, check_count
from treadle._tensor import loops, tracing
from treadle._tensor.functions.primitives import checked
from treadle._tensor.loops import Tensors, UnsteadyError
from treadle._tensor.modes import RECORDING
from treadle._tensor.tensor import Tensor
from treadle.onnx._model import Declaration, Value
from treadle.onnx._operators.common import axis_of, check_rank, integer, integers, scalar, truth
from treadle.onnx._operators.kinds import Subgraph
from treadle.onnx._operators.registry import operator
from treadle.onnx._values import AnyTensor, coded, coded_type, codes_of, holder_of


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return tuple(then_branch() if truth(condition, "cond") else else_branch())


class _OnCodes:
    """A body that takes and gives codes in place of coded tensors, which a loop can then carry and stack."""

    def __init__(self, body: Subgraph, inputs: Sequence[Value]) -> None:
        self._body, self._given = body, list(map(coded_type, inputs))
        self.inputs, self.is_fixed = body.inputs, body.is_fixed
        self.outputs = [x if x.dtype is None else replace(x, dtype=holder_of(x.dtype)) for x in body.outputs]
        self.made = [None if x.containers else x.dtype for x in body.outputs]
        """The type of each output: as declared, until the body has run."""

    def __call__(self, *inputs: Value) -> list[Value]:
        results = self._body(*_dressed(inputs, self._given))
        self.made = list(map(coded_type, results))
        return list(map(codes_of, results))


def _dressed(values: Sequence[Value], types: Sequence[DType | None]) -> list[Value]:
    """A loop's values and its body's correspond at their ends."""
    paired = itertools.zip_longest(reversed(values), reversed(types[-len(values) :] if values else ()))
    return [coded(x, dtype) if isinstance(x, Tensor) else x for x, dtype in paired][::-1]


def _carrying_codes(function: Callable[..., tuple[Value, ...]]) -> Callable[..., tuple[Any, ...]]:
    @functools.wraps(function)
    def on_codes(*inputs: Value, body: Subgraph, **attributes: Any) -> tuple[Value, ...]:
        inner = _OnCodes(body, inputs)
        return tuple(_dressed(function(*inputs, body=inner, **attributes), inner.made))

    return on_codes


def _stack(items: Sequence[Tensor], declared: Declaration) -> Tensor:
    """One output of every iteration. If there was none, only the file can say what they would have been."""
    if items:
        return tr.stack(items)
    shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
    return tr.zeros((0, *shape), dtype=declared.dtype)


def _tensors(values: Sequence[Value]) -> list[Tensor]:
    if not all(isinstance(x, Tensor) for x in values):
        raise UnsteadyError("a sequence may differ from turn to turn")
    return list(values)  # type: ignore[arg-type]


def _counter(turn: int, body: Subgraph) -> Tensor:
    """It has the rank that the body declares."""
    rank = len(body.inputs[0].shape or ()) if body.inputs else 0
    return tr.full((1,) * rank, turn, dtype=tr.int64)


def _endless() -> FormatError:
    return FormatError(f"it does not end within {MOST_ITERATIONS:,} iterations, which is the limit")


@operator("Loop")
@_carrying_codes
def loop(
    trips: Tensor | None = None, condition: Tensor | None = None, *initial: Value, body: Subgraph
) -> tuple[Value, ...]:
    """The standard ignores the body's condition in a counted loop. Exporters rely on it all the same."""
    going, bare = tr.asarray(True) if condition is None else condition, list(map(codes_of, initial))
    if len(body.outputs) <= len(initial):
        raise FormatError(f"its body must give a condition and {len(initial)} carried values")
    count = MOST_ITERATIONS + 1 if trips is None else integer(trips, "M")
    fixed = body.is_fixed(0, carried_by=1)
    if count < 0 or (fixed and not truth(going, "cond")):
        count = 0
    if not fixed or count <= MOST_ITERATIONS:
        results = None
        with suppress(TreadleError):  # if the fault is the model's, unrolling meets it again
            results = _planned_once(body, least(count, MOST_ITERATIONS), going, _tensors(bare), fixed)
        if results:
            flag, counter, *outputs = results
            return tuple(_ended(flag, counter, outputs) if surely(gt, count, MOST_ITERATIONS) else outputs)
    return _unrolled(body, count, going, bare, 1 if fixed and count > MOST_ITERATIONS else MOST_ITERATIONS)


def _ended(flag: Tensor, counter: Tensor, outputs: Tensors) -> Tensors:
    """The outputs, unless it was the limit that stopped the loop."""
    try:
        if flag:
            raise _endless()
    except TraceError:  # the flag cannot be read here, so the plan checks the counter as an index
        within = checked(counter.reshape(()) * flag, MOST_ITERATIONS, wrap=False) >= 0
        return [tr.where(within, x, tr.zeros_like(x)) for x in outputs]
    return outputs


def _planned_once(body: Subgraph, count: int, going: Tensor, initial: Tensors, fixed: bool) -> list[Tensor]:
    """The last condition and counter, and then the outputs."""
    if not fixed and RECORDING.get() and tracing.is_repeating():
        raise UnsteadyError("its gradient needs its number of turns, so the loop around it is unrolled")

    def step(given: Tensors, _: Tensors) -> tuple[Tensors, Tensors]:
        flag, counter, *carried = given
        again, *results = _tensors(body(counter, going if fixed else flag.reshape(going.shape), *carried))
        again = scalar(again, "cond")
        if fixed and count and not again:
            raise UnsteadyError("it stops after one turn")
        return [flag if fixed else again, counter + 1, *results[: len(carried)]], results[len(carried) :]

    first = [scalar(going, "cond").astype(tr.bool), _counter(0, body), *initial]
    last, made = loops.loop(step, first, [], count, conditional=not fixed)
    return last + made


def _unrolled(
    body: Subgraph, count: int, going: Tensor, initial: Sequence[Value], limit: int
) -> tuple[Value, ...]:
    carried, rows = list(initial), []
    for turn in range(limit + 1 if count > limit else count):
        if not truth(going, "cond"):
            break
        if turn == limit:
            raise _endless()
        going, *results = body(_counter(turn, body), going, *carried)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    declared = body.outputs[1 + len(carried) :]
    return (*carried, *[_stack([row[n] for row in rows], x) for n, x in enumerate(declared)])


def _count_states(inputs: Sequence[Tensor], scanned: int) -> int:
    if not 0 < scanned <= len(inputs):
        raise FormatError(f"num_scan_inputs must be from 1 to {len(inputs)}, not {scanned}")
    return len(inputs) - scanned


def _scanned(body: Subgraph, state: Tensors, stacks: Tensors) -> tuple[Tensors, Tensors]:
    def step(given: Tensors, rows: Tensors) -> tuple[Tensors, Tensors]:
        results = _tensors(body(*given, *rows))
        return results[: len(given)], results[len(given) :]

    with suppress(TreadleError):  # if the fault is the model's, unrolling meets it again
        return loops.loop(step, state, stacks, stacks[0].shape[0])
    made = []
    for rows in zip(*map(tr.unstack, stacks), strict=True):
        state, results = step(state, rows)
        made.append(results)
    return state, [_stack([row[n] for row in made], x) for n, x in enumerate(body.outputs[len(state) :])]


@operator("Scan", since=9)
@_carrying_codes
def scan(
    *given: AnyTensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    inputs = list(map(codes_of, given))
    count = _count_states(inputs, num_scan_inputs)
    ways = itertools.zip_longest(inputs[count:], scan_input_axes, scan_input_directions, fillvalue=0)
    stacks = [
        tr.moveaxis(x, axis_of(axis, x.ndim), 0)[:: -1 if backward else 1]
        for x, axis, backward in ways
        if isinstance(x, Tensor)
    ]
    if any(x.shape[0] != stacks[0].shape[0] for x in stacks):
        raise ShapeError(f"the scanned inputs must have one length, not {sorted({len(x) for x in stacks})}")
    check_count("it", stacks[0].shape[0], "iterations", MOST_ITERATIONS)
    state, made = _scanned(body, inputs[:count], stacks)
    ways = itertools.zip_longest(made, scan_output_axes, scan_output_directions, fillvalue=0)
    return (
        *state,
        *[
            tr.moveaxis(x[:: -1 if backward else 1], 0, axis)
            for x, axis, backward in ways
            if isinstance(x, Tensor)
        ],
    )


@operator("Scan", since=8)
@_carrying_codes
def batched_scan(
    lengths: Tensor | None,
    *given: AnyTensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    inputs = list(map(codes_of, given))
    count = _count_states(inputs, num_scan_inputs)
    if inputs[count].ndim < 2:
        raise ShapeError(f"a scanned input must be [batch, steps, ...], not {inputs[count].shape}")
    if lengths is not None:
        check_rank(lengths, "sequence_lens", 1)
    batch, longest = inputs[count].shape[:2]
    check_count("it", batch * max(longest, 1), "iterations", MOST_ITERATIONS)
    rows = []
    for n, length in enumerate([longest] * batch if lengths is None else integers(lengths, "sequence_lens")):
        example = [x[n] for x in inputs[:count]] + [x[n, :length] for x in inputs[count:]]
        results = scan(*example, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        padded = [
            tr.concat([x, tr.zeros((longest - length, *x.shape[1:]), dtype=x.dtype)]) for x in results[count:]
        ]
        rows.append([*results[:count], *padded])
    return tuple(tr.stack(column) for column in zip(*rows, strict=True))
