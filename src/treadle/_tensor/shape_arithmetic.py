"""Arithmetic on small tensors of sizes, as ONNX models do it, is followed symbolically."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from treadle._backends.reference import compute
from treadle._graph.dtypes import DType, bool_, float64, int32, int64
from treadle._graph.elementwise import Cast, Pointwise, cast
from treadle._graph.indexing import Gather
from treadle._graph.movement import Concat, Movement, Reshape
from treadle._graph.node import Node, Shape, Sizes, constant
from treadle._graph.reduction import Reduce
from treadle._graph.sizes import greatest, late, least, sizes_in

MOST = 64
_RULES: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "floor_divide": lambda a, b: a // b if b else 0,
    "remainder": lambda a, b: a % b if b else 0,
    "fmod": lambda a, b: 0 if not b else a % abs(b) if a >= 0 else -(-a % abs(b)),
    "negative": operator.neg,
    "abs": abs,
    "minimum": least,
    "maximum": greatest,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "where": lambda condition, a, b: a if condition else b,
    "cast": operator.pos,
}


def scaled(size: int, factor: float, dtype: DType = float64) -> int:
    """`floor(size * factor)`, where the product is rounded to `dtype`: in float32, 10 * 0.7 is 7."""
    exact = Fraction(factor)
    if 1 in exact.as_integer_ratio():
        return size * exact.numerator // exact.denominator
    if sizes_in(size):
        # Near enough to a simple fraction, the rounded product is whole just when the fraction's is.
        unit, simple = float(np.finfo(dtype).eps), exact.limit_denominator(1 << 10)
        near = -unit / 4 <= (exact - simple) / exact <= unit / 2
        if near and (dtype == float64 or size * simple.numerator < 0.5 / unit):
            return size * simple.numerator // simple.denominator
    return _rounded_product(size, factor, dtype)


@late
def _rounded_product(size: int, factor: float, dtype: DType) -> int:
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
    if node.operation == Cast(int32):
        values = values_of(node.inputs[0])
        return values if values and all(-(2**31) <= value < 2**31 for value in values) else None
    return node.operation.values if isinstance(node.operation, Sizes) else None


def folded(node: Node) -> Node:
    """The node's value as `Sizes`, or as a constant, if its inputs are such. Otherwise the node."""
    operation = node.operation
    if node.dtype not in (int64, int32, bool_) or sizes_in(operation) or sizes_in(node.shape):
        return node
    operands = [values for x in node.inputs if (values := values_of(x)) is not None]
    if len(operands) < len(node.inputs) or not 0 < node.size <= MOST:
        return node
    # NumPy would pin the sizes, so it moves their places in a pool instead.
    pool, starts = [*itertools.chain(*operands)], itertools.accumulate(map(len, operands), initial=0)
    places = [
        start + np.arange(x.size).reshape(x.shape) for start, x in zip(starts, node.inputs, strict=False)
    ]
    if isinstance(operation, Gather) and all(x.buffer for x in node.inputs[1:]):
        indices = [x.buffer.array for x in node.inputs[1:] if x.buffer]
        values = [pool[n] for n in compute(operation, [places[0], *indices], int64).flat]
    elif isinstance(operation, Movement | Concat):
        values = [pool[n] for n in compute(operation, places, int64).flat]
    elif isinstance(operation, Pointwise) and (rule := _RULES.get(operation.name)):
        columns = [np.broadcast_to(x, node.shape).flat for x in places]
        values = [rule(*[pool[n] for n in row]) for row in zip(*columns, strict=True)]
    elif isinstance(operation, Reduce) and node.size == 1 and operation.kind in ("add", "multiply"):
        values = [sum(pool) if operation.kind == "add" else math.prod(pool)]
    else:
        return node
    if any(type(value) is int and not -(2**63) <= value < 2**63 for value in values):
        return node  # a kernel wraps around
    return of_sizes(
        [bool(value) for value in values] if node.dtype == bool_ else values, node.shape, node.dtype
    )
