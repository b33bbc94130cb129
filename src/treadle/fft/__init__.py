"""Discrete Fourier transforms, spectrograms and windows."""

# ruff: noqa: F403, F405
from treadle._tensor.functions import calls as _calls
from treadle.fft._frequencies import *
from treadle.fft._short_time import *
from treadle.fft._transforms import *
from treadle.fft._windows import *

# fmt: off
__all__ = [
    "bartlett_window", "blackman_window", "fft", "fft2", "fftfreq", "fftn", "fftshift", "hamming_window",
    "hann_window", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft", "irfft2", "irfftn",
    "istft", "kaiser_window", "rfft", "rfft2", "rfftfreq", "rfftn", "stft",
]
# fmt: on

_calls.explain_functions(globals(), __all__)
