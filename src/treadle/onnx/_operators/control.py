"""Branches and loops. They run in Python while a model is traced, so a loop is unrolled into its plan."""

import itertools
from collections.abc import Sequence

import treadle as tr
from treadle._errors import FormatError, ShapeError
from treadle._limits import MOST_ITERATIONS, check_count
from treadle._tensor.tensor import Tensor
from treadle.onnx._model import Declaration, Value
from treadle.onnx._operators.common import axis_of, check_rank, integer, integers, truth
from treadle.onnx._operators.kinds import Subgraph
from treadle.onnx._operators.registry import operator


@operator("Identity")
def identity(x: Value) -> Value:
    return x


@operator("If")
def if_(condition: Tensor, *, then_branch: Subgraph, else_branch: Subgraph) -> tuple[Value, ...]:
    return tuple(then_branch() if truth(condition, "cond") else else_branch())


def _stack(items: Sequence[Tensor], declared: Declaration, axis: int = 0) -> Tensor:
    """One output of every iteration. If there was none, only the file can say what they would have been."""
    if items:
        return tr.stack(items, axis=axis)
    shape = [size if isinstance(size, int) else 0 for size in declared.shape or ()]
    shape.insert(axis % (len(shape) + 1), 0)
    return tr.zeros(tuple(shape), dtype=declared.dtype)


@operator("Loop")
def loop(
    trips: Tensor | None = None, condition: Tensor | None = None, *initial: Value, body: Subgraph
) -> tuple[Value, ...]:
    carried, rows = list(initial), []
    going = tr.asarray(True) if condition is None else condition
    if len(body.outputs) <= len(carried):
        raise FormatError(f"its body must give a condition and {len(carried)} carried values")
    count = MOST_ITERATIONS + 1 if trips is None else integer(trips, "M")
    # A condition that the body cannot change is known for good after one iteration.
    limit = 1 if count > MOST_ITERATIONS and body.is_fixed(0, carried_by=1) else MOST_ITERATIONS
    for iteration in range(count):
        # The standard ignores the body's condition in a counted loop. Exporters rely on it all the same.
        if not truth(going, "cond"):
            break
        if iteration == limit:
            raise FormatError(f"it does not end within {MOST_ITERATIONS:,} iterations, which is the limit")
        going, *results = body(tr.asarray(iteration), going, *carried)
        carried = results[: len(carried)]
        rows.append(results[len(carried) :])
    declared = body.outputs[1 + len(carried) :]
    return (*carried, *[_stack([row[n] for row in rows], x) for n, x in enumerate(declared)])


def _count_states(inputs: Sequence[Tensor], scanned: int) -> int:
    if not 0 < scanned <= len(inputs):
        raise FormatError(f"num_scan_inputs must be from 1 to {len(inputs)}, not {scanned}")
    return len(inputs) - scanned


def _slices(x: Tensor, axis: int) -> Sequence[Tensor]:
    check_count("it", x.shape[axis_of(axis, x.ndim)], "iterations", MOST_ITERATIONS)
    return tr.unstack(x, axis=axis)


@operator("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
    count = _count_states(inputs, num_scan_inputs)
    state, rows = inputs[:count], []
    sequences = [
        _slices(x, axis)[:: -1 if backward else 1]
        for x, axis, backward in itertools.zip_longest(
            inputs[count:], scan_input_axes, scan_input_directions, fillvalue=0
        )
        if isinstance(x, Tensor)
    ]
    if len(lengths := {len(sequence) for sequence in sequences}) != 1:
        raise ShapeError(f"the scanned inputs must have one length, not {sorted(lengths)}")
    for items in zip(*sequences, strict=True):
        results = body(*state, *items)
        state = tuple(results[:count])
        rows.append(results[count:])
    scanned = []
    for n, declared in enumerate(body.outputs[count:]):
        order = rows[::-1] if scan_output_directions and scan_output_directions[n] else rows
        scanned.append(
            _stack([row[n] for row in order], declared, scan_output_axes[n] if scan_output_axes else 0)
        )
    return (*state, *scanned)


@operator("Scan", since=8)
def batched_scan(
    lengths: Tensor | None,
    *inputs: Tensor,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> tuple[Tensor, ...]:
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
