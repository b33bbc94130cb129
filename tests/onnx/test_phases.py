import numpy as np
import onnx
import pytest

import treadle as tr

MODEL = """<ir_version: 9, opset_import: ["": 18]>
g (float[1, n, 1] signal, float[1, m, 11, 2] given) => (float[1, m, 11] phase)
<int64 step = {{5}}, int64 length = {{20}}, int64 first = {{0}}, int64 second = {{1}},
 float zero = {{0}}, float pi = {{{pi}}}> {{
    spectrum = STFT(signal, step, "", length)
    x = Gather<axis = 3>({source}, first)
    y = Gather<axis = 3>({source}, second)
    slope = Div(y, x)
    angle = Atan(slope)
    above = Greater(y, zero)
    more = Add(angle, pi)
    less = Sub(angle, pi)
    turned = Where(above, more, less)
    left = Less(x, zero)
    phase = Where(left, turned, angle)
}}"""


def run(signal, source="spectrum", pi=np.pi):
    """The model's phases, and the spectrum by NumPy."""
    spectrum = np.fft.rfft(np.lib.stride_tricks.sliding_window_view(signal, 20)[None, ::5])
    feeds = {"signal": signal[None, :, None], "given": np.stack([spectrum.real, spectrum.imag], -1)}
    model = onnx.parser.parse_model(MODEL.format(source=source, pi=pi))
    return tr.Runner(model).run({name: np.float32(x) for name, x in feeds.items()})["phase"], spectrum


@pytest.fixture
def signal():
    """Noise below zero, and then silence."""
    return np.concatenate([np.random.default_rng(0).standard_normal(60) - 3, np.zeros(20)])


def test_the_phase_of_a_real_bin_is_pi_or_zero(signal):
    phase, spectrum = run(signal)
    np.testing.assert_allclose(phase, np.angle(spectrum + 0), atol=1e-4)
    assert (phase[0, 0, 0], phase[0, -1, 0]) == (np.float32(np.pi), 0)


def test_other_values_go_through_the_nodes_as_written(signal):
    phase, _ = run(signal, source="given")
    assert phase[0, 0, 0] == -np.float32(np.pi)
    assert np.isnan(phase[0, -1]).all()


def test_another_formula_is_left_alone(signal):
    assert run(signal, pi=3.0)[0][0, 0, 0] == -3


def test_nan_in_the_signal_stays_nan(signal):
    signal[0] = np.nan
    assert np.isnan(run(signal)[0][0, 0]).all()
