"""The transforms. Each is first cut or padded with zeros to the length that is asked for."""

from collections.abc import Sequence

from treadle._errors import ArgumentError, DTypeError, ShapeError
from treadle._graph import dtypes
from treadle._graph.fourier import OPPOSITE, Fourier, FromReal, Norm, ToReal
from treadle._graph.movement import Update, whole
from treadle._graph.shapes import with_axis
from treadle._graph.sizes import same
from treadle._tensor.conversion import asarray, cast, promote
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import Axes, Operand, as_axes, check_option, integer, is_several
from treadle._tensor.functions.primitives import filled, moved, narrowed, widened
from treadle._tensor.handles import alias
from treadle._tensor.tensor import Tensor

# fmt: off
__all__ = [
    "fft", "fft2", "fftn", "hfft", "ifft", "ifft2", "ifftn", "ihfft", "irfft", "irfft2", "irfftn", "rfft",
    "rfft2", "rfftn",
]
# fmt: on

Lengths = Sequence[int | None] | None


def _norm(name: str, norm: Norm | None) -> Norm:
    check_option(name, "norm", "backward" if norm is None else norm, list(OPPOSITE))
    return norm or "backward"


def _lengths(
    name: str, x: Tensor, sizes: Lengths, axes: Axes, last_is_halved: bool = False
) -> dict[int, int]:
    """The signal's length along each axis that is transformed."""
    if sizes is not None and not is_several(sizes):
        raise ArgumentError(f"{name}: s must have a length for each axis, but is {sizes!r}")
    numbers = as_axes(name, range(-len(sizes), 0) if axes is None and sizes is not None else axes, x.ndim)
    if sizes is not None and len(sizes) != len(numbers):
        raise ArgumentError(f"{name}: s has {len(sizes)} lengths, but there are {len(numbers)} axes")
    lengths = {}
    for axis, size in zip(numbers, [None] * len(numbers) if sizes is None else sizes, strict=True):
        if size is None:
            size = 2 * (x.shape[axis] - 1) if last_is_halved and axis == numbers[-1] else x.shape[axis]
        elif (size := integer(name, "a length", size)) == -1:
            size = x.shape[axis]
        if size < 1:
            raise ShapeError(
                f"{name}: a transform needs a point, but that along axis {axis} of {x.shape} has {size}"
            )
        lengths[axis] = size
    return lengths


def resized(x: Tensor, lengths: dict[int, int]) -> Tensor:
    """Cut short, or followed by zeros."""
    shape = x.shape
    for axis, length in lengths.items():
        if not same(length, shape[axis]):
            x, shape = narrowed(x, axis, 0, length), with_axis(shape, axis, length)
    return x if same(shape, x.shape) else apply(Update(whole(x.shape)), filled(shape, 0, x.dtype), x)


def _along(name: str, x: Tensor, lengths: dict[int, int], norm: Norm, inverse: bool) -> Tensor:
    x = cast(resized(x, lengths), dtypes.promote(x.dtype, dtypes.complex64))
    axes = tuple([axis - x.ndim for axis in lengths])
    return apply(Fourier(name, norm, axes, inverse), x) if axes else alias(x)


def _last(name: str, lengths: dict[int, int]) -> tuple[int, int]:
    if not lengths:
        raise ShapeError(f"{name}: needs at least one axis")
    return lengths.popitem()


def transform(name: str, x: Operand, s: Lengths, axes: Axes, norm: Norm | None, inverse: bool) -> Tensor:
    x = asarray(x)
    return _along(name, x, _lengths(name, x, s, axes), _norm(name, norm), inverse)


def from_real(name: str, x: Operand, s: Lengths, axes: Axes, norm: Norm | None) -> Tensor:
    [x], norm = promote(name, x, floating=True), _norm(name, norm)
    if dtypes.is_complex(x.dtype):
        raise DTypeError(
            f"{name}: the signal must be real, not {x.dtype}; use fft, or choose a part with tr.real"
        )
    lengths = _lengths(name, x, s, axes)
    axis, length = _last(name, lengths)
    bins = apply(FromReal(name, norm), moved(resized(widened(x), {axis: length}), [axis], x.ndim - 1))
    return _along(name, moved(bins, [x.ndim - 1], axis), lengths, norm, inverse=False)


