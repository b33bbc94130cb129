import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr
from treadle import nn, optim
from treadle.compat import layers
from treadle.testing import Mismatch, check_gradients


class NoisyScale(layers.Layer):
    """It has a parameter, draws at random, and keeps something between its two passes."""

    def build(self, *args, **kwargs):
        super().build(*args, **kwargs)
        self.scale, self.scale_grad = self.add_parameter("scale", self.input_shape, np.ones)

    def forward_impl(self, inputs):
        self.noise = np.random.uniform(0.9, 1.1, inputs.shape) if self.is_training else 1
        return inputs * self.noise * self.scale

    def backward_impl(self, grad_outputs):
        self.scale_grad[:] = (grad_outputs * self.noise * self.forward_inputs).sum(axis=0)
        return grad_outputs * self.noise * self.scale


class Averaging(NoisyScale):
    def backward_impl(self, grad_outputs):
        result = super().backward_impl(grad_outputs)
        self.scale_grad /= len(result)
        return result


class Forgetful(NoisyScale):
    def backward_impl(self, grad_outputs):
        return super().backward_impl(grad_outputs) / self.noise


class Collapsing(NoisyScale):
    def backward_impl(self, grad_outputs):
        return super().backward_impl(grad_outputs).sum(axis=0)


def test_a_right_layer_passes_its_check_and_is_left_alone():
    layer, x = NoisyScale(), np.random.randn(4, 3)
    before, state = dict(vars(layer)), np.random.get_state()
    layers.check_layer(layer, x)
    assert vars(layer) == before
    np.testing.assert_equal(np.random.get_state(), state)


@pytest.mark.parametrize(
    ("layer", "culprit"),
    [
        (Averaging(), "scale"),
        (Forgetful(), "the inputs"),
        (layers.SkipConnection([Averaging()]), "layers.0.scale"),
    ],
)
def test_a_wrong_gradient_is_named(layer, culprit):
    with pytest.raises(Mismatch, match=f"wrong gradient for {culprit}"):
        layers.check_layer(layer, np.random.randn(4, 3))


def test_a_gradient_of_the_wrong_shape_is_named():
    with pytest.raises(ValueError, match=r"gradient from Collapsing has shape \(3,\)"):
        layers.check_layer(Collapsing(), np.random.randn(4, 3))


def test_a_module_may_be_used_twice_in_one_graph():
    module = layers.LayerModule(NoisyScale((3,)))
    check_gradients(lambda x: module(tr.sin(module(x))), np.random.randn(4, 3))


def test_jit_trains_a_module_as_plain_calls_do():
    x = np.random.randn(16, 3).astype(np.float32)

    def train(wrap):
        tr.random.seed(0)
        model = nn.Sequential(layers.LayerModule(NoisyScale((3,))), nn.Linear(3, 3).requires_grad_(False))
        optimizer = optim.SGD(model[0].parameters(), lr=0.5)

        @wrap
        def step(x):
            optimizer.zero_grad()
            loss = (model(x) ** 2).mean()
            loss.backward()
            optimizer.step()
            return loss

        return [step(x).item() for _ in range(8)]

    losses = train(tr.jit)
    assert_allclose(losses, train(lambda step: step), rtol=1e-5)
    assert losses[-1] < losses[0] * 0.7


def test_running_statistics_are_buffers_that_move_only_in_training():
    layer, x = layers.BatchNorm(input_shape=(2, 3, 3)), np.random.randn(4, 2, 3, 3) + 5
    module = layers.LayerModule(layer)
    layer.build(layers.SGD(0))
    run = tr.jit(module)
    for training in (True, True, False, False, True):
        layer.is_training = module.train(training).training
        assert_allclose(run(x).numpy(), layer.forward(x))
    assert list(module.state_dict()) == ["gamma", "beta", "running_mean", "running_var"]
    assert_array_equal(module.running_var.numpy(), layer.running_var)


def test_a_second_derivative_is_refused():
    slope = tr.grad(lambda x: layers.LayerModule(layers.Softmax((3,)))(x)[0, 0])
    with pytest.raises(RuntimeError, match="no second derivative"):
        tr.grad(lambda x: slope(x)[0, 0])(np.ones((2, 3)))


def test_a_module_refuses_another_shape():
    with pytest.raises(ValueError, match=r"batch of \(3,\), not \(2, 4\)"):
        layers.LayerModule(NoisyScale((3,)))(np.ones((2, 4)))


class Counting(NoisyScale):
    calls = 0

    def forward_impl(self, inputs):
        self.calls += 1
        return super().forward_impl(inputs) / self.calls


class Drawing(NoisyScale):
    def build(self, *args, **kwargs):
        super().build(*args, **kwargs)
        self.generator = np.random.default_rng(0)

    def forward_impl(self, inputs):
        self.noise = self.generator.uniform(size=inputs.shape)
        return inputs * self.noise * self.scale


@pytest.mark.parametrize(("kind", "culprit"), [(Counting, "calls"), (Drawing, "noise")])
def test_state_that_a_module_would_lose_is_refused(kind, culprit):
    with pytest.raises(tr.TreadleError, match=rf"{culprit}.*running_\*"):
        layers.LayerModule(kind((3,)))(np.ones((2, 3))).numpy()


def test_what_an_earlier_pass_left_in_a_layer_is_not_state():
    layer = layers.SkipConnection([layers.BatchNorm(), layers.Dropout(0.5)], input_shape=(2, 3, 3))
    layer.build(layers.SGD(0))
    layer.forward(np.random.randn(5, 2, 3, 3))
    check_gradients(layers.LayerModule(layer).eval(), np.random.randn(4, 2, 3, 3))
    assert layers.LayerModule(layer)(np.random.randn(4, 2, 3, 3)).numpy().shape == (4, 2, 3, 3)
