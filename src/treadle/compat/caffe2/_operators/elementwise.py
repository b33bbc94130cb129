"""Arithmetic, comparisons and logic, under NumPy's broadcasting or the legacy rule."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import ANY, INTEGERS, NUMBERS
from treadle.compat._engine import (
    ArgumentError,
    DType,
    Shape,
    ShapeError,
    along,
    arithmetic,
    rounded_once,
)
from treadle.compat.caffe2._messages import dtype_of
from treadle.compat.caffe2._operators.common import (
    alike,
    matrix_at,
    same_dtype,
    scalar,
    vector,
)
from treadle.compat.caffe2._operators.registry import ALL, FIRST, NONE, Call, operator

_BOOL = (tr.bool,)
_BITS = (*_BOOL, *INTEGERS)
Binary = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class Legacy:
    """The rule by which the second operand lines up with a run of the first one's axes."""

    broadcast: int = 0
    axis: int = -1
    axis_str: str = ""
    order: str = "NCHW"

    def first_axis(self) -> int:
        if not self.axis_str:
            return self.axis
        if self.axis != -1:
            raise ArgumentError("give axis or axis_str, not both")
        if len(self.axis_str) != 1 or self.axis_str not in self.order:
            raise ArgumentError(f"axis_str must be one letter of {self.order!r}, not {self.axis_str!r}")
        return self.order.index(self.axis_str)

    def aligned(self, a: Shape, b: Shape) -> Shape:
        """`b`, with as many axes as `a`."""
        axis, spare = self.first_axis(), len(a) - len(b)
        sized = [place for place, size in enumerate(b) if size != 1]
        if not sized:
            return (1,) * len(a)
        axis, start, stop = spare if axis == -1 else axis, sized[0], sized[-1] + 1
        if not 0 <= axis <= spare or a[axis + start : axis + stop] != b[start:stop]:
            raise ShapeError(
                f"with broadcast=1, shape {b} must equal the sizes of {a} from axis {axis} on, "
                "apart from 1s at its two ends"
            )
        return (1,) * axis + b + (1,) * (spare - axis)

    def second(self, a: Tensor, b: Tensor, call: Call) -> Tensor:
        same_dtype(a, b)
        if not self.broadcast:
            return b
        if call.inputs[1] in call.outputs:
            raise ArgumentError("with broadcast=1, the output may overwrite only the first input")
        return b.reshape(self.aligned(a.shape, b.shape))


def _binary(name: str, function: Binary, accepts: Sequence[DType], gradient: slice) -> None:
    @operator(name, accepts=accepts, gradient=gradient)
    def binary(a: Tensor, b: Tensor, *, legacy: Legacy, call: Call) -> Tensor:
        return function(a, legacy.second(a, b, call))


_COMPARISONS = {"EQ": tr.equal, "NE": tr.not_equal, "LT": tr.less, "LE": tr.less_equal}
_FAMILIES: list[tuple[dict[str, Binary], Sequence[DType], slice]] = [
    ({"Add": tr.add, "Sub": tr.subtract, "Mul": tr.multiply, "Div": arithmetic.divide}, NUMBERS, ALL),
    ({**_COMPARISONS, "GT": tr.greater, "GE": tr.greater_equal}, ANY, NONE),
    ({"And": tr.logical_and, "Or": tr.logical_or, "Xor": tr.logical_xor}, _BOOL, NONE),
    ({"BitwiseAnd": tr.bitwise_and, "BitwiseOr": tr.bitwise_or, "BitwiseXor": tr.bitwise_xor}, _BITS, NONE),
]
for _functions, _accepts, _gradient in _FAMILIES:
    for _name, _function in _functions.items():
        _binary(_name, _function, _accepts, _gradient)


@operator("Pow")
def power(
    a: Tensor, b: Tensor | None = None, *, exponent: float | None = None, legacy: Legacy, call: Call
) -> Tensor:
    if b is None and exponent is not None:
        return a**exponent
    if b is None or exponent is not None:
        raise ArgumentError("give either a second input or the argument 'exponent'")
    if not legacy.broadcast:
        if legacy.first_axis() != -1:
            raise ArgumentError("axis and axis_str need broadcast=1")
        alike(a, b)
    return a ** legacy.second(a, b, call)