def to_real(name: str, x: Operand, s: Lengths, axes: Axes, norm: Norm | None) -> Tensor:
    x, norm = asarray(x), _norm(name, norm)
    lengths = _lengths(name, x, s, axes, last_is_halved=True)
    axis, length = _last(name, lengths)
    bins = _along(name, resized(x, {axis: length // 2 + 1}), lengths, norm, inverse=True)
    signal = apply(ToReal(name, norm), moved(bins, [axis], x.ndim - 1), filled((length,), 0, dtypes.bool_))
    return moved(signal, [x.ndim - 1], axis)


def _one(name: str, n: int | None) -> Lengths:
    if n is not None and integer(name, "n", n) < 1:
        raise ShapeError(f"{name}: a transform needs a point, but n is {n}")
    return [n]


def fft(x: Operand, /, n: int | None = None, axis: int = -1, norm: Norm | None = "backward") -> Tensor:
    """The transform of `n` points along an axis.

    `norm` says which direction is divided by `n`: "backward", "forward", or "ortho" for both by its root.
    """
    return transform("fft", x, _one("fft", n), [axis], norm, inverse=False)


def ifft(x: Operand, /, n: int | None = None, axis: int = -1, norm: Norm | None = "backward") -> Tensor:
    """The inverse of `fft`."""
    return transform("ifft", x, _one("ifft", n), [axis], norm, inverse=True)


def rfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: Norm | None = "backward") -> Tensor:
    """The first `n // 2 + 1` bins of a real signal's `fft`. The rest would be their conjugates."""
    return from_real("rfft", x, _one("rfft", n), [axis], norm)


def irfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: Norm | None = "backward") -> Tensor:
    """The inverse of `rfft`. Without `n`, the signal's length is taken to be even."""
    return to_real("irfft", x, _one("irfft", n), [axis], norm)


def hfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: Norm | None = "backward") -> Tensor:
    """The real transform of a Hermitian signal of `n` points, given its first half."""
    return to_real("hfft", asarray(x).conj(), _one("hfft", n), [axis], OPPOSITE[_norm("hfft", norm)])


def ihfft(x: Operand, /, n: int | None = None, axis: int = -1, norm: Norm | None = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return from_real("ihfft", x, _one("ihfft", n), [axis], OPPOSITE[_norm("ihfft", norm)]).conj()


def fftn(x: Operand, /, s: Lengths = None, axes: Axes = None, norm: Norm | None = "backward") -> Tensor:
    """`fft` along several axes, with the lengths `s`. By default those are all, or the last `len(s)`."""
    return transform("fftn", x, s, axes, norm, inverse=False)


def ifftn(x: Operand, /, s: Lengths = None, axes: Axes = None, norm: Norm | None = "backward") -> Tensor:
    """The inverse of `fftn`."""
    return transform("ifftn", x, s, axes, norm, inverse=True)


def rfftn(x: Operand, /, s: Lengths = None, axes: Axes = None, norm: Norm | None = "backward") -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return from_real("rfftn", x, s, axes, norm)


def irfftn(x: Operand, /, s: Lengths = None, axes: Axes = None, norm: Norm | None = "backward") -> Tensor:
    """The inverse of `rfftn`."""
    return to_real("irfftn", x, s, axes, norm)


def fft2(x: Operand, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm | None = "backward") -> Tensor:
    """`fftn`, by default along the last two axes."""
    return transform("fft2", x, s, axes, norm, inverse=False)


def ifft2(x: Operand, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm | None = "backward") -> Tensor:
    """The inverse of `fft2`."""
    return transform("ifft2", x, s, axes, norm, inverse=True)


def rfft2(x: Operand, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm | None = "backward") -> Tensor:
    """`rfftn`, by default along the last two axes."""
    return from_real("rfft2", x, s, axes, norm)


def irfft2(x: Operand, /, s: Lengths = None, axes: Axes = (-2, -1), norm: Norm | None = "backward") -> Tensor:
    """The inverse of `rfft2`."""
    return to_real("irfft2", x, s, axes, norm)
