"""The composites that networks are made of. Half types are widened for the whole formula."""

import math
from typing import Literal

from treadle._errors import DTypeError, ShapeError
from treadle._graph import dtypes
from treadle._graph.absorbing import AbsorbingMultiply
from treadle._graph.composite import Composite
from treadle._graph.elementwise import (
    AT_LEAST,
    EQUAL,
    ERF,
    EXP,
    LOG,
    LOG1P,
    NOT_EQUAL,
    SIGMOID,
    SQRT,
    cast,
    quotient_or_zero,
    where,
    widen,
)
from treadle._graph.matmul import Matmul, swap
from treadle._graph.movement import positions, reshape, together
from treadle._graph.node import Gradients, Node, Signature
from treadle._graph.reduction import Reduce, total
from treadle._graph.shapes import broadcast_shapes, real_dtype, with_axis
from treadle._records import record


def _mean(x: Node, axes: tuple[int, ...]) -> Node:
    return total(x, axes) / math.prod(x.shape[axis] for axis in axes)


def _like_float(name: str, x: Node) -> Signature:
    if not dtypes.is_float(x.dtype):
        raise DTypeError(f"{name}: dtype {x.dtype} is not a float; cast with astype")
    return x.shape, x.dtype


@record
class ArgReduce(Composite):
    """The position of the first extreme, or first NaN, along an axis, which stays with size 1."""

    kind: Literal["maximum", "minimum"]
    axis: int
    exact = costly = True

    def infer(self, x: Node) -> Signature:
        real_dtype(f"arg{self.kind[:3]}", x.dtype)
        return with_axis(x.shape, self.axis, 1), dtypes.int64

    def expand(self, x: Node) -> Node:
        wins = EQUAL(x, Reduce(self.kind, (self.axis,))(x)) | NOT_EQUAL(x, x)
        return Reduce("minimum", (self.axis,))(where(wins, positions(x.shape, self.axis), x.shape[self.axis]))


@record
class Linear(Composite):
    """`x @ weight.T + bias`, of one float dtype. The bias is a vector, or is left out.

    As one node it is quick to trace, and the tape keeps no product beside the sum.
    """

    costly = True

    def infer(self, x: Node, weight: Node, *bias: Node) -> Signature:
        if x.shape[-1] != weight.shape[1] or (bias and bias[0].shape != weight.shape[:1]):
            raise ShapeError(f"linear: shapes {[y.shape for y in (x, weight, *bias)]} do not fit")
        return (*x.shape[:-1], weight.shape[0]), x.dtype

    def expand(self, x: Node, weight: Node, *bias: Node) -> Node:
        product = Matmul()(x, swap(weight))
        return product + bias[0] if bias else product

    def gradient(self, g: Node, y: Node, x: Node, weight: Node, *bias: Node) -> Gradients:
        rows = math.prod(x.shape[:-1])
        for_weight = Matmul()(swap(reshape(g, (rows, g.shape[-1]))), reshape(x, (rows, x.shape[-1])))
        return [Matmul()(g, weight), for_weight, *[g for _ in bias]]


@record
class Softmax(Composite):
    axis: int
    costly = True

    def infer(self, x: Node) -> Signature:
        return _like_float("softmax", x)

    def expand(self, x: Node) -> Node:
        wide = widen(x)
        powers = EXP(wide - Reduce("maximum", (self.axis,))(wide))
        return cast(powers * (1 / total(powers, (self.axis,))), x.dtype)

    def gradient(self, g: Node, y: Node, x: Node) -> Gradients:
        g, y = widen(g), widen(y)
        return [y * (g - total(g * y, (self.axis,)))]


@record
class LogSoftmax(Composite):
    axis: int
    costly = True

    def infer(self, x: Node) -> Signature:
        return _like_float("log_softmax", x)

    def expand(self, x: Node) -> Node:
        wide = widen(x)
        shifted = wide - Reduce("maximum", (self.axis,))(wide)
        # Leaving one of the maxima's ones out of the sum keeps the digits of a confident prediction.
        top = EQUAL(shifted, 0)
        rest = total(where(top, 0, EXP(shifted)), (self.axis,)) + (
            total(cast(top, wide.dtype), (self.axis,)) - 1
        )
        return cast(shifted - LOG1P(rest), x.dtype)

    def gradient(self, g: Node, y: Node, x: Node) -> Gradients:
        g, y = widen(g), widen(y)
        return [g - EXP(y) * total(g, (self.axis,))]


@record
class Normalize(Composite):
    """Zero mean and unit variance over `axes`: the heart of every norm. Uncentred, it is RMS norm."""

    axes: tuple[int, ...]
    epsilon: float
    centre: bool = True
    costly = True

    def infer(self, x: Node) -> Signature:
        return _like_float("normalize", x)

    def _deviation_and_scale(self, x: Node) -> tuple[Node, Node]:
        deviation = x - _mean(x, self.axes) if self.centre else x
        return deviation, 1 / SQRT(_mean(deviation * deviation, self.axes) + self.epsilon)

    def expand(self, x: Node) -> Node:
        deviation, scale = self._deviation_and_scale(widen(x))
        return cast(deviation * scale, x.dtype)

    def gradient(self, g: Node, y: Node, x: Node) -> Gradients:
        g, y = widen(g), widen(y)
        centred = g - _mean(g, self.axes) if self.centre else g
        _, scale = self._deviation_and_scale(widen(x))
        return [(centred - y * _mean(g * y, self.axes)) * scale]


