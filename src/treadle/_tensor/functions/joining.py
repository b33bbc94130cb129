"""Tensors put together from parts, and taken apart."""

import itertools
from collections.abc import Iterable
from typing import Any

from treadle._errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from treadle._graph import dtypes
from treadle._graph.indexing import Scatter
from treadle._graph.movement import Concat, Reshape, Slice, along
from treadle._graph.reduction import Scan
from treadle._graph.shapes import with_axis, with_rank
from treadle._graph.sizes import counted, greatest, same, sliced
from treadle._tensor import views
from treadle._tensor.conversion import asarray, cast, promote
from treadle._tensor.dispatch import apply
from treadle._tensor.entries import Entry
from treadle._tensor.functions.arguments import (
    Axes,
    Operand,
    Sizes,
    as_axis,
    as_lines,
    as_shape,
    integers,
    is_several,
)
from treadle._tensor.functions.indexing import take
from treadle._tensor.functions.primitives import checked, filled, flattened, narrowed, reshaped, stretched
from treadle._tensor.handles import alias
from treadle._tensor.tensor import Tensor
from treadle._tensor.tracing import read_sizes

__all__ = ["concat", "concatenate", "hstack", "repeat", "roll", "split", "stack", "tile", "unstack", "vstack"]


def _parts(name: str, arrays: Iterable[Operand]) -> list[Tensor]:
    if not isinstance(arrays, Iterable):
        raise ArgumentTypeError(f"{name}: needs a list of tensors, not {type(arrays).__name__}")
    parts = promote(name, *arrays)
    if not parts:
        raise ArgumentError(f"{name}: needs at least one tensor")
    return parts


def joined(parts: list[Tensor], axis: int) -> Tensor:
    return alias(parts[0]) if len(parts) == 1 else apply(Concat(axis), *parts)


def concat(arrays: Iterable[Operand], /, axis: int | None = 0) -> Tensor:
    """Join tensors along an axis that they have. With None, they are flattened first."""
    parts = _parts("concat", arrays)
    if axis is None:
        return joined([flattened(part) for part in parts], 0)
    return joined(parts, as_axis("concat", axis, parts[0].ndim))


concatenate = concat


def stack(arrays: Iterable[Operand], /, axis: int = 0) -> Tensor:
    """Join tensors of one shape along a new axis."""
    parts = _parts("stack", arrays)
    shape = parts[0].shape
    for part in parts:
        if part.shape != shape:
            raise ShapeError(f"stack: shapes {shape} and {part.shape} differ")
    axis = as_axis("stack", axis, len(shape) + 1)
    return joined([reshaped(part, (*shape[:axis], 1, *shape[axis:])) for part in parts], axis)


def vstack(arrays: Iterable[Operand], /) -> Tensor:
    """Join along the first axis. Vectors count as rows."""
    return joined([reshaped(part, with_rank(part.shape, 2)) for part in _parts("vstack", arrays)], 0)


def hstack(arrays: Iterable[Operand], /) -> Tensor:
    """Join along the second axis, or vectors end to end."""
    parts = [reshaped(part, with_rank(part.shape, 1)) for part in _parts("hstack", arrays)]
    return joined(parts, min(parts[0].ndim - 1, 1))


class _Partition(Entry):
    """It holds no values, so it stays for a later `backward` from another of the parts."""

    __slots__ = ()

    def free(self) -> None:
        pass


def _cut(x: Tensor, axis: int, cuts: Iterable[int]) -> list[Tensor]:
    """Slices whose gradients are joined. One by one, each would be padded to the whole size and added."""
    edges = itertools.pairwise((0, *cuts, x.shape[axis]))
    spans = [sliced(counted(0, x.shape[axis]), slice(*pair)) for pair in edges]
    parts = [views.view(x, Slice(along(x.shape, axis, span))) for span in spans]
    shapes, dtype = [part.shape for part in parts], x.dtype
    if not parts[0].requires_grad or sum(shape[axis] for shape in shapes) > x.shape[axis]:  # or they overlap
        return parts

    def pull(found: dict[int, Tensor]) -> list[Tensor]:
        return [joined([found[i] if i in found else filled(s, 0, dtype) for i, s in enumerate(shapes)], axis)]

    partition = _Partition([x._local()._source()], pull)
    for number, part in enumerate(parts):
        part._entry = Entry([partition], lambda g, number=number: [{number: g}])  # type: ignore[misc]
    return parts


