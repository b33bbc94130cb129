"""The operations that products, convolutions and pooling are lowered to. Channels come last in all."""

import math
from dataclasses import dataclass
from typing import Literal

from treadle._compiler.encodings import Encoding
from treadle._graph.absorbing import Absorbing
from treadle._graph.dtypes import int32
from treadle._graph.elementwise import Pointwise
from treadle._graph.node import Node, Operation, Signature
from treadle._graph.shapes import broadcast_shapes
from treadle._graph.sizes import ceiling
from treadle._graph.windows import Window


@dataclass(frozen=True)
class Machine:
    """What lowering needs to know about a device."""

    vector_bytes: int
    widest_tile: int
    """In vectors."""
    fast_algorithms: bool
    threads: int
    """It may shape how work is shared out, but never a result."""
    accelerator: bool = False
    """Whether products go to a BLAS, and sorts to kernels: there, NumPy is a long way off."""
    signed_bytes: bool = False
    """Whether a product of bytes wants both operands signed, or else an unsigned left one."""


@dataclass(frozen=True, slots=True)
class Contiguous(Operation):
    """The same value, stored row-major."""

    def infer(self, x: Node) -> Signature:
        return x.shape, x.dtype


@dataclass(frozen=True, slots=True)
class Limited(Pointwise):
    """`weights` themselves, of which each row is zero from its column in `limits` on."""

    exact = True

    def infer(self, weights: Node, limits: Node) -> Signature:
        return weights.shape, weights.dtype


@dataclass(frozen=True, slots=True)
class Pack(Operation):
    """`[*batch, *depth, columns]` as `[*batch, panels, depth, width]`, the order in which tiles read it."""

    depth_axes: int
    width: int
    lanes: int
    uses: int | None
    """How many rows multiply it. If few, it may be read where it lies; None always packs."""

    def infer(self, b: Node) -> Signature:
        batch = b.ndim - 1 - self.depth_axes
        panels = ceiling(b.shape[-1], self.width)
        return (*b.shape[:batch], panels, math.prod(b.shape[batch:-1]), self.width), b.dtype


@dataclass(frozen=True, slots=True)
class Contract(Operation):
    """`[*rows, *depth]` times a packed `[*batch, *depth, columns]`, where `batch` broadcasts with `rows`."""

    depth_axes: int
    columns: int
    absorbing: Absorbing | None = None
    encoding: Encoding | None = None
    """If given, the last axis of `a` is contiguous, and is whole groups of its terms."""

    @property
    def name(self) -> str:
        return f"contract_{type(self.encoding).__name__.lower()}" if self.encoding else "contract"

    def infer(self, a: Node, packed: Node) -> Signature:
        rows = broadcast_shapes("contract", [a.shape[: a.ndim - self.depth_axes], packed.shape[:-3]])
        return (*rows, self.columns), packed.dtype


@dataclass(frozen=True, slots=True)
class Merge(Operation):
    """`order` sorts each `run` of `keys` along the last axis. The result sorts runs twice as long."""

    run: int

    def infer(self, keys: Node, order: Node) -> Signature:
        return order.shape, order.dtype


@dataclass(frozen=True, slots=True)
class Slide(Operation):
    """Combine each window of `[batch, height, width, channels]`, channel by channel.

    "weighted" is depthwise convolution, with weights `[taps, channels]`.
    """

    kind: Literal["add", "maximum", "argmax", "weighted"]
    window: Window

    def infer(self, x: Node, *weights: Node) -> Signature:
        places = self.window.places("pool", x.shape[:3])
        return (x.shape[0], *places, x.shape[3]), int32 if self.kind == "argmax" else x.dtype


@dataclass(frozen=True, slots=True)
class Winograd(Operation):
    """A 3x3 convolution in tiles of `tile` x `tile` outputs.

    The weights come packed twice: transformed, as `[panels, (tile + 2)**2 * channels, width]`, and plain, as
    `[1, channels, panels, 9, width]`, for the tiles that must be computed directly.
    """

    tile: int
    window: Window
    columns: int

    def infer(self, x: Node, transformed: Node, plain: Node) -> Signature:
        return (x.shape[0], *self.window.places("conv", x.shape[:3]), self.columns), x.dtype


@dataclass(frozen=True, slots=True)
class TransformTiles(Operation):
    """An image as `[points, tiles, channels]`: a Winograd input if the window is 3x3, a cotangent if 1x1."""

    tile: int
    window: Window

    def infer(self, x: Node) -> Signature:
        tiles = math.prod(ceiling(places, self.tile) for places in self.window.places("conv", x.shape[:3]))
        return ((self.tile + 2) ** 2, x.shape[0] * tiles, x.shape[3]), x.dtype


@dataclass(frozen=True, slots=True)
class TransformTaps(Operation):
    """A weight gradient `[channels, 9, outputs]`, from Winograd's sums `[points, channels, outputs]`.

    Where those are of no use, it is computed directly from the image and the cotangent.
    """

    tile: int
    window: Window

    def infer(self, sums: Node, x: Node, cotangent: Node) -> Signature:
        return (sums.shape[1], 9, sums.shape[2]), sums.dtype
