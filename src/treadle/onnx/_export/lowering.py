"""Operations that ONNX lacks, respelled in those that it has."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, Sequence

from treadle._graph import dtypes
from treadle._graph import elementwise as table
from treadle._graph.composite import Composite
from treadle._graph.composites import ArgReduce, Gelu, LogSoftmax, MaskedSoftmax, Normalize, Softmax
from treadle._graph.convolution import Conv, ConvTranspose, ConvWeightGradient
from treadle._graph.dtypes import bool_, is_float
from treadle._graph.elementwise import ABS, EQUAL, EXP, FMOD, LOG, NOT_EQUAL, Elementwise, Where, cast, where
from treadle._graph.indexing import Gather, Scatter
from treadle._graph.loops import Recurrent
from treadle._graph.matmul import Matmul, swap
from treadle._graph.movement import (
    Broadcast,
    Iota,
    Reshape,
    Update,
    is_zeros,
    move_axis,
    narrow,
    pad,
    reshape,
    whole,
)
from treadle._graph.node import Node, Operation, Shape, Signature, constant, placeholder
from treadle._graph.reduction import ArgSort, Reduce, Scan, Sort
from treadle._graph.sizes import between, is_open, length, same, sizes_in
from treadle._graph.walk import rebuild, substitute
from treadle._graph.windows import Pool, Unfold, unfold
from treadle.onnx._export.paths import NotGeneralError


def lower(roots: Sequence[Node]) -> list[Node]:
    return rebuild(roots, _lowered)


def _lowered(node: Node) -> Node:
    if isinstance(node.operation, Reshape) and isinstance(node.inputs[0].operation, Reshape):
        return reshape(node.inputs[0].inputs[0], node.shape)
    rule = _widening(node) or _rule(node.operation, *node.inputs)
    if rule is None:
        return node
    # On stand-ins, lowering the new spelling does not walk all that lies under it again.
    stand_ins = [placeholder(x.shape, x.dtype) for x in node.inputs]
    return substitute(lower([rule(*stand_ins)]), dict(zip(stand_ins, node.inputs, strict=True)))[0]


Rule = Callable[..., Node]

_CARRIERS = dict.fromkeys([bool_, dtypes.int8, dtypes.int16, dtypes.uint8, dtypes.uint16], dtypes.int32) | {
    dtypes.uint32: dtypes.int64,
    dtypes.bfloat16: dtypes.float32,
}
_ARITHMETIC = (Elementwise, Where, Reduce, Scan, Sort, ArgSort, Matmul, Conv, ConvTranspose, Composite)


def _widening(node: Node) -> Rule | None:
    """Runtimes have little arithmetic for the narrow dtypes, so it is carried in a wider one."""
    operation = node.operation
    if not isinstance(operation, _ARITHMETIC) or operation.name.startswith("bitwise_"):
        return None
    first = int(isinstance(operation, Where))
    carrier = _CARRIERS.get(node.inputs[first].dtype)
    if carrier is None:
        return None
    if isinstance(operation, Reduce) and node.dtype == bool_:  # the maximum of nothing is negative
        return lambda x: operation(cast(x, carrier)) > 0
    return lambda *xs: cast(operation(*xs[:first], *[cast(x, carrier) for x in xs[first:]]), node.dtype)


@functools.singledispatch
def _rule(operation: Operation, *inputs: Node) -> Rule | None:
    return None


@_rule.register
def _composite(composite: Composite, x: Node, *others: Node) -> Rule | None:
    if isinstance(composite, Normalize):
        native = composite.axes == tuple(range(x.ndim - len(composite.axes), x.ndim)) != ()
    elif isinstance(composite, Pool):
        native = is_float(x.dtype)
    else:
        native = type(composite) in (Softmax, LogSoftmax, Gelu, ArgReduce)
    return None if native else composite.expand


@_rule.register
def _recurrent(recurrent: Recurrent, computed: Node, *inputs: Node) -> Rule:
    given = zip(recurrent.operands, inputs, strict=True)
    zeros = [name for name, x in given if name.startswith("initial") and is_zeros(x)]

    def natively(computed: Node, *inputs: Node) -> Node:
        operands = {name: x for name, x in zip(recurrent.operands, inputs, strict=True) if name not in zeros}
        if lengths := operands.get("sequence_lens"):
            operands["sequence_lens"] = cast(lengths, dtypes.int32)
        call = dataclasses.replace(recurrent, operands=(*operands,))
        result = NativeRecurrent(call, computed.shape)(*operands.values())
        initial = operands.get(("", "initial_h", "initial_c")[recurrent.output])
        steps = operands["X"].shape[0]
        if initial is None or not (lengths or is_open(operator.gt, steps, 0) or steps == 0):
            return result
        # In onnxruntime an empty sequence ends in zeros, not in its initial state.
        taken = reshape(lengths, (lengths.size, 1)) if lengths else constant(steps, dtypes.int64)
        return where(cast(taken, bool_), result, initial)

    return natively


@dataclasses.dataclass(frozen=True, slots=True)
class NativeRecurrent(Operation):
    call: Recurrent
    shape: Shape

    def infer(self, x: Node, *others: Node) -> Signature:
        return self.shape, x.dtype


@_rule.register
def _masked_softmax(softmax: MaskedSoftmax, x: Node) -> Rule:
    if not softmax.may_hide_rows:
        return Softmax(softmax.axis)
    top = Reduce("maximum", (softmax.axis,))
    return lambda x: where(EQUAL(top(x), -math.inf), 0, Softmax(softmax.axis)(x))


@_rule.register
def _scan(scan: Scan, x: Node) -> Rule | None:
    def by_doubling(x: Node) -> Node:
        if sizes_in(x.shape[scan.axis]):
            raise NotGeneralError("ONNX has no running product, so the axis of a cumprod must be fixed")
        size, rest = x.shape[scan.axis], [(0, 0)] * (x.ndim - scan.axis - 1)
        for level in range(max(size - 1, 0).bit_length()):
            x = x * pad(x, [(1 << level, -1 << level), *rest], 1)
        return x

    return by_doubling if scan.kind == "multiply" else None


@_rule.register
def _update(update: Update, x: Node, values: Node) -> Rule | None:
    def by_scatter(x: Node, values: Node) -> Node:
        cut = [axis for axis, span in enumerate(whole(x.shape)) if not same(span, update.region[axis])]
        count = max(cut, default=-1) + 1
        indices = [
            reshape(narrow(Iota(x.shape[axis])(), 0, span), (length(span), *(1,) * (count - axis - 1)))
            for axis, span in enumerate(update.region[:count])
        ]
        return Scatter("set")(x, values, *indices) if cut else values

    filled = isinstance(x.operation, Broadcast) and x.inputs[0].ndim == 0
    is_padding = filled and all(same(span.step, 1) and not same(length(span), 0) for span in update.region)
    return None if is_padding else by_scatter


@_rule.register
def _unfold(operation: Unfold, x: Node) -> Rule:
    def by_gather(x: Node) -> Node:
        window = operation.window
        for number, axis in enumerate(range(x.ndim - window.rank, x.ndim)):
            last_start = x.shape[axis] - window.span[number]
            starts = narrow(Iota(x.shape[axis])(), 0, between(0, last_start + 1, window.stride[number]))
            index = reshape(starts, (starts.size, 1)) + Iota(window.size[number])() * window.dilation[number]
            x = move_axis(move_axis(Gather()(move_axis(x, axis, 0), index), 1, -1), 0, axis)
        return x

    return by_gather


@_rule.register
def _conv_transpose(adjoint: ConvTranspose, y: Node, weight: Node) -> Rule | None:
    window = adjoint.conv.window
    if min(map(min, window.padding), default=0) >= 0:
        return None
    unpadded = ConvTranspose(
        dataclasses.replace(adjoint.conv, window=window.unpadded), window.padded(adjoint.spatial)
    )
    return lambda y, weight: pad(unpadded(y, weight), [(-before, -after) for before, after in window.padding])


@_rule.register
def _conv_weight_gradient(adjoint: ConvWeightGradient, x: Node, y: Node) -> Rule:
    def by_matmul(x: Node, y: Node) -> Node:
        window, groups = adjoint.conv.window, adjoint.conv.groups
        places, taps, channels = math.prod(y.shape[2:]), math.prod(window.size), x.shape[1] // groups
        patches = reshape(unfold(x, window), (x.shape[0], groups, channels, places, taps))
        patches = reshape(swap(patches), (x.shape[0], groups, channels * taps, places))
        products = Matmul()(reshape(y, (y.shape[0], groups, y.shape[1] // groups, places)), swap(patches))
        return reshape(Reduce("add", (0,))(products), (y.shape[1], channels, *window.size))

    return by_matmul


@_rule.register
def _elementwise(operation: Elementwise, x: Node, *others: Node) -> Rule | None:
    if operation is table.REMAINDER and not is_float(x.dtype):
        return None
    if operation is table.LOGADDEXP and x.dtype != dtypes.float64 and _is_zero(others[0]):
        return lambda x, zero: Softplus()(x)
    if operation is table.RELU and x.dtype in (dtypes.int64, dtypes.uint64):
        return lambda x: table.MAXIMUM(x, 0)
    if operation is table.NEGATIVE and x.dtype == dtypes.uint64:
        return lambda x: 0 - x
    if operation is table.POW and x.dtype == dtypes.uint64:
        return lambda *operands: cast(table.POW(*[cast(x, dtypes.int64) for x in operands]), dtypes.uint64)
    return _FORMULAS.get(operation)


def _is_zero(x: Node) -> bool:
    return x.buffer is not None and x.shape == () and not x.buffer.array


def _is_negative(x: Node) -> Node:
    return (x < 0) | (1 / x < 0)  # the second sees -0.0


def _copysign(a: Node, b: Node) -> Node:
    return ABS(a) * where(_is_negative(b), -1, constant(1, a.dtype))


def _log1p(x: Node) -> Node:
    rounded = x + 1  # the quotient below takes its rounding error back out
    return where(EQUAL(rounded, 1) | EQUAL(x, math.inf), x, LOG(rounded) * (x / (rounded - 1)))


def _remainder(a: Node, b: Node) -> Node:
    rest = FMOD(a, b)
    return where(NOT_EQUAL(rest, 0) & table.BITWISE_XOR(rest < 0, b < 0), rest + b, rest)


def _floor_divide(a: Node, b: Node) -> Node:
    if is_float(a.dtype):
        quotient = table.ROUND((a - FMOD(a, b)) / b) - cast(NOT_EQUAL(_remainder(a, b), FMOD(a, b)), a.dtype)
        return where(EQUAL(b, 0), a / b, quotient)
    return Node(
        table.DIVIDE, (a - table.REMAINDER(a, b), b), *table.SUBTRACT.infer(a, b)
    )  # Div takes integers


def _atan2(a: Node, b: Node) -> Node:
    steepness = where(EQUAL(a, 0) & EQUAL(b, 0), 0, where(EQUAL(ABS(a), ABS(b)), 1, ABS(a / b)))
    angle = table.ATAN(steepness)
    return _copysign(where(_is_negative(b), math.pi - angle, angle), a)


def _hypot(a: Node, b: Node) -> Node:
    large, small = table.MAXIMUM(ABS(a), ABS(b)), table.MINIMUM(ABS(a), ABS(b))
    ratio = where(EQUAL(large, small), 1, small / large)
    return large * table.SQRT(ratio * ratio + 1)


def _logaddexp(a: Node, b: Node) -> Node:
    return table.MAXIMUM(a, b) + _log1p(EXP(where(EQUAL(a, b), 0, -ABS(a - b))))


@dataclasses.dataclass(frozen=True, slots=True)
class Softplus(Operation):
    def infer(self, x: Node) -> Signature:
        return x.shape, x.dtype


@dataclasses.dataclass(frozen=True, slots=True)
class Shift(Operation):
    """ONNX's shift, which takes unsigned integers and counts less than their width."""

    direction: str

    def infer(self, a: Node, b: Node) -> Signature:
        return table.LEFT_SHIFT.infer(a, b)


