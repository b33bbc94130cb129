"""Lowering convolution and pooling. They run channels-last, and hand back a transposed view."""

import itertools
import math
from dataclasses import replace

from treadle._compiler import winograd
from treadle._compiler.operations import Contiguous, Machine, Slide
from treadle._compiler.products import contract
from treadle._graph.convolution import Conv
from treadle._graph.movement import (
    Concat,
    Update,
    crop,
    flip,
    full,
    move_axis,
    narrow,
    pad,
    reshape,
    transpose,
    whole,
)
from treadle._graph.node import Node, Shape
from treadle._graph.sizes import between, ceiling, greatest, length, same
from treadle._graph.windows import Unfold, Window

FEW_CHANNELS = 8
"""Fewer than this are not worth bringing together."""
MOST_PATCH_BYTES = 1 << 29
"""An accelerator gathers the patches, for as many images at a time as fit in this."""


def channels_last(x: Node) -> Node:
    return Contiguous()(move_axis(x, 1, -1))


def channels_first(x: Node) -> Node:
    return move_axis(x, -1, 1)


def _grouped(x: Node, axis: int, groups: int) -> Node:
    return reshape(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def _patches(x: Node, conv: Conv) -> Node:
    """A view of the padded image as `[batch, *places, groups, *window, channels]`."""
    window, rank = conv.window, conv.window.rank
    if x.shape[1] < FEW_CHANNELS:
        x = pad(x, window.padding)
    else:
        x = channels_first(Contiguous()(pad(move_axis(x, 1, -1), [*window.padding, (0, 0)])))
    patches = Unfold(window.unpadded)(_grouped(x, 1, conv.groups))
    return transpose(patches, [0, *range(3, 3 + rank), 1, *range(3 + rank, 3 + 2 * rank), 2])


def _tiles(conv: Conv, x: Node, machine: Machine) -> list[range]:
    """The parts of the batch whose patches are gathered together."""
    places = math.prod(conv.window.places("conv", x.shape))
    each = places * x.shape[1] * math.prod(conv.window.size) * x.dtype.itemsize
    if not machine.accelerator or x.shape[0] * each <= MOST_PATCH_BYTES:
        return [between(0, x.shape[0])]
    count = greatest(MOST_PATCH_BYTES // each, 1)
    edges = [*(number * count for number in range(ceiling(x.shape[0], count))), x.shape[0]]
    return [between(*pair) for pair in itertools.pairwise(edges)]


def convolve(conv: Conv, x: Node, weight: Node, machine: Machine) -> Node:
    window, rank, outputs = conv.window, conv.window.rank, weight.shape[0]
    if conv.groups == x.shape[1] == outputs > 1 and rank <= 2:
        taps = transpose(reshape(weight, (outputs, math.prod(window.size))), (1, 0))
        return slide(Slide("weighted", window), x, Contiguous()(taps))
    if tile := winograd.best_tile(conv, x, outputs, not weight.fed, machine):
        return channels_first(winograd.convolve(conv, tile, channels_last(x), weight, machine))
    if len(tiles := _tiles(conv, x, machine)) > 1:
        return Concat(0)(*[convolve(conv, narrow(x, 0, images), weight, machine) for images in tiles])
    filters = transpose(_grouped(weight, 0, conv.groups), [0, *range(3, 3 + rank), 2, 1])
    y = contract(_patches(x, conv), reshape(filters, (1,) * (1 + rank) + filters.shape), rank + 1, machine)
    return channels_first(reshape(y, (*y.shape[:-2], outputs)))


def slide(operation: Slide, x: Node, *weights: Node) -> Node:
    """Apply a Slide of up to two spatial axes to a channels-first image."""
    window = operation.window
    extra = (1,) * (2 - window.rank)
    padding = ((0, 0),) * len(extra) + window.padding
    planar = Window(extra + window.size, extra + window.stride, extra + window.dilation, padding)
    y = replace(operation, window=planar)(
        channels_last(reshape(x, x.shape[:2] + extra + x.shape[2:])), *weights
    )
    return reshape(channels_first(y), x.shape[:2] + y.shape[1 + len(extra) : 3])


def convolve_transposed(conv: Conv, spatial: Shape, y: Node, weight: Node, machine: Machine) -> Node:
    """Pixels that are a stride apart meet the same taps, so each such phase is a plain convolution."""
    window, rank = conv.window, conv.window.rank
    filters = move_axis(_grouped(weight, 0, conv.groups), 2, 1)
    filters = reshape(filters, (weight.shape[1] * conv.groups, *filters.shape[2:]))
    image = full((y.shape[0], *spatial, filters.shape[0]), 0, y.dtype)
    for phase in itertools.product(*map(range, window.stride)):
        pixels, taps, gaps, padding = [], [], [], []
        for axis, first in enumerate(phase):
            step, gap, shift = window.stride[axis], window.dilation[axis], first + window.padding[axis][0]
            period = step // math.gcd(step, gap)
            start = next((tap for tap in range(period) if (shift - tap * gap) % step == 0), window.size[axis])
            pixels.append(between(first, spatial[axis], step))
            taps.append(range(start, window.size[axis], period))
            gaps.append(period * gap // step)
            reach = (len(taps[-1]) - 1) * gaps[-1]
            before = reach - (shift - start * gap) // step
            padding.append((before, length(pixels[-1]) + reach - before - y.shape[2 + axis]))
        if all(pixels) and all(taps):
            part = Conv(Window(tuple(map(len, taps)), (1,) * rank, tuple(gaps), tuple(padding)), conv.groups)
            flipped = flip(crop(filters, (*whole(filters.shape[:2]), *taps)), range(2, 2 + rank))
            values = move_axis(convolve(part, y, flipped, machine), 1, -1)
            region = (between(0, y.shape[0]), *pixels, range(filters.shape[0]))
            image = values if same(values.shape, image.shape) else Update(region)(image, values)
    return channels_first(image)


def weight_gradient(conv: Conv, x: Node, y: Node, machine: Machine) -> Node:
    if tile := winograd.best_tile(conv, x, y.shape[1], False, machine):
        return winograd.weight_gradient(conv, tile, channels_last(x), channels_last(y), machine)
    if len(tiles := _tiles(conv, x, machine)) > 1:
        first, *rest = (weight_gradient(conv, narrow(x, 0, n), narrow(y, 0, n), machine) for n in tiles)
        return sum(rest, first)
    rank = conv.window.rank
    patches = _patches(x, conv)
    patches = transpose(patches, [*range(1 + rank, patches.ndim), *range(1 + rank)])
    cotangents = move_axis(_grouped(move_axis(y, 1, -1), 1 + rank, conv.groups), -2, 0)
    cotangents = reshape(cotangents, (conv.groups, *(1,) * (1 + rank), *cotangents.shape[1:]))
    sums = contract(patches, cotangents, 1 + rank, machine)  # [groups, *window, channels, outputs]
    sums = transpose(sums, [0, rank + 2, rank + 1, *range(1, rank + 1)])
    return reshape(sums, (y.shape[1], *sums.shape[2:]))
