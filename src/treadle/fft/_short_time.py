"""The transforms of a signal's overlapping frames, with PyTorch's arguments."""

import math

from treadle._errors import ArgumentError, DTypeError, ShapeError
from treadle._graph.dtypes import DType, is_complex, real_of
from treadle._graph.fourier import Coverage, Norm
from treadle._graph.indexing import Scatter
from treadle._tensor import functions as tr
from treadle._tensor.conversion import asarray, promote
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import Operand, check_option, integer
from treadle._tensor.functions.primitives import (
    filled,
    gathered,
    iota,
    narrowed,
    positions,
    reshaped,
    run,
    widened,
)
from treadle._tensor.tensor import Tensor
from treadle.fft._transforms import from_real, resized, to_real, transform

__all__ = ["istft", "stft"]

_PAD_MODES = {"reflect": "reflect", "constant": "constant", "replicate": "edge", "circular": "wrap"}


def _framing(
    name: str, dtype: DType, n_fft: int, hop: int | None, width: int | None, window: Operand
) -> tuple[int, Tensor]:
    """The hop, and the window in the middle of `n_fft` points."""
    n_fft = integer(name, "n_fft", n_fft)
    hop = n_fft // 4 if hop is None else integer(name, "hop_length", hop)
    width = n_fft if width is None else integer(name, "win_length", width)
    if hop < 1 or not 0 < width <= n_fft:
        raise ArgumentError(
            f"{name}: needs hop_length >= 1 and 1 <= win_length <= n_fft, but has {hop}, {width} and {n_fft}"
        )
    weights = filled((width,), 1, real_of(dtype)) if window is None else asarray(window)
    if weights.shape != (width,):
        raise ShapeError(f"{name}: the window has shape {weights.shape}, but win_length is {width}")
    before = (n_fft - width) // 2
    return hop, tr.pad(widened(weights), (before, n_fft - width - before))


def _places(signals: int, frames: int, hop: int, n_fft: int) -> tuple[Tensor, Tensor]:
    """The signal and the sample that each point of each frame has."""
    shape = signals, frames, n_fft
    return positions(shape, 0), positions(shape, 1) * hop + iota(n_fft)


def _norm(normalized: bool) -> Norm:
    return "ortho" if normalized else "backward"


def stft(
    x: Operand,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Operand = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool = True,
) -> Tensor:
    """The transform of `n_fft` samples at every hop along the last axis, as `[..., bins, frames]`.

    The hop is `n_fft // 4` by default, and the window is ones. With `center`, frame `t` is centred on sample
    `t * hop_length`. A real signal gives only `rfft`'s bins, unless `onesided` is False. Without
    `return_complex`, the two parts lie along a last axis.
    """
    check_option("stft", "pad_mode", pad_mode, list(_PAD_MODES))
    x = widened(promote("stft", x, floating=True)[0])
    hop, weights = _framing("stft", x.dtype, n_fft, hop_length, win_length, window)
    margin = n_fft // 2 if center else 0
    if not x.ndim or x.shape[-1] + 2 * margin < n_fft:
        raise ShapeError(f"stft: a signal of shape {x.shape} is too short for a frame of {n_fft} samples")
    signals = reshaped(x, (math.prod(x.shape[:-1]), x.shape[-1]))
    signals = tr.pad(signals, {1: margin}, _PAD_MODES[pad_mode])
    count = (signals.shape[1] - n_fft) // hop + 1
    frames = gathered(signals, *_places(signals.shape[0], count, hop, n_fft)) * weights
    if onesided or (onesided is None and not is_complex(frames.dtype)):
        bins = from_real("stft", frames, None, -1, _norm(normalized))
    else:
        bins = transform("stft", frames, None, -1, _norm(normalized), inverse=False)
    bins = reshaped(bins, x.shape[:-1] + bins.shape[1:]).mT
    return bins if return_complex else tr.stack([bins.real, bins.imag], axis=-1)


def _overlapped(frames: Tensor, hop: int) -> Tensor:
    signals, count, n_fft = frames.shape
    silence = filled((signals, (count - 1) * hop + n_fft), 0, frames.dtype)
    return apply(Scatter("add"), silence, frames, *_places(signals, count, hop, n_fft))


def istft(
    x: Operand,
    /,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Operand = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` is nearest to `x`, cut or padded with zeros to `length`.

    It raises if the windows leave a sample out. The signal is real, unless `return_complex`.
    """
    x = asarray(x)
    if not is_complex(x.dtype):
        raise DTypeError(f"istft: the bins must be complex, not {x.dtype}; join two parts with tr.complex")
    hop, weights = _framing("istft", x.dtype, n_fft, hop_length, win_length, window)
    halved = x.ndim > 1 and x.shape[-2] != n_fft if onesided is None else onesided
    if x.ndim < 2 or x.shape[-2] != (n_fft // 2 + 1 if halved else n_fft) or not x.shape[-1]:
        raise ShapeError(
            f"istft: shape {x.shape} is not [..., bins, frames] for n_fft={n_fft} and {onesided=}"
        )
    if halved if return_complex else is_complex(weights.dtype):
        raise ArgumentError("istft: a complex signal or window needs all n_fft bins, and return_complex=True")
    if length is not None and integer("istft", "length", length) < 0:
        raise ArgumentError(f"istft: length must not be negative, but is {length}")
    bins = reshaped(x, (math.prod(x.shape[:-2]), *x.shape[-2:])).mT
    if return_complex:
        frames = transform("istft", bins, None, -1, _norm(normalized), inverse=True)
    else:
        frames = to_real("istft", bins, [n_fft], -1, _norm(normalized))
    power = tr.broadcast_to(tr.real(weights * weights.conj()), (1, *frames.shape[1:]))
    sums, coverage = _overlapped(frames * weights.conj(), hop), _overlapped(power, hop)
    margin = n_fft // 2 if center else 0
    length = sums.shape[1] - 2 * margin if length is None else length
    sums, coverage = (narrowed(y, 1, margin, margin + length) for y in (sums, coverage))
    signals = resized(sums / run(Coverage("istft"), coverage), {1: length})
    return reshaped(signals, (*x.shape[:-2], length))
