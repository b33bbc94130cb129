"""Each operation that survives lowering, as ONNX operators."""

import functools
import itertools

import numpy as np

from treadle._errors import UnsupportedError
from treadle._graph import dtypes
from treadle._graph.composites import ArgReduce, Gelu, LogSoftmax, Normalize, Softmax
from treadle._graph.elementwise import Bitcast, Cast, Elementwise, Where
from treadle._graph.indexing import CheckIndex, Gather, Scatter
from treadle._graph.loops import UNLIMITED, Recurrent
from treadle._graph.matmul import Matmul
from treadle._graph.movement import Broadcast, Concat, Iota, Reshape, Slice, Transpose, Update
from treadle._graph.node import Operation, Shape, Sizes
from treadle._graph.reduction import ArgSort, Reduce, Scan, Sort
from treadle._graph.sizes import counted, example, least, length, sliced
from treadle.onnx._export.calls import Call, LoopOutput, Operand, Output, Repetition, cast
from treadle.onnx._export.loops import OpenLoop, Outcome, Row
from treadle.onnx._export.lowering import NativeRecurrent, Shift, Softplus
from treadle.onnx._export.values import Value, lowest, varies

END = (1 << 63) - 1
WIDEST_STEP = 16
"""A stepped slice has as many possible ends as its step. No more than these are tried."""

_SAME_NAME = (
    "Abs Sign Relu Floor Ceil Round Sqrt Exp Log Sin Cos Tan Asin Acos Atan Sinh Cosh Tanh Asinh Acosh Atanh "
    "Sigmoid Erf Add Pow Equal Less"
)
_ELEMENTWISE = {name.lower(): name for name in _SAME_NAME.split()} | {
    "negative": "Neg",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "remainder": "Mod",
    "fmod": "Mod",
    "maximum": "Max",
    "minimum": "Min",
    "less_equal": "LessOrEqual",
    "bitwise_and": "BitwiseAnd",
    "bitwise_or": "BitwiseOr",
    "bitwise_xor": "BitwiseXor",
    "bitwise_invert": "BitwiseNot",
}


def refusal(value: Value) -> UnsupportedError:
    place = f" in node {label!r}" if (label := value.node.label) else ""
    return UnsupportedError(f"export: ONNX cannot express {value.name} of {value.dtype}{place}")


@functools.singledispatch
def spell(operation: Operation, value: Value, *inputs: Operand) -> Operand:
    raise refusal(value)


spell.register(Where, lambda _, value, *inputs: Call("Where", *inputs))
spell.register(Cast, lambda _, value, x: cast(x, value.dtype))
spell.register(Bitcast, lambda _, value, x: Call("BitCast", x, **cast(x, value.dtype).attributes))
spell.register(Softplus, lambda _, value, x: Call("Softplus", x))
spell.register(Shift, lambda shift, value, a, b: Call("BitShift", a, b, direction=shift.direction))
spell.register(Iota, lambda iota, value: Call("Range", 0, iota.size, 1))
spell.register(Transpose, lambda transpose, value, x: Call("Transpose", x, perm=transpose.axes))
spell.register(Concat, lambda concat, value, *parts: Call("Concat", *parts, axis=concat.axis))
spell.register(Row, lambda _, value, stack, turn: Call("Gather", stack, turn))
spell.register(Matmul, lambda _, value, a, b: Call("MatMul", a, b))
spell.register(Scan, lambda scan, value, x: Call("CumSum", x, scan.axis))
spell.register(Softmax, lambda softmax, value, x: Call("Softmax", x, axis=softmax.axis))
spell.register(LogSoftmax, lambda softmax, value, x: Call("LogSoftmax", x, axis=softmax.axis))
spell.register(Gelu, lambda gelu, value, x: Call("Gelu", x, approximate="tanh" if gelu.approximate else None))


@spell.register
def _elementwise(operation: Elementwise, value: Value, *inputs: Value) -> Operand:
    if (name := _ELEMENTWISE.get(operation.name)) is None:
        raise refusal(value)
    if value.dtype == dtypes.bool_:
        name = name.removeprefix("Bitwise")
    return Call(name, *inputs, fmod=1 if operation.name == "fmod" else None)