def _shift(direction: str, a: Node, b: Node) -> Node:
    count = cast(b, dtypes.uint64)
    shifted = cast(Shift(direction)(cast(a, dtypes.uint64), count & constant(63, dtypes.uint64)), a.dtype)
    return shifted * cast(count < 64, a.dtype)


def _right_shift(a: Node, b: Node) -> Node:
    sign = -cast(a < 0, a.dtype)  # flipping a negative number's bits, before and after, shifts ones in
    return table.BITWISE_XOR(_shift("RIGHT", table.BITWISE_XOR(a, sign), b), sign)


_FORMULAS: dict[Elementwise, Rule] = {
    table.AT_LEAST: table.MAXIMUM,
    table.AT_MOST: table.MINIMUM,
    table.TRUNC: lambda x: where(x < 0, table.CEIL(x), table.FLOOR(x)),
    table.CBRT: lambda x: table.SIGN(x) * table.POW(ABS(x), 1 / 3),
    table.EXPM1: lambda x: table.TANH(x * 0.5) * (EXP(x) + 1),  # which does not cancel near 0
    table.LOG1P: _log1p,
    table.LOG2: lambda x: LOG(x) / math.log(2),
    table.LOG10: lambda x: LOG(x) / math.log(10),
    table.FLOOR_DIVIDE: _floor_divide,
    table.REMAINDER: _remainder,
    table.ATAN2: _atan2,
    table.HYPOT: _hypot,
    table.LOGADDEXP: _logaddexp,
    table.COPYSIGN: _copysign,
    table.NOT_EQUAL: lambda a, b: table.BITWISE_INVERT(EQUAL(a, b)),
    table.LEFT_SHIFT: functools.partial(_shift, "LEFT"),
    table.RIGHT_SHIFT: _right_shift,
}
