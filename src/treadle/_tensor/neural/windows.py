"""The rules by which front ends pad a sliding window, and patches cut out by one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from treadle._errors import ShapeError
from treadle._graph import windows
from treadle._graph.composite import Composite
from treadle._graph.node import Node, Shape
from treadle._graph.sizes import Size, greatest, least
from treadle._graph.windows import Window
from treadle._tensor.dispatch import apply
from treadle._tensor.neural.common import rounded_once
from treadle._tensor.neural.tables import Table, arange, integer
from treadle._tensor.tensor import Tensor


def split_padding(total: int, extra_first: bool = False) -> tuple[int, int]:
    """Half before and half after. An odd one goes after, unless `extra_first`."""
    before = (total + extra_first) // 2
    return before, total - before


def tiles(size: Shape) -> Window:
    """The window whose places neither overlap nor leave gaps."""
    return Window(size, size, (1,) * len(size), ((0, 0),) * len(size))


def extend(window: Window, widths: Sequence[int]) -> Window:
    """With so much more padding at the end of each axis."""
    pairs = zip(window.padding, widths, strict=True)
    return replace(window, padding=tuple((before, after + more) for (before, after), more in pairs))


def shortfall(window: Window, spatial: Shape) -> list[int]:
    """The padding that the window lacks to take `ceil(padded size / stride)` places."""
    axes = zip(window.padded(spatial), window.span, window.stride, strict=True)
    return [greatest(span - 1 - (size - 1) % step, 0) for size, span, step in axes]


def overhang(window: Window, spatial: Shape) -> list[int]:
    """How far a last place, which covers what the whole ones leave over, would reach past the padding."""
    axes = zip(window.padded(spatial), window.span, window.stride, strict=True)
    return [(span - size) % step for size, span, step in axes]


def pad_same(window: Window, spatial: Shape, extra_first: bool = False) -> Window:
    """Padded to take `ceil(size / stride)` places."""
    totals = shortfall(window.unpadded, spatial)
    return replace(window, padding=tuple(split_padding(total, extra_first) for total in totals))


def round_up(window: Window, spatial: Shape) -> Window:
    """Padded for one more, overhanging place, wherever that would start before the input ends."""
    axes = zip(overhang(window, spatial), window.stride, window.padding, window.span, strict=True)
    # Padding that no place reaches does no harm, so a symbolic size takes the most that any size needs.
    return extend(
        window,
        [
            least(step - 1 if type(more) is Size else more, greatest(span - 1 - after, 0))
            for more, step, (_, after), span in axes
        ],
    )


def transposed_size(window: Window, places: Shape, extra: Shape) -> Shape:
    """The least size over which the window takes so many `places`, plus `extra`."""
    return tuple(
        (count - 1) * step + span - sum(widths) + more
        for count, step, span, widths, more in zip(
            places, window.stride, window.span, window.padding, extra, strict=True
        )
    )


def reads(window: Window, spatial: Shape) -> list[Table]:
    """For each axis, the position that is read at `[place, tap]`."""
    return [
        arange(count)[:, None] * integer(step) - integer(before) + arange(size) * integer(gap)
        for count, size, step, gap, (before, _) in zip(
            window.places("pool", spatial),
            window.size,
            window.stride,
            window.dilation,
            window.padding,
            strict=True,
        )
    ]


@dataclass(frozen=True, slots=True)
class _Patches(Composite):
    window: Window

    def expand(self, x: Node) -> Node:
        return windows.unfold(x, self.window)


@dataclass(frozen=True, slots=True)
class _SumOfPatches(Composite):
    window: Window
    shape: Shape

    def expand(self, patches: Node) -> Node:
        return windows.fold(patches, self.window, self.shape)


def to_columns(x: Tensor, window: Window) -> Tensor:
    """Every patch of an image, as a column of `[batch, channels * taps, places]`."""
    places = window.places("unfold", x.shape)
    patches = apply(_Patches(window), x).reshape(*x.shape[:2], math.prod(places), math.prod(window.size))
    return patches.mT.reshape(x.shape[0], x.shape[1] * patches.shape[-1], math.prod(places))


@rounded_once
def from_columns(name: str, columns: Tensor, window: Window, spatial: Shape) -> Tensor:
    """The adjoint of `to_columns`: an image in which overlapping patches add up."""
    places, taps = window.places(name, spatial), math.prod(window.size)
    if columns.ndim != 3 or columns.shape[1] % taps or columns.shape[2] != math.prod(places):
        raise ShapeError(
            f"{name}: shape {columns.shape} is not [batch, channels * {taps}, {math.prod(places)}], "
            f"as windows of {window.size} over an image of {spatial} need"
        )
    lead = columns.shape[0], columns.shape[1] // taps
    patches = columns.reshape(*lead, taps, columns.shape[2]).mT.reshape(*lead, *places, *window.size)
    return apply(_SumOfPatches(window, lead + spatial), patches)
