"""Spectra, windows and mel filters."""

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, AxisError, ShapeError
from treadle._graph.sizes import greatest
from treadle._tensor.conversion import cast
from treadle._tensor.functions.primitives import widened
from treadle._tensor.neural.common import weigh
from treadle.onnx._operators import fourier
from treadle.onnx._operators.common import axis_of, dtype_of, integer, scalar
from treadle.onnx._operators.registry import Site, operator


@operator("DFT", since=17)
def dft(
    x: Tensor,
    dft_length: Tensor | None = None,
    axis: Tensor | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
    site: Site,
) -> Tensor:
    _check_signal(x, real=bool(onesided and not inverse))
    if axis is None:
        axis = 1 if site.opset < 20 else -2
    axis = axis_of(integer(axis, "axis"), x.ndim)
    if axis == x.ndim - 1:
        raise AxisError("axis may not be the last, which holds the real and imaginary parts")
    natural = 2 * (x.shape[axis] - 1) if onesided and inverse else x.shape[axis]
    length = integer(natural if dft_length is None else dft_length, "dft_length", least=1)
    signal = fourier.resized(tr.moveaxis(widened(x), axis, -2), length)
    if not inverse:
        y = fourier.transform(signal, -1, length // 2 + 1 if onesided else length)
    elif onesided:
        # A bin of the lower half stands for its mirror image too, and the upper half is not read.
        shares = 1 + np.sign(length - 2 * np.arange(length)[:, None])
        shares[0] = 1
        y = fourier.transform(weigh(signal, tr.asarray(shares, dtype=signal.dtype)), 1)[..., :1] / length
    else:
        y = fourier.transform(signal, 1) / length
    return cast(tr.moveaxis(y, -2, axis), x.dtype)


@operator("STFT", since=17)
def stft(
    x: Tensor,
    frame_step: Tensor,
    window: Tensor | None = None,
    frame_length: Tensor | None = None,
    *,
    onesided: int = 1,
) -> Tensor:
    if x.ndim == 2:  # PyTorch exports a real signal without its last axis
        x = x[..., None]
    _check_signal(x, real=bool(onesided))
    step, samples = integer(frame_step, "frame_step", least=1), x.shape[-2]
    natural = samples if window is None else window.size
    length = integer(natural if frame_length is None else frame_length, "frame_length", least=1)
    if length > samples:
        raise ShapeError(f"a frame of {length} samples does not fit in a signal of shape {x.shape}")
    frames = tr.take(
        widened(x), tr.arange(0, samples - length + 1, step)[:, None] + tr.arange(length), axis=-2
    )
    if window is not None:
        if window.shape != (length,):
            raise ShapeError(f"window must have shape {(length,)} to match the frames, not {window.shape}")
        frames = frames * window[:, None]
    return cast(fourier.transform(frames, -1, length // 2 + 1 if onesided else length), x.dtype)


def _check_signal(x: Tensor, real: bool) -> None:
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ShapeError(
            f"a signal's last axis must be 1 if real or 2 if complex, but the shape is {x.shape}"
        )
    if real and x.shape[-1] == 2:
        raise ArgumentError("the spectrum of a complex signal has two sides; set onesided to 0")


def _cosine_window(size: Tensor, weights: list[float], periodic: int, output_datatype: int) -> Tensor:
    length = integer(size, "size", least=0)
    angles = (
        tr.arange(length, dtype=tr.float64) * (2 * np.pi) / greatest(length if periodic else length - 1, 1)
    )
    terms = [weight * tr.cos(harmonic * angles) for harmonic, weight in enumerate(weights)]
    return cast(sum(terms[1:], terms[0]), dtype_of(output_datatype))


@operator("HannWindow", since=17)
def hann_window(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_window(size, [0.5, -0.5], periodic, output_datatype)


@operator("BlackmanWindow", since=17)
def blackman_window(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_window(size, [0.42, -0.5, 0.08], periodic, output_datatype)


@operator("HammingWindow", since=17)
def hamming_window_17(size: Tensor, *, periodic: int = 1, output_datatype: int = 1) -> Tensor:
    return _cosine_window(size, [25 / 46, -21 / 46], periodic, output_datatype)


@operator("HammingWindow", since=29)
def hamming_window(
    size: Tensor, *, alpha: float = 0.54, beta: float = 0.46, periodic: int = 1, output_datatype: int = 1
) -> Tensor:
    return _cosine_window(size, [alpha, -beta], periodic, output_datatype)


@operator("MelWeightMatrix", since=17)
def mel_weight_matrix(
    num_mel_bins: Tensor,
    dft_length: Tensor,
    sample_rate: Tensor,
    lower_edge_hertz: Tensor,
    upper_edge_hertz: Tensor,
    *,
    output_datatype: int = 1,
) -> Tensor:
    """Triangles whose corners are evenly spaced in mels, and then rounded down to whole bins."""
    bands, length = integer(num_mel_bins, "num_mel_bins", least=0), integer(dft_length, "dft_length", least=1)
    rate = integer(sample_rate, "sample_rate", least=1)
    low, high = (
        tr.log1p(cast(scalar(edge, name), tr.float64) / 700)
        for edge, name in ((lower_edge_hertz, "lower_edge_hertz"), (upper_edge_hertz, "upper_edge_hertz"))
    )
    hertz = 700 * tr.expm1(low + tr.arange(bands + 2) * ((high - low) / (bands + 2)))
    corners = tr.floor((length + 1) * hertz / rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = tr.arange(length // 2 + 1)[:, None]
    slope = tr.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return cast(tr.where(bins == peak, 1, tr.maximum(slope, 0)), dtype_of(output_datatype))
