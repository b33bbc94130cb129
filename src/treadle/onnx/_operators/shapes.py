"""Reading shapes, and rearranging elements without adding or dropping any."""

import math

import treadle as tr
from treadle import Tensor
from treadle._errors import AxisError, ShapeError
from treadle._graph.shapes import broadcast_shapes
from treadle._tensor.devices import choose_device
from treadle._tensor.neural import blocks
from treadle._tensor.shape_arithmetic import of_sizes
from treadle.onnx._operators.common import Integers, axes_of, check_choice, check_rank, integer, integers
from treadle.onnx._operators.registry import operator
from treadle.onnx._values import AnyTensor


@operator("Shape")
def shape_of(x: AnyTensor, *, start: int = 0, end: int | None = None) -> Tensor:
    sizes = x.shape[start:end]
    return Tensor(of_sizes(sizes, (len(sizes),)), choose_device(None))


@operator("Size")
def size_of(x: AnyTensor) -> Tensor:
    return tr.asarray(x.size, dtype=tr.int64)


@operator("Reshape", since=5)
def reshape(x: Tensor, shape: Tensor, *, allowzero: int = 0) -> Tensor:
    sizes = integers(shape, "shape")
    if 0 in sizes and not allowzero:
        if 0 in sizes[x.ndim :]:
            raise ShapeError(f"a 0 in shape {sizes} copies an axis that the input {x.shape} does not have")
        sizes = [size or x.shape[axis] for axis, size in enumerate(sizes)]
    return tr.reshape(x, tuple(sizes))


@operator("Flatten")
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if abs(axis) > x.ndim:
        raise AxisError(f"axis {axis} is out of range for rank {x.ndim}")
    return tr.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Integers | None = None) -> Tensor:
    chosen = axes_of(axes, x.ndim) or [axis for axis, size in enumerate(x.shape) if size == 1]
    return tr.squeeze(x, axis=tuple(chosen))


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Integers) -> Tensor:
    added, shape = integers(axes, "axes"), list(x.shape)
    for axis in sorted(axes_of(added, x.ndim + len(added))):
        shape.insert(axis, 1)
    return tr.reshape(x, tuple(shape))


@operator("Transpose")
def transpose(x: Tensor, *, perm: tuple[int, ...] | None = None) -> Tensor:
    return tr.permute_dims(x, tuple(reversed(range(x.ndim))) if perm is None else perm)


@operator("Expand", since=8)
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return tr.broadcast_to(x, broadcast_shapes("Expand", [x.shape, tuple(integers(shape, "shape"))]))


@operator("Tile", since=6)
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    counts = integers(repeats, "repeats")
    if len(counts) != x.ndim:
        raise ShapeError(f"repeats {counts} needs one count for each axis of shape {x.shape}")
    return tr.tile(x, tuple(counts))


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return blocks.depth_to_space("input", x, *_blocks_of(x, blocksize, mode))


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    return blocks.space_to_depth("input", x, *_blocks_of(x, blocksize, mode))


def _blocks_of(x: Tensor, blocksize: int, mode: str) -> tuple[int, bool]:
    """The side of a block, and whether its pixels are interleaved."""
    check_choice("mode", mode, ("DCR", "CRD"))
    check_rank(x, "input", 4)
    return integer(blocksize, "blocksize", least=1), mode == "DCR"
