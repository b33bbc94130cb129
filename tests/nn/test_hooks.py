import pytest

import treadle as tr
from tests.tensor.retraces import traces
from treadle import nn


class Affine(nn.Module):
    def forward(self, x, scale=2.0):
        return x * scale


def gradient(layer, x=1.0):
    x = nn.Parameter([x])
    layer(x).sum().backward()
    return x.grad.item()


def test_forward_hooks_take_keywords_and_go_in_the_order_asked_for():
    layer = Affine()
    layer.register_forward_pre_hook(lambda m, args, kwargs: (args, {"scale": 3}), with_kwargs=True)
    layer.register_forward_hook(lambda m, args, kwargs, y: y * kwargs["scale"], with_kwargs=True)
    with layer.register_forward_hook(lambda m, args, y: y + 1, prepend=True):
        assert layer(1) == 12
    assert layer(1) == 9


def test_only_a_hook_that_asks_for_it_hears_of_a_failure():
    layer, seen = Affine(), []
    layer.register_forward_hook(lambda m, args, y: seen.append("plain"))
    layer.register_forward_hook(lambda m, args, y: seen.append(y), always_call=True)
    with pytest.raises(TypeError):
        layer(None)
    assert seen == [None]


def test_backward_hooks_come_and_go_under_jit():
    layer, x = Affine(), nn.Parameter([1.0])
    jitted = tr.jit(lambda: tr.grad(lambda x: layer(x).sum())(x.detach()))
    assert jitted().item() == 2
    with layer.register_full_backward_hook(lambda m, inputs, outputs: (inputs[0] * 10 + outputs[0],)):
        assert [jitted().item() for _ in range(3)] == [21] * 3
        assert traces(jitted) == 2
        with pytest.raises(tr.TreadleError, match=r"call backward\(\) there too"):
            gradient(tr.jit(layer))
    assert jitted().item() == 2


def test_a_backward_hook_that_keeps_its_gradients_gets_them_on_every_jitted_step():
    layer, seen = Affine(), []
    layer.register_full_backward_hook(lambda m, inputs, outputs: seen.append(outputs[0]))
    step = tr.jit(tr.grad(lambda x: (layer(x) ** 2).sum()))
    with pytest.warns(match="traced"):
        for x in (1.0, 2.0, 3.0, 4.0):
            step(tr.full(1, x))
    assert [x.item() for x in seen] == [4, 8, 12, 16]


def test_a_backward_hook_leaves_writes_and_higher_derivatives_as_they_are():
    layer = nn.ReLU(inplace=True)
    layer.register_full_backward_hook(lambda m, inputs, outputs: (inputs[0] * 3,))
    x = nn.Parameter([-1.0, 2.0])
    layer(y := x * 1).sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([0, 2], [0, 3])
    layer = Affine()
    layer.register_full_backward_pre_hook(lambda m, outputs: None)
    assert tr.grad(tr.grad(lambda x: layer(x) ** 3))(1.0).item() == 48


def test_a_backward_hook_sees_the_tensors_of_a_dict():
    layer = nn.Identity()
    layer.register_full_backward_pre_hook(lambda m, outputs: (None, outputs[1] * 5))
    assert gradient(lambda x: layer({"name": "x", "value": x})["value"]) == 5


@pytest.mark.parametrize(
    ("answer", "message"), [(tr.ones(1), "a tuple of 1 gradients"), ((tr.ones(3),), r"shape \(3,\)")]
)
def test_a_wrong_answer_is_named(answer, message):
    layer = Affine()
    layer.register_full_backward_hook(lambda *_: answer)
    with pytest.raises(tr.TreadleError, match=message):
        gradient(layer)
