import copy
import pickle

import numpy as np
import pytest

import treadle as tr
from tests.tensor.retraces import traces
from treadle import nn, optim
from treadle.nn.utils import parametrizations, parametrize
from treadle.testing import assert_close

NORMS = [
    nn.utils.weight_norm,
    nn.utils.spectral_norm,
    parametrizations.weight_norm,
    parametrizations.spectral_norm,
]
X = np.random.default_rng(0).standard_normal((5, 3), np.float32)


class Exponential(nn.Module):
    def forward(self, x):
        return tr.exp(x)

    def right_inverse(self, y):
        return tr.log(y)


def positive():
    layer = nn.Linear(1, 1)
    layer.weight = nn.Parameter([[2.0]])
    return parametrize.register_parametrization(layer, "weight", Exponential())


def test_parametrizations_stack_and_are_assigned_through():
    layer = positive()
    assert layer.weight.item() == pytest.approx(2)
    layer.weight = [[1.0]]
    assert layer.state_dict()["parametrizations.weight.original"].item() == 0
    parametrize.register_parametrization(layer, "weight", nn.Softsign())
    assert layer.weight.item() == 0.5
    with pytest.raises(tr.TreadleError, match="Softsign, which has no right_inverse"):
        layer.weight = [[0.1]]


@pytest.mark.parametrize(("leave", "value"), [(True, 2), (False, np.log(2))])
def test_removing_gives_back_the_tensor_that_an_optimizer_holds(leave, value):
    layer = positive()
    original = layer.parametrizations.weight.original
    parametrize.remove_parametrizations(layer, "weight", leave)
    assert layer.weight is original and original.item() == pytest.approx(value)
    assert not parametrize.is_parametrized(layer) and not list(layer.children())


def test_an_original_may_have_another_shape():
    class Diagonal(nn.Module):
        forward, right_inverse = staticmethod(tr.diag), staticmethod(tr.diagonal)

    layer = parametrize.register_parametrization(nn.Linear(3, 3, bias=False), "weight", Diagonal())
    [original] = layer.parameters()
    assert original.shape == (3,)
    assert_close(layer(X), X * original)


def test_cached_computes_once():
    layer, calls = positive(), []
    layer.parametrizations.weight.register_forward_hook(lambda *_: calls.append(1))
    with parametrize.cached():
        layer(X[:, :1]), layer(X[:, :1])
    layer(X[:, :1])
    assert len(calls) == 2


@pytest.mark.parametrize("norm", NORMS)
def test_a_jitted_step_is_traced_once_and_trains_as_a_plain_one(norm):
    def trained(layer, wrap):
        optimizer = optim.SGD(layer.parameters(), 0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            (layer(x) ** 2 + layer(-x)).mean().backward()
            optimizer.step()

        for _ in range(3):
            step(X)
        return step

    layer = norm(nn.Linear(3, 4))
    before, twin = layer.state_dict(), pickle.loads(pickle.dumps(copy.deepcopy(layer)))
    trained(twin, lambda step: step)
    assert_close(layer.state_dict(), before)
    assert traces(trained(layer, tr.jit)) == 1
    assert_close(layer.state_dict(), twin.state_dict())


@pytest.mark.parametrize("norm", NORMS)
def test_a_write_that_would_be_lost_is_refused_and_a_norm_is_seen_by_an_earlier_trace(norm):
    layer = nn.Linear(3, 4).eval()
    jitted = tr.jit(layer)
    jitted(X)
    norm(layer)
    with pytest.raises(tr.TreadleError, match=r"Linear\.weight, which is computed"):
        nn.init.zeros_(layer.weight)
    layer.weight = tr.ones((4, 3))
    assert_close(jitted(X), layer(X))
    assert layer.weight.std().item() == pytest.approx(0, abs=1e-5)


@pytest.mark.parametrize("norm", NORMS)
def test_a_normed_layer_exports(norm, tmp_path):
    layer = norm(nn.Linear(3, 4))
    tr.onnx.export(layer, (X,), tmp_path / "layer.onnx")
    assert_close(tr.onnx.load(tmp_path / "layer.onnx")(X), layer.eval()(X))


def test_weight_norm_loads_the_older_keys():
    old, new = (nn.Sequential(norm(nn.Linear(3, 4))) for norm in NORMS[::2])
    new.load_state_dict(old.state_dict())
    assert_close(new(X), old(X))


def test_parameters_as_a_vector():
    layer = nn.Linear(2, 1)
    nn.utils.vector_to_parameters([1.0, 2.0, 3.0], layer.parameters())
    assert nn.utils.parameters_to_vector(layer.parameters()).tolist() == [1, 2, 3]
    assert layer.bias.tolist() == [3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.utils.weight_norm(x, "gain"), "no parameter or buffer 'gain'"),
        (lambda x: nn.utils.weight_norm(x.weight), "not an nn.Module"),
        (lambda x: nn.utils.weight_norm(x, dim=2), "axis 2"),
        (lambda x: nn.utils.spectral_norm(x, n_power_iterations=0), "positive integer"),
        (lambda x: nn.utils.remove_weight_norm(x), "no such norm"),
        (lambda x: nn.utils.weight_norm(positive()), "already"),
        (lambda x: parametrize.register_parametrization(x, "weight", nn.Flatten(0)), "unsafe=True"),
        (lambda x: nn.utils.vector_to_parameters(tr.ones(3), x.parameters()), r"need \(16,\)"),
    ],
)
def test_a_bad_call_is_named_and_changes_nothing(call, message):
    before = (layer := nn.Linear(3, 4)).state_dict()
    with pytest.raises(tr.TreadleError, match=message):
        call(layer)
    assert_close(layer.state_dict(), before)