@spell.register
def _reshape(reshape: Reshape, value: Value, x: Value) -> Operand:
    if x.shape == value.shape:
        return x
    if axes := _added_axes(x.shape, value.shape):
        return Call("Unsqueeze", x, axes)
    if axes := _added_axes(value.shape, x.shape):
        return Call("Squeeze", x, axes)
    if value.ndim == 2 < x.ndim and value.shape[0] == x.shape[0] and 0 not in value.shape:
        return Call("Flatten", x, axis=1)
    # ONNX takes 0 for the input's own size, and works out one -1 unless another size is 0.
    sizes = dict(enumerate(value.shape))
    shape = [
        0 if varies(size) and x.shape[axis : axis + 1] == (size,) else size for axis, size in sizes.items()
    ]
    never_empty = {axis for axis, size in sizes.items() if lowest(size) > 0}
    for axis in reversed(sizes):
        if varies(shape[axis]) and never_empty | {axis} == set(sizes):
            shape[axis] = -1
            break
    if all(axis in never_empty or shape[axis] != size for axis, size in sizes.items()):
        return Call("Reshape", x, tuple(shape))
    return Call("Reshape", x, value.shape, allowzero=1)


@spell.register
def _sizes(sizes: Sizes, value: Value) -> Operand:
    if not value.shape:
        return sizes.values[0]
    return sizes.values if value.ndim == 1 else Call("Reshape", sizes.values, value.shape)


def _added_axes(short: Shape, long: Shape) -> tuple[int, ...]:
    """Where to put ones into the first shape to get the second. There are none if that cannot be done."""
    added: list[int] = []
    for axis, size in enumerate(long):
        position = axis - len(added)
        if short[position : position + 1] != (size,):
            added.append(axis)
    fits = len(short) + len(added) == len(long) and all(long[axis] == 1 for axis in added)
    return tuple(added) if fits else ()


@spell.register
def _broadcast(broadcast: Broadcast, value: Value, x: Value) -> Operand:
    return expand(x, x.shape, value.shape)


def expand(x: Operand, old: Shape, new: Shape) -> Operand:
    if old == new:
        return x
    known = (None,) * (len(new) - len(old)) + old
    return Call("Expand", x, tuple(1 if size == had else size for had, size in zip(known, new, strict=True)))


@spell.register
def _slice(part: Slice, value: Value, x: Value) -> Operand:
    cuts = [
        (*_bounds(span, size), axis)
        for axis, (span, size) in enumerate(zip(part.region, x.shape, strict=True))
        if span != counted(0, size)
    ]
    if not cuts:
        return x
    starts, ends, steps, axes = zip(*cuts, strict=True)
    return Call("Slice", x, starts, ends, axes, *([] if set(steps) == {1} else [steps]))


def _bounds(span: range, size: int) -> tuple[int, int, int]:
    """Start, end and step. Counted from the nearer end of the axis, and clamped to it, most are constants."""
    step, longest = span.step, example(size)
    forward = example(step) > 0
    start, stop = example(span.start), example(span.start + length(span) * step)
    stops = range(stop, stop - example(step), -1 if forward else 1)[:WIDEST_STEP]
    starts = [0 if forward else -1, start, start - longest]
    ends = [END if forward else -END, *stops, *[stop - longest for stop in stops]]
    for first, end in itertools.product(starts, ends):
        # Unlike Python, ONNX moves a start that lies before the axis onto it, even when going backward.
        if (forward or first >= -max(lowest(size), 1)) and sliced(
            counted(0, size), slice(first, end, step)
        ) == span:
            return first, end, step
    if forward:
        return span.start, span.stop, step
    # An end of -1 would be the last element, and only an end past the start takes nothing.
    return span.start, size + least(length(span), 1) * (span.stop - 2 * size), step


@spell.register
def _pad(update: Update, value: Value, filled: Value, x: Value) -> Operand:
    befores = [span.start for span in update.region]
    afters = [size - span.stop for span, size in zip(update.region, value.shape, strict=True)]
    return Call("Pad", x, (*befores, *afters), filled.inputs[0])


@spell.register
def _check_index(check: CheckIndex, value: Value, raw: Value) -> Operand:
    index = _index(value)
    if not check.wrap:
        return index
    return Call("Where", Call("Less", index, 0), Call("Add", index, check.extent), index)


def _index(index: Value) -> Operand:
    """ONNX's gathers and scatters check and wrap their own indices."""
    if index.name != "check_index":
        return index
    raw = index.inputs[0]
    return raw if raw.dtype == dtypes.int64 else cast(raw, dtypes.int64)


def gather(x: Value, index: Value, axis: int) -> Call:
    return Call("Gather", x, _index(index), axis=axis)