@operator("SumReduceLike", accepts=NUMBERS, gradient=FIRST)
def sum_reduce_like(a: Tensor, b: Tensor, *, legacy: Legacy) -> Tensor:
    axes = tuple(axis for axis, size in enumerate(legacy.aligned(a.shape, b.shape)) if size == 1)
    return tr.sum(a, axis=axes, dtype=a.dtype).reshape(b.shape)


@operator("Mod", accepts=INTEGERS, gradient=NONE)
def modulo(x: Tensor, *, divisor: int, sign_follow_divisor: int = 0) -> Tensor:
    if not divisor:
        raise ArgumentError("divisor must not be 0")
    return x % divisor if sign_follow_divisor else tr.fmod(x, divisor)


@operator("Not", accepts=_BOOL, gradient=NONE)
def negation(x: Tensor) -> Tensor:
    return tr.logical_not(x)


@operator("Where", accepts=_BOOL, gradient=slice(1, None))
def where(condition: Tensor, a: Tensor, b: Tensor, *, broadcast_on_rows: int = 0) -> Tensor:
    alike(a, b)
    wanted = a.shape[:1] if broadcast_on_rows else a.shape
    if condition.shape != wanted:
        raise ShapeError(f"the condition has shape {condition.shape}, but needs {wanted}")
    return tr.where(along(condition, 0, a.ndim) if broadcast_on_rows else condition, a, b)


@operator("Conditional", accepts=_BOOL, gradient=slice(1, None))
def conditional(condition: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return where(condition, a, b, broadcast_on_rows=1)


@operator("Sum", accepts=NUMBERS)
@rounded_once
def total(first: Tensor, *others: Tensor) -> Tensor:
    alike(first, *others)
    return functools.reduce(tr.add, others, first)


@operator("Mean")
@rounded_once
def mean(first: Tensor, *others: Tensor) -> Tensor:
    return total(first, *others) / (1 + len(others))


def _extreme(name: str, choose: Binary) -> None:
    def chosen(inputs: list[Tensor]) -> tuple[Tensor, Callable[[Tensor], list[Tensor]]]:
        y = functools.reduce(choose, inputs)
        return y, lambda g: [tr.where(x == y, g, 0) for x in inputs]  # ties all get the whole gradient

    @operator(name, accepts=NUMBERS)
    def extreme(first: Tensor, *others: Tensor) -> Tensor:
        alike(first, *others)
        result: Tensor = tr.custom_gradient(chosen)([first, *others])
        return result


_extreme("Max", tr.maximum)
_extreme("Min", tr.minimum)


@operator("WeightedSum", gradient=lambda given: ALL if given.get("grad_on_w") else slice(None, None, 2))
@rounded_once
def weighted_sum(first: Tensor, *others: Tensor, grad_on_w: int = 0) -> Tensor:
    if len(others) % 2 == 0:
        raise ArgumentError("the inputs must be pairs of a tensor and its weight")
    pairs = zip((first, *others[1::2]), others[::2], strict=True)
    return total(*[x * scalar("a weight", weight) for x, weight in pairs])


@operator("Scale")
@rounded_once
def scaled(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return x * scale


@operator("ElementwiseLinear")
@rounded_once
def elementwise_linear(x: Tensor, weight: Tensor, bias: Tensor, *, axis: int = 1) -> Tensor:
    rows = matrix_at(x, axis)
    size = rows.shape[1]
    return (rows * vector("the weight", weight, size) + vector("the bias", bias, size)).reshape(x.shape)


@operator("Cast", accepts=ANY)
def cast(x: Tensor, *, to: int | str = "FLOAT", from_type: int | str | None = None) -> Tensor:
    """`from_type` only told Caffe2 what to cast a gradient back to."""
    return tr.astype(x, dtype_of(to))


@operator("FloatToHalf")
def to_half(x: Tensor, *, clip: int = 0) -> Tensor:
    most = float(tr.finfo(tr.float16).max)
    return tr.astype(tr.clip(x, -most, most) if clip else x, tr.float16)


@operator("HalfToFloat")
def from_half(x: Tensor) -> Tensor:
    return tr.astype(x, tr.float32)
