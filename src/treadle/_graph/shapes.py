"""Shape rules that several operations share."""

import math
from collections.abc import Sequence

from treadle._errors import DTypeError, ShapeError
from treadle._graph.dtypes import DType, is_complex
from treadle._graph.node import Node, Shape
from treadle._graph.sizes import Size, greatest, same


def broadcast_shapes(name: str, shapes: Sequence[Shape]) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if not result or not shape or (len(shape) == len(result) and same(shape, result)):
            result = result or shape
            continue
        if len(shape) < len(result) and same(shape, result[-len(shape) :]):
            continue
        rank = max(len(shape), len(result))
        result = tuple(map(_broadcast, with_rank(result, rank), with_rank(shape, rank)))
        if -1 in [size for size in result if type(size) is int]:
            raise ShapeError(f"{name}: shapes {' and '.join(map(str, shapes))} do not broadcast")
    return result


def _broadcast(a: int, b: int) -> int:
    """It is -1 if there is none."""
    if type(b) is int and b == 1:
        return a
    if type(a) is int and a == 1:
        return b
    if a == b:  # of two expressions, the greater is also right where the other is 1
        return b if type(b) is Size and same(greatest(a, b), b) else a
    return b if a == 1 else a if b == 1 else -1


def nonempty_size(shape: Shape) -> int:
    """The number of elements, if each empty axis had one."""
    return math.prod([greatest(size, 1) if type(size) is Size else size or 1 for size in shape])


def with_rank(shape: Shape, rank: int) -> Shape:
    return (1,) * (rank - len(shape)) + shape


def with_axis(shape: Shape, axis: int, value: int) -> Shape:
    return (*shape[:axis], value, *shape[axis + 1 :])


def inverse(permutation: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(permutation)), key=permutation.__getitem__))


def real_dtype(name: str, dtype: DType) -> DType:
    if is_complex(dtype):
        raise DTypeError(f"{name}: {dtype} is not supported; use tr.real, tr.imag or tr.abs first")
    return dtype


def common_dtype(name: str, nodes: Sequence[Node]) -> DType:
    dtype = nodes[0].dtype
    for node in nodes:
        if node.dtype != dtype:
            raise DTypeError(f"{name}: dtypes {dtype} and {node.dtype} differ; cast one with astype")
    return dtype