@spell.register
def _gather(_: Gather, value: Value, x: Value, *indices: Value) -> Operand:
    if len(indices) <= 1:
        return gather(x, indices[0], 0) if indices else x
    chosen = [axis for axis, index in enumerate(indices) if not _is_own_position(index, axis, value)]
    if len(chosen) == 1 and len(indices) == x.ndim == value.ndim:
        index = indices[chosen[0]]
        return Call("GatherElements", x, expand(_index(index), index.shape, value.shape), axis=chosen[0])
    return Call("GatherND", x, _stacked(indices, value.shape[: value.ndim - x.ndim + len(indices)]))


def _is_own_position(index: Value, axis: int, result: Value) -> bool:
    source = index.inputs[0] if index.name == "reshape" else index
    along = (1,) * axis + result.shape[axis : axis + 1] + (1,) * (result.ndim - axis - 1)
    return source.name == "iota" and index.shape == along


def _stacked(indices: tuple[Value, ...], shape: Shape) -> Call:
    columns = [Call("Unsqueeze", expand(_index(index), index.shape, shape), (-1,)) for index in indices]
    return columns[0] if len(columns) == 1 else Call("Concat", *columns, axis=-1)


@spell.register
def _scatter(scatter: Scatter, value: Value, x: Value, values: Value, *indices: Value) -> Operand:
    if 0 in values.shape:
        return x
    positions = _stacked(indices, values.shape[: values.ndim - x.ndim + len(indices)])
    reduction = None if scatter.kind == "set" else scatter.kind[:3]
    return Call("ScatterND", x, positions, values, reduction=reduction)


@spell.register
def _reduce(reduce: Reduce, value: Value, x: Value) -> Operand:
    return Call(f"Reduce{reduce.name.title()}", x, reduce.axes) if reduce.axes else x


@spell.register
def _arg_reduce(reduce: ArgReduce, value: Value, x: Value) -> Operand:
    return Call(f"Arg{reduce.kind[:3].title()}", x, axis=reduce.axis)


@spell.register(Sort)
@spell.register(ArgSort)
def _sort(sort: Sort | ArgSort, value: Value, x: Value) -> Operand:
    return Output(
        Call("TopK", x, (x.shape[sort.axis],), axis=sort.axis, largest=0), isinstance(sort, ArgSort), 2
    )


@spell.register
def _normalize(normalize: Normalize, value: Value, x: Value) -> Operand:
    start = x.ndim - len(normalize.axes)
    if normalize.centre and start == 2 < x.ndim - 1:
        ones, zeros = (expand(np.array(number, x.dtype), (), x.shape[1:2]) for number in (1, 0))
        return Call("InstanceNormalization", x, ones, zeros, epsilon=float(normalize.epsilon))
    return layer_norm(value, expand(np.ones((), x.dtype), (), x.shape[start:]))


def layer_norm(value: Value, *affine: Operand) -> Call:
    normalize = value.operation
    name = "LayerNormalization" if normalize.centre else "RMSNormalization"
    return Call(name, value.inputs[0], *affine, axis=-len(normalize.axes), epsilon=float(normalize.epsilon))


@spell.register
def _recurrent(native: NativeRecurrent, value: Value, *inputs: Value) -> Operand:
    call, given = native.call, dict(zip(native.call.operands, inputs, strict=True))
    names = Recurrent.OPERANDS[: Recurrent.OPERANDS.index(call.operands[-1]) + 1]
    whole = Call(call.operator, *map(given.get, names), hidden_size=value.shape[-1], **dict(call.attributes))
    return Output(whole, call.output, 3 if call.operator == "LSTM" else 2)


def repetition(value: Value) -> Repetition:
    """It is a Loop even where it scans, as runtimes refuse a Scan of no rows."""
    loop: OpenLoop = value.operation
    variables, rest = value.inputs[: loop.carried + 1], value.inputs[loop.carried + 1 :]
    first, outputs = rest[: loop.carried], rest[loop.carried :]
    trips = None if loop.turns == UNLIMITED else loop.turns
    if loop.conditional:
        return Repetition([trips, first[0], *first], variables, outputs[0], outputs)
    return Repetition([trips, np.array(True), *first], variables, None, outputs)


@spell.register
def _outcome(outcome: Outcome, value: Value, loop: Value) -> Operand:
    result = LoopOutput(loop, outcome.number)
    if outcome.number < loop.operation.carried or lowest(value.shape[0]) > 0 or not varies(value.shape[1:]):
        return result
    return Call("Reshape", result, value.shape, allowzero=1)  # after no turns, the rows' sizes are not known
