import numpy as np
import pytest

import treadle as tr
from tests.fft.cases import CASES
from tests.linalg import checks
from tests.linalg.cases import draw
from treadle import fft
from treadle.testing import assert_close


@pytest.mark.parametrize("name", CASES)
def test_two_derivatives_agree_with_differences(name):
    checks.check_second_order(*CASES[name], tr.complex128)


@pytest.mark.parametrize("name", CASES)
def test_a_batch_gives_what_each_example_does(name):
    checks.check_batching(*CASES[name], tr.float64)


@pytest.mark.parametrize("name", ["fftn", "rfft", "irfft", "stft"])
def test_one_trace_serves_odd_and_even_lengths(name):
    checks.check_changing_sizes(*CASES[name], tr.float64)


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
@pytest.mark.parametrize("n", [None, 3, 8])
def test_values_and_dtypes_are_as_in_numpy(name, n):
    [x] = draw([(5, 2)], tr.float32)
    assert_close(getattr(fft, name)(x, n, 0), getattr(np.fft, name)(x, n, 0))


@pytest.mark.parametrize("dtype", [tr.float16, tr.bfloat16, tr.int16, tr.bool])
def test_narrow_signals_give_complex64(dtype):
    assert_close(fft.rfft(tr.ones(4, dtype)), np.array([4, 0, 0], np.complex64))


@pytest.mark.parametrize("n", [1, 4, 5])
def test_frequencies_are_as_in_numpy(n):
    assert_close(fft.fftfreq(n, 0.1, dtype=tr.float64), np.fft.fftfreq(n, 0.1))
    assert_close(fft.rfftfreq(n, 0.1), np.fft.rfftfreq(n, 0.1).astype(np.float32))


def test_a_batch_may_be_empty_but_a_signal_may_not():
    assert fft.rfft(tr.zeros((0, 4))).numpy().shape == (0, 3)
    with pytest.raises(ValueError, match="fft: a transform needs a point"):
        fft.fft(tr.zeros((4, 0)))


def test_a_complex_signal_is_not_taken_for_real():
    with pytest.raises(TypeError, match="rfft: the signal must be real, not complex64"):
        fft.rfft([1j, 2])


def test_a_spectrogram_is_inverted_for_any_leading_axes():
    [signal], window = draw([(2, 3, 101)], tr.float32), fft.hann_window(16)
    bins = fft.stft(signal, 16, window=window)
    assert bins.shape == (2, 3, 9, 26)
    assert_close(fft.istft(bins, 16, window=window, length=101), signal)


def test_windows_that_leave_a_sample_out_are_refused():
    def inverse(bins):
        return fft.istft(bins, 8, 8, window=fft.hann_window(8))

    for function in (inverse, tr.jit(inverse)):
        with pytest.raises(ValueError, match="istft: every window is zero at sample 4"):
            function(tr.ones((5, 3), tr.complex64))
