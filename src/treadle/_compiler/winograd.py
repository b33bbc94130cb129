"""When a 3x3 convolution is cheaper by Winograd's algorithm, and the weights that it then needs.

F(m, 3) gets a tile of m x m outputs from (m + 2)**2 products instead of 9 m**2. The price is transforming
the tiles, weights that are (m + 2)**2 / 9 times as large, and an error of a few parts in a million.
"""

import math

import numpy as np

from treadle._compiler.operations import (
    Contiguous,
    Contract,
    Machine,
    TransformTaps,
    TransformTiles,
    Winograd,
)
from treadle._compiler.products import contract, pack
from treadle._graph.convolution import Conv
from treadle._graph.dtypes import float32
from treadle._graph.movement import reshape, transpose
from treadle._graph.node import Node, Shape, constant
from treadle._graph.sizes import late
from treadle._graph.windows import Window

# The filter's polynomial at 0, 1, -1, 2, -2 and infinity, scaled to keep the other transforms in integers.
FILTER_TRANSFORMS = {
    2: np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
    4: np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
}

# Costs of one vector, in multiply-adds. Measured on Zen 4.
TILE_TRANSFORM = 5
WEIGHT_TRANSFORM = 20
WEIGHT_FROM_MEMORY = 14


def best_tile(conv: Conv, x: Node, outputs: int, prepared: bool, machine: Machine) -> int | None:
    """None where direct convolution costs least. Weights are `prepared` if they are transformed only once."""
    window, channels = conv.window, x.shape[1]
    plain = (window.size, window.stride, window.dilation, conv.groups) == ((3, 3), (1, 1), (1, 1), 1)
    lanes = machine.vector_bytes // 4
    if not (machine.fast_algorithms and plain and x.dtype == float32 and channels >= lanes // 2):
        return None
    tile = _cheapest(x.shape[0], window.places("conv", x.shape), channels, outputs, prepared, lanes)
    return int(tile) or None  # which pins the choice, as it changes the bits


@late
def _cheapest(images: int, places: Shape, channels: int, outputs: int, prepared: bool, lanes: int) -> int:
    input_vectors, output_vectors = math.ceil(channels / lanes), math.ceil(outputs / lanes)

    def cost(tile: int) -> float:
        tiles = images * math.prod(math.ceil(size / (tile or 1)) for size in places)
        products = max(tiles, WEIGHT_FROM_MEMORY) * channels * output_vectors
        if not tile:
            return 9 * products
        transforms = tiles * (input_vectors + output_vectors) * TILE_TRANSFORM
        transforms += (not prepared) * channels * output_vectors * WEIGHT_TRANSFORM
        return (tile + 2) ** 2 * (products + transforms)

    return min([0, *FILTER_TRANSFORMS], key=cost)


def convolve(conv: Conv, tile: int, image: Node, weight: Node, machine: Machine) -> Node:
    """The image and the result are channels-last."""
    outputs, channels = weight.shape[:2]
    transform = np.kron(FILTER_TRANSFORMS[tile], FILTER_TRANSFORMS[tile])
    taps = reshape(transpose(weight, (1, 2, 3, 0)), (1, channels, 3, 3, outputs))
    plain = pack(taps, 2, len(transform) if taps.fed else None, machine)
    transformed = Contract(2, outputs)(constant(transform.reshape(-1, 1, 3, 3), float32), plain)
    return Winograd(tile, conv.window, outputs)(image, pack(transformed, 2, None, machine), plain)


def weight_gradient(conv: Conv, tile: int, image: Node, cotangent: Node, machine: Machine) -> Node:
    """The adjoint of `convolve` in its weight: the same products, summed over the tiles instead."""
    pixel = Window((1, 1), (1, 1), (1, 1), ((0, 0), (0, 0)))
    inputs, cotangents = TransformTiles(tile, conv.window)(image), TransformTiles(tile, pixel)(cotangent)
    points, tiles, outputs = cotangents.shape
    sums = contract(
        transpose(inputs, (0, 2, 1)), reshape(cotangents, (points, 1, tiles, outputs)), 1, machine
    )
    taps = TransformTaps(tile, conv.window)(Contiguous()(sums), image, cotangent)
    return transpose(reshape(taps, (image.shape[3], 3, 3, outputs)), (3, 0, 1, 2))