def unstack(x: Operand, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis, without that axis."""
    x = asarray(x)
    axis = as_axis("unstack", axis, x.ndim)
    shape = x.shape[:axis] + x.shape[axis + 1 :]
    parts = _cut(x, axis, range(1, x.shape[axis])) if x.shape[axis] else []
    slices = (views.view(part, Reshape(shape)) for part in parts)
    return tuple(slices if shape else map(views.element, slices))


def split(x: Operand, /, indices_or_sections: Sizes, axis: int = 0) -> list[Tensor]:
    """Cut along an axis: into a number of equal parts, or before each of a list of positions."""
    x = asarray(x)
    axis = as_axis("split", axis, x.ndim)
    size, cuts = x.shape[axis], integers("split", "indices_or_sections", indices_or_sections)
    if not is_several(indices_or_sections):
        [count] = cuts
        if count < 1 or size % count:
            raise ShapeError(
                f"split: an axis of {size} has no {count} equal parts; list the positions to cut at"
            )
        cuts = tuple(size // count * part for part in range(1, count))
    return _cut(x, axis, cuts)


def roll(x: Operand, /, shift: Sizes, axis: Axes = None) -> Tensor:
    """Shift along axes; what leaves at one end enters at the other. With None, as if flattened."""
    x = asarray(x)
    if axis is None:
        return reshaped(roll(flattened(x), shift, 0), x.shape)
    listed: Any = axis if is_several(axis) else [axis]
    shifts, axes = integers("roll", "shift", shift), [as_axis("roll", place, x.ndim) for place in listed]
    if len(shifts) != len(axes) and 1 not in (len(shifts), len(axes)):
        raise ArgumentError(f"roll: shift {shift} and axis {axis} differ in length")
    result = alias(x)
    for distance, place in (itertools.product if len(shifts) != len(axes) else zip)(shifts, axes):
        if not same(cut := -distance % greatest(x.shape[place], 1), 0):
            result = joined([narrowed(result, place, cut, None), narrowed(result, place, 0, cut)], place)
    return result


def tile(x: Operand, repetitions: Sizes, /) -> Tensor:
    """Copies of the whole of `x`, that many along each of the last axes."""
    x, counts = asarray(x), as_shape("tile", repetitions)
    pairs = list(zip(with_rank(counts, x.ndim), with_rank(x.shape, len(counts)), strict=True))
    spaced = reshaped(x, tuple(n for _, size in pairs for n in (1, size)))
    copies = stretched(spaced, as_shape("tile", [n for pair in pairs for n in pair]))
    return reshaped(copies, tuple(count * size for count, size in pairs))


def repeat(x: Operand, repeats: Operand, /, axis: int | None = None) -> Tensor:
    """Repeat each slice along an axis: all equally often, or each by its own count. None flattens."""
    x, axis = as_lines("repeat", x, axis)
    size, counts = x.shape[axis], asarray(repeats)
    if counts.shape not in ((), (1,), (size,)):
        raise ShapeError(
            f"repeat: repeats has shape {counts.shape}; give one count, or one for each of {size}"
        )
    if counts.dtype not in dtypes.INTEGERS and counts.size:
        raise DTypeError(f"repeat: repeats must be integers, not {counts.dtype}")
    if counts.size != 1:
        return take(x, _owners(cast(counts, dtypes.int64)), axis)
    count = _not_negative(*read_sizes(counts))
    before, after = x.shape[: axis + 1], x.shape[axis + 1 :]
    copies = stretched(reshaped(x, (*before, 1, *after)), as_shape("repeat", (*before, count, *after)))
    return reshaped(copies, with_axis(x.shape, axis, size * count))


def _not_negative(count: int) -> int:
    if count < 0:
        raise ArgumentError("repeat: repeats must not be negative")
    return count


def _owners(counts: Tensor) -> Tensor:
    """Each `i`, `counts[i]` times: the number of runs that have ended by each position."""
    total = _not_negative(*read_sizes(counts.sum() | -cast((counts < 0).any(), dtypes.int64)))  # one read
    ends = checked(apply(Scan("add", 0), counts), total + 1)
    marks = apply(
        Scatter("add"), filled((total + 1,), 0, ends.dtype), filled(ends.shape, 1, ends.dtype), ends
    )
    return apply(Scan("add", 0), marks[:total])
