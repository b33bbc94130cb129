import numpy as np
import pytest
from scipy import stats

import treadle as tr
from treadle import nn
from treadle.nn import init

SHAPE = (40, 10, 3, 3)
FAN_IN, FAN_OUT = 90, 360


def symmetric(bound):
    return stats.uniform(-bound, 2 * bound)


@pytest.mark.parametrize(
    ("function", "arguments", "distribution"),
    [
        (init.uniform_, (1, 3), stats.uniform(1, 2)),
        (init.normal_, (1, 3), stats.norm(1, 3)),
        (init.trunc_normal_, (0.5, 2), stats.truncnorm(-1.25, 0.75, 0.5, 2)),
        (init.trunc_normal_, (0, 1, 2, np.inf), stats.truncnorm(2, np.inf)),
        (init.xavier_uniform_, (2,), symmetric(2 * (6 / (FAN_IN + FAN_OUT)) ** 0.5)),
        (init.xavier_normal_, (), stats.norm(0, (2 / (FAN_IN + FAN_OUT)) ** 0.5)),
        (init.kaiming_uniform_, (5**0.5,), symmetric(FAN_IN**-0.5)),
        (init.kaiming_normal_, (0, "fan_out", "relu"), stats.norm(0, (2 / FAN_OUT) ** 0.5)),
    ],
)
def test_random_initialisers_have_their_distributions(function, arguments, distribution):
    parameter = nn.Parameter(tr.zeros(SHAPE))
    assert function(parameter, *arguments, generator=tr.random.Generator(0)) is parameter
    assert parameter.requires_grad
    assert stats.kstest(parameter.numpy().ravel(), distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("shape", [(3, 2, 4), (8, 3)])
def test_orthogonal(shape):
    matrix = init.orthogonal_(tr.zeros(shape), 2).numpy().reshape(shape[0], -1)
    np.testing.assert_allclose(np.linalg.svd(matrix, compute_uv=False), 2, rtol=1e-5)


def test_constants_keep_the_dtype():
    x = tr.zeros((2, 3), dtype=tr.float64)
    assert init.constant_(x, 0.1).tolist() == [[0.1] * 3] * 2
    assert init.eye_(x).tolist() == np.eye(2, 3).tolist()
    assert x.dtype == tr.float64


def test_bad_arguments():
    with pytest.raises(ValueError, match=r"shape \(3,\) has no fan-in"):
        init.xavier_normal_(tr.zeros(3))
    with pytest.raises(ValueError, match="'swish'"):
        init.calculate_gain("swish")
    layer = nn.Linear(2, 2, bias=False)
    with pytest.raises(tr.TreadleError, match="normal_: cannot write to a NoneType"):
        init.normal_(layer.bias)
    with pytest.raises(tr.TreadleError, match=r"xavier_uniform_: .* Linear; .* weight"):
        init.xavier_uniform_(layer)
    with pytest.raises(tr.TreadleError, match=r"scale= .* std="):
        init.normal_(layer.weight, scale=2)


def test_part_of_a_parameter_is_initialised_through_a_slice():
    bias = nn.Parameter(tr.zeros(4))
    init.ones_(bias[1:3])
    assert bias.tolist() == [0, 1, 1, 0]
