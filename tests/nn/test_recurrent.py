import numpy as np
import pytest
from numpy.testing import assert_allclose

import treadle as tr
from treadle import nn

X = np.random.default_rng(0).standard_normal((4, 2, 3)).astype(np.float32)


@pytest.mark.parametrize(
    ("stack", "cell"), [(nn.RNN, nn.RNNCell), (nn.GRU, nn.GRUCell), (nn.LSTM, nn.LSTMCell)]
)
def test_a_layer_is_its_cell_over_time(stack, cell):
    layer, step, state = stack(3, 5), cell(3, 5), None
    step.load_state_dict({key.removesuffix("_l0"): value for key, value in layer.state_dict().items()})
    for x, y in zip(X, layer(X)[0], strict=True):
        state = step(x, state)
        assert_allclose(state[0] if cell is nn.LSTMCell else state, y, atol=1e-6)


def test_a_padded_sequence_gives_what_it_gives_alone():
    layer = nn.GRU(3, 5, bidirectional=True)
    (y, state), (alone, alone_state) = layer(X, lengths=[4, 2]), layer(X[:2, 1])
    assert_allclose(y[:, 1], np.pad(alone.numpy(), [(0, 2), (0, 0)]), atol=1e-6)
    assert_allclose(state[:, 1], alone_state, atol=1e-6)


def test_dropout_acts_between_layers_and_only_in_training():
    layer = nn.RNN(3, 5, 2, dropout=0.5)
    (first, first_state), (second, second_state) = layer(X), layer(X)
    assert np.array_equal(first_state[0], second_state[0])
    assert not np.array_equal(first, second)
    assert np.array_equal(layer.eval()(X)[0], layer(X)[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.GRU(4, 5)(X), "the last of size 4"),
        (lambda: nn.GRU(3, 5)(X.astype(float)), "astype"),
        (lambda: nn.GRU(3, 5)(X, tr.zeros((2, 5))), r"state of shape \(1, 2, 5\)"),
        (lambda: nn.LSTM(3, 5)(X, tr.zeros((1, 2, 5))), r"pair \(h, c\)"),
        (lambda: nn.GRU(3, 5, proj_size=2), "only an LSTM"),
        (lambda: nn.RNN(3, 5, nonlinearity="gelu"), "nonlinearity"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(tr.TreadleError, match=message):
        call()