@record
class MaskGradient(Composite):
    """`x` itself, whose gradient is zero wherever it is not `counted`."""

    def expand(self, x: Node, counted: Node) -> Node:
        return x

    def gradient(self, g: Node, y: Node, x: Node, counted: Node) -> Gradients:
        return where(counted, g, 0), None


@record
class Length(Composite):
    """The root of a sum of squares, given that sum. At the origin, its gradient is zero."""

    def expand(self, squares: Node) -> Node:
        return SQRT(squares)

    def gradient(self, g: Node, y: Node, squares: Node) -> Gradients:
        return [quotient_or_zero(g, y * 2)]


@record
class BinaryCrossEntropy(Composite):
    """With PyTorch's floors, under which a saturated wrong answer costs 100 and is still pulled back."""

    def _logs(self, p: Node) -> tuple[Node, Node]:
        return AT_LEAST(LOG(p), -100), AT_LEAST(LOG1P(-p), -100)

    def expand(self, p: Node, target: Node) -> Node:
        yes, no = self._logs(p)
        return (target - 1) * no - target * yes

    def gradient(self, g: Node, y: Node, p: Node, target: Node) -> Gradients:
        yes, no = self._logs(p)
        return g * (p - target) / AT_LEAST(p * (1 - p), 1e-12), g * (no - yes)


@record
class Gelu(Composite):
    approximate: bool = False

    def infer(self, x: Node) -> Signature:
        return _like_float("gelu", x)

    def expand(self, x: Node) -> Node:
        return cast(widen(x) * self._gate(widen(x)), x.dtype)

    def _gate(self, x: Node) -> Node:
        if self.approximate:  # (1 + tanh(z)) / 2 is sigmoid(2z), which does not cancel
            return SIGMOID(x * (x * x * 0.044715 + 1) * math.sqrt(8 / math.pi))
        return ERF(x * math.sqrt(0.5)) * 0.5 + 0.5

    def gradient(self, g: Node, y: Node, x: Node) -> Gradients:
        """The slope is whole before `g` comes in, so that the forward pass can leave just that."""
        gate = self._gate(wide := widen(x))
        if self.approximate:
            rise = gate * (1 - gate) * math.sqrt(8 / math.pi)
            rise += rise * wide * wide * (3 * 0.044715)  # in this order, zero never meets an overflow
        else:
            rise = EXP(wide * wide * -0.5) * math.sqrt(0.5 / math.pi)
        return [cast(widen(g) * (gate + wide * rise), x.dtype)]


@record
class Attention(Composite):
    """`softmax(query @ key.mT * scale + bias) @ value`, where `bias` is optional and broadcasts.

    With `causal`, query i sees keys 0 to i. A query that sees no key gives zeros.
    """

    scale: float
    causal: bool = False
    costly = True

    def infer(self, query: Node, key: Node, value: Node, bias: Node | None = None) -> Signature:
        _like_float("attention", query)
        if min(query.ndim, key.ndim, value.ndim) < 2 or (key.shape[-1], key.shape[-2]) != (
            query.shape[-1],
            value.shape[-2],
        ):
            raise ShapeError(
                f"attention: query {query.shape}, key {key.shape} and value {value.shape} do not fit"
            )
        if bias is None and query.dtype == key.dtype == value.dtype:
            batch = broadcast_shapes("attention", [x.shape[:-2] for x in (query, key, value)])
            return (*batch, query.shape[-2], value.shape[-1]), query.dtype
        return self.expand(query, key, value, bias).shape, query.dtype

    def expand(self, query: Node, key: Node, value: Node, bias: Node | None = None) -> Node:
        masked = self.causal or bias is not None
        scores = (MaskedScores() if masked else Matmul())(widen(query), swap(widen(key))) * self.scale
        if bias is not None:
            scores = where(EQUAL(bias, -math.inf), -math.inf, scores + widen(bias))
        last = scores.ndim - 1
        if self.causal:
            scores = where(
                positions(scores.shape, last - 1) < positions(scores.shape, last), -math.inf, scores
            )
        weights = (MaskedSoftmax(last, bias is not None) if masked else Softmax(last))(scores)
        return cast(Matmul("left" if masked else None)(weights, widen(value)), query.dtype)

    def batch(self, *operands: Node) -> Node:
        return self(*together(*operands))


@record
class MaskedScores(Composite):
    """A product of which a mask hides some results. Their cotangents of zero read nothing."""

    costly = True

    def expand(self, a: Node, b: Node) -> Node:
        return Matmul()(a, b)

    def gradient(self, g: Node, y: Node, a: Node, b: Node) -> Gradients:
        return Matmul("both").gradient(g, y, a, b)


@record
class MaskedSoftmax(Softmax):
    """Softmax in which -inf has the weight and the gradient zero, even beside a NaN or in a row of -inf."""

    may_hide_rows: bool = True

    def expand(self, x: Node) -> Node:
        wide = widen(x)
        top = Reduce("maximum", (self.axis,))(wide)
        powers = EXP(wide - where(top > -math.inf, top, 0))
        return cast(AbsorbingMultiply("left")(powers, 1 / total(powers, (self.axis,))), x.dtype)

    def gradient(self, g: Node, y: Node, x: Node) -> Gradients:
        g, y, times = widen(g), widen(y), AbsorbingMultiply("both")
        return [times(y, g - total(times(y, g), (self.axis,)))]
