"""Arithmetic on small tensors of sizes, as ONNX models do it, is followed symbolically."""

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle._backends.reference import compute
from treadle._graph.dtypes import DType, bool_, float32, float64, int32, int64, is_float
from treadle._graph.elementwise import Cast, Pointwise, cast
from treadle._graph.indexing import Gather
from treadle._graph.movement import Concat, Movement, Reshape
from treadle._graph.node import Node, Shape, Sizes, constant
from treadle._graph.reduction import Reduce
from treadle._graph.sizes import ceiling, greatest, is_open, late, least, resolved, same, sizes_in, surely
from treadle._interrupts import import_whole

if TYPE_CHECKING:
    from fractions import Fraction
from treadle._graph.sizes.bounds import lowest

MOST = 64
DEEPEST = 12
"""Of a formula in floats, which is read anew from its leaves."""
LONGEST_IN_FLOATS = 1 << 20
"""An export can guard nothing, and takes a formula to be exact if it is so for axes this long."""

Quotient = tuple[int, int]
"""A float, as a numerator and a positive denominator."""


def _is_positive(a: int) -> int:
    """0 or 1. It is a guard, unless `a` is bounded as a remainder is: that guard would flip all the time."""
    bounded = sizes_in(a) and min(lowest(x.expression) for x in sizes_in((a, -a))) > -math.inf
    if bounded or is_open(operator.gt, a, 0):
        return greatest(a, 0) - greatest(a - 1, 0)
    return int(a > 0)


def _is_nonzero(a: int) -> int:
    return _is_positive(a) + _is_positive(-a)


def _truncated(a: int, b: int) -> int:
    """`a / b` rounded toward zero, for a positive `b`."""
    return greatest(a, 0) // b - greatest(-a, 0) // b


