"""Primitives on tensors, for arguments that are already checked. Each returns a new handle."""

from collections.abc import Sequence

from treadle._graph import dtypes
from treadle._graph.indexing import CheckIndex, Gather
from treadle._graph.movement import Broadcast, Iota, Region, Reshape, Slice, Transpose, along, whole
from treadle._graph.node import Operation, Shape
from treadle._graph.shapes import with_axis
from treadle._graph.sizes import counted, same, sliced
from treadle._tensor.conversion import cast, literal
from treadle._tensor.dispatch import apply
from treadle._tensor.evaluation import evaluate
from treadle._tensor.handles import alias
from treadle._tensor.tensor import Tensor


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    return alias(x) if same(x.shape, shape) else apply(Reshape(shape), x)


def flattened(x: Tensor) -> Tensor:
    return reshaped(x, (x.size,))


def transposed(x: Tensor, axes: Sequence[int]) -> Tensor:
    return alias(x) if list(axes) == sorted(axes) else apply(Transpose(tuple(axes)), x)


def moved(x: Tensor, sources: Sequence[int], destination: int) -> Tensor:
    """The axes `sources` side by side, the first of them at `destination`."""
    others = [axis for axis in range(x.ndim) if axis not in sources]
    return transposed(x, [*others[:destination], *sources, *others[destination:]])


def stretched(x: Tensor, shape: Shape) -> Tensor:
    return alias(x) if same(x.shape, shape) else apply(Broadcast(shape), x)


def cropped(x: Tensor, region: Region) -> Tensor:
    return alias(x) if same(region, whole(x.shape)) else apply(Slice(region), x)


def narrowed(x: Tensor, axis: int, start: int | None, stop: int | None, step: int = 1) -> Tensor:
    """`x[start:stop:step]` along one axis."""
    return cropped(x, along(x.shape, axis, sliced(counted(0, x.shape[axis]), slice(start, stop, step))))


def flipped(x: Tensor, axis: int) -> Tensor:
    return narrowed(x, axis, None, None, -1)


def filled(shape: Shape, value: float, dtype: dtypes.DType) -> Tensor:
    return stretched(literal("full", value, dtype), shape)


def iota(size: int) -> Tensor:
    return apply(Iota(size))


def positions(shape: Shape, axis: int) -> Tensor:
    """Each element's position along `axis`, shaped to broadcast against `shape`."""
    return reshaped(iota(shape[axis]), with_axis((1,) * len(shape), axis, shape[axis]))


def checked(index: Tensor, extent: int, wrap: bool = True) -> Tensor:
    return apply(CheckIndex(extent, wrap), index)


def indices_along(shape: Shape, index: Tensor, axis: int) -> list[Tensor]:
    """Indices for every axis of `shape`: `index` along `axis`, and each element's own position elsewhere."""
    return [index if other == axis else positions(shape, other) for other in range(len(shape))]


def gathered(x: Tensor, *indices: Tensor) -> Tensor:
    """`x[indices]`, for indices that are `checked` or in range by construction."""
    return apply(Gather(), x, *indices)


def run(operation: Operation, *operands: Tensor) -> Tensor:
    """`apply`, but what may refuse its values runs at once, so that a `try` around the call catches that."""
    result = apply(operation, *operands)
    if operation.can_fail and not result._node.traced:
        evaluate([result._node], result._device)
    return result


def widened(x: Tensor) -> Tensor:
    """Half types as float32. This alone may return its argument."""
    return cast(x, dtypes.accumulator(x.dtype))