_RULES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": lambda a, b: a // b if b else 0,
    "remainder": lambda a, b: a % b if b else 0,
    "fmod": lambda a, b: a - _truncated(a, abs(b)) * abs(b) if b else 0,
    "negative": operator.neg,
    "abs": lambda a: greatest(a, -a),
    "minimum": least,
    "maximum": greatest,
    "where": lambda condition, a, b: b + condition * (a - b),
    "cast": operator.pos,
}
_TRUTH_RULES: dict[str, Callable[..., Any]] = {
    "equal": lambda a, b: 1 - _is_nonzero(a - b),
    "not_equal": lambda a, b: _is_nonzero(a - b),
    "less": lambda a, b: _is_positive(b - a),
    "less_equal": lambda a, b: 1 - _is_positive(a - b),
    "bitwise_and": least,
    "bitwise_or": greatest,
    "bitwise_xor": lambda a, b: greatest(a - b, b - a),
    "bitwise_invert": lambda a: 1 - a,
    "where": _RULES["where"],
    "cast": _is_nonzero,
}
_FOLDS: dict[str, Callable[[int, int], int]] = {
    name: _RULES[name] for name in ("add", "multiply", "minimum", "maximum")
}
_ROUNDINGS: dict[str, Callable[[Quotient], Quotient]] = {
    "floor": lambda a: (a[0] // a[1], 1),
    "ceil": lambda a: (ceiling(*a), 1),
    "trunc": lambda a: (_truncated(*a), 1),
}
_FLOAT_RULES: dict[str, Callable[..., Quotient | None]] = {
    "add": lambda a, b: (a[0] * b[1] + b[0] * a[1], a[1] * b[1]),
    "subtract": lambda a, b: (a[0] * b[1] - b[0] * a[1], a[1] * b[1]),
    "multiply": lambda a, b: (a[0] * b[0], a[1] * b[1]),
    "divide": lambda a, b: (a[0] * b[1], a[1] * b[0]) if b[0] > 0 else None,
    "negative": lambda a: (-a[0], a[1]),
    "cast": lambda a: a,
}


def scaled(size: int, factor: float, dtype: DType = float64) -> int:
    """`floor(size * factor)`, where the product is rounded to `dtype`: in float32, 10 * 0.7 is 7."""
    exact: Fraction = import_whole("fractions").Fraction(factor)
    if 1 in exact.as_integer_ratio():
        return size * exact.numerator // exact.denominator
    if sizes_in(size):
        # Near enough to a simple fraction, the rounded product is whole just when the fraction's is.
        unit, simple = float(np.finfo(dtype).eps), exact.limit_denominator(1 << 10)
        near = -unit / 4 <= (exact - simple) / exact <= unit / 2
        if near and (dtype == float64 or surely(operator.lt, size * simple.numerator, int(0.5 / unit))):
            return size * simple.numerator // simple.denominator
    return rounded_product(size, factor, dtype)


@late
def rounded_product(size: int, factor: float, dtype: DType) -> int:
    return int(dtype.type(size) * dtype.type(factor))


def of_sizes(values: Sequence[int], shape: Shape, dtype: DType = int64) -> Node:
    if sizes_in(values := tuple(values)):
        return cast(Sizes(values, shape)(), dtype)
    return constant(np.reshape(values, shape), dtype)


def values_of(node: Node) -> Sequence[int] | None:
    """The elements in row-major order, if they are a few integers and no run is needed to know them."""
    if node.buffer is not None:
        return node.buffer.array.ravel().tolist() if node.dtype.kind in "iub" and node.size <= MOST else None
    if isinstance(node.operation, Reshape):
        return values_of(node.inputs[0])
    if node.operation in (Cast(int32), Cast(bool_)) and (values := values_of(node.inputs[0])):
        if node.dtype == bool_:
            return list(map(_is_nonzero, values))
        return values if all(-(2**31) <= value < 2**31 for value in values) else None
    return node.operation.values if isinstance(node.operation, Sizes) else None


def folded(node: Node) -> Node:
    """The node's value as `Sizes`, or as a constant, if its inputs are such. Otherwise the node."""
    if node.dtype not in (int64, int32, bool_) or not _is_small(node) or (values := _integers(node)) is None:
        return node
    if any(type(value) is int and not -(2**63) <= value < 2**63 for value in values):
        return node  # a kernel wraps around
    if node.dtype == int32 and not all(-(2**31) <= value < 2**31 for value in values):
        return node
    return of_sizes(values, node.shape, node.dtype)


def _is_small(node: Node) -> bool:
    return not sizes_in(node.shape) and node.size <= MOST and not sizes_in(node.operation)


def _integers(node: Node) -> list[int] | None:
    operation = node.operation
    if isinstance(operation, Cast) and node.dtype != bool_ and is_float(node.inputs[0].dtype):
        quotients = _within_digits(node.inputs[0], DEEPEST)
        return None if quotients is None else [_truncated(*quotient) for quotient in quotients]
    operands = [values for x in node.inputs if (values := values_of(x)) is not None]
    if len(operands) < len(node.inputs):
        return None
    if isinstance(operation, Reduce) and node.size == 1 and node.dtype != bool_ and operation.kind in _FOLDS:
        return [functools.reduce(_FOLDS[operation.kind], operands[0])] if operands[0] else None
    return _applied(node, operands, (_TRUTH_RULES if node.dtype == bool_ else _RULES).get(operation.name))


def _applied(
    node: Node, operands: Sequence[Sequence[Any]], rule: Callable[..., Any] | None
) -> list[Any] | None:
    """The node's elements from those of its inputs, if it only moves them or has an elementwise `rule`."""
    # NumPy would pin the sizes, so it moves their places in a pool instead.
    pool, starts = [*itertools.chain(*operands)], itertools.accumulate(map(len, operands), initial=0)
    places = [
        start + np.arange(x.size).reshape(x.shape) for start, x in zip(starts, node.inputs, strict=False)
    ]
    if isinstance(operation := node.operation, Gather) and all(x.buffer for x in node.inputs[1:]):
        indices = [x.buffer.array for x in node.inputs[1:] if x.buffer]
        return [pool[n] for n in compute(operation, [places[0], *indices], int64).flat]
    if isinstance(operation, Movement | Concat):
        return [pool[n] for n in compute(operation, places, int64).flat]
    if not isinstance(operation, Pointwise) or rule is None:
        return None
    columns = [np.broadcast_to(x, node.shape).flat for x in places]
    return [rule(*[pool[n] for n in row]) for row in zip(*columns, strict=True)]


def _quotients(node: Node, depth: int) -> list[Quotient] | None:
    """The elements of a float tensor before they are rounded, if nothing was rounded on the way there."""
    if node.dtype not in (float32, float64):
        values = values_of(node)
        return None if values is None else [(value, 1) for value in values]
    if not depth or not _is_small(node):
        return None
    if node.buffer is not None:
        numbers = node.buffer.array.ravel().tolist()
        return [x.as_integer_ratio() for x in numbers] if all(map(math.isfinite, numbers)) else None
    name, operands = node.operation.name, []
    for source in node.inputs:
        quotients = (_exact if name in _FLOAT_RULES else _within_digits)(source, depth - 1)
        if quotients is None:
            return None
        operands.append(quotients)
    results = _applied(node, operands, _FLOAT_RULES.get(name) or _ROUNDINGS.get(name))
    return None if results is None or None in results else results


def _within_digits(node: Node, depth: int) -> list[Quotient] | None:
    """`_quotients`, if so small that rounding takes none to or past a whole number."""
    limit = 1 << (24 if node.dtype == float32 else 53)
    quotients = _quotients(node, depth)
    checked = quotients or []
    if (sizes := sizes_in((*checked,))) and sizes[0].symbols.general:
        checked = [*resolved((*checked,), [LONGEST_IN_FLOATS] * len(sizes[0].symbols.examples))]
    return quotients if all(-limit < a < limit and b < limit for a, b in checked) else None


def _exact(node: Node, depth: int) -> list[Quotient] | None:
    """`_quotients`, if the node holds just those."""
    if (quotients := _within_digits(node, depth)) is None:
        return None
    reduced = [(a // b, 1) if same(a % b, 0) else (a, b) for a, b in quotients]
    return reduced if all(not sizes_in(b) and b.bit_count() == 1 for _, b in reduced) else None
