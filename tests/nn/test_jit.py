"""A jitted function follows the attributes of the modules that it uses."""

import pytest

import treadle as tr
from tests.tensor.retraces import traces
from treadle import nn
from treadle.testing import assert_close


class Scale(nn.Module):
    factor = 2

    def forward(self, x):
        return x * self.factor * (1 if self.training else -1)


def applied(function):
    """The jitted function applied to 1, and the jitted function."""
    jitted = tr.jit(function)
    return lambda: jitted(tr.ones(1)).item(), jitted


def test_switching_modes_reuses_earlier_traces():
    model = nn.Sequential(Scale())
    call, jitted = applied(model)
    assert [model.train(mode) and call() for mode in [True, False] * 3] == [2, -2] * 3
    assert traces(jitted) == 2


def test_only_attributes_that_were_read_matter():
    model = Scale()
    call, jitted = applied(model)
    call()
    model.note, Scale().factor = "unread", 7
    assert (call(), traces(jitted)) == (2, 1)
    model.factor = 3
    assert (call(), traces(jitted)) == (3, 2)


def test_a_module_that_is_read_but_never_called():
    model = nn.ModuleDict({"part": Scale()})
    model["part"].weight = nn.Parameter([5.0])
    call, _ = applied(lambda x: x * model["part"].factor + model["part"].weight)
    assert call() == 7
    model["part"].factor = 3
    assert call() == 8
    model["part"].weight = nn.Parameter([6.0])
    assert call() == 9


def test_changed_children_and_hooks():
    model = nn.Sequential(Scale())
    call, _ = applied(model)
    assert call() == 2
    model.append(Scale())
    assert call() == 4
    model[0] = Scale().eval()
    assert call() == -4
    del model[0]
    assert call() == 2
    hook = model.register_forward_hook(lambda module, args, result: result + 1)
    assert call() == 3
    hook.remove()
    assert call() == 2


@pytest.mark.parametrize("restore", [False, True])
def test_a_mode_that_is_set_inside_is_set_on_every_call(restore):
    model = nn.Sequential(Scale())

    def assess(x):
        result = model.eval()(x)
        model.train(restore)
        return result

    call, jitted = applied(assess)
    for mode in (True, False, True):
        model.train(mode)
        assert (call(), model[0].training) == (-2, restore)
    assert traces(jitted) == 1


def test_a_module_made_inside_causes_no_more_traces():
    call, jitted = applied(lambda x: nn.Sequential(Scale(), nn.PReLU()).eval()(x))
    assert ([call() for _ in range(3)], traces(jitted)) == ([-0.5] * 3, 1)


def test_loading_a_state_dict_inside():
    source, target = nn.PReLU(), nn.PReLU()
    synchronise = tr.jit(lambda: target.load_state_dict(source.state_dict()) and None)
    for value in (1, 2):
        nn.init.constant_(source.weight, value)
        synchronise()
        assert target.weight.item() == value


@pytest.mark.parametrize(
    "function",
    [
        lambda x, p: nn.functional.dropout(x, p),
        lambda x, p: nn.functional.dropout(x.astype(tr.float16), p),
        lambda x, p: nn.functional.scaled_dot_product_attention(x, x, x, dropout_p=p),
        lambda x, p: nn.functional.pad(x, (1, 0), value=p),
        lambda x, p: nn.functional.cross_entropy(x, [0, 1], label_smoothing=p),
        lambda x, p: nn.functional.cross_entropy(x, x / 5, label_smoothing=p),
        lambda x, p: nn.functional.cross_entropy(tr.log(x), [1, 2], label_smoothing=p),
    ],
)
def test_a_setting_may_be_a_float_argument(function):
    x, jitted = tr.arange(16.0).reshape(2, 8), tr.jit(function)
    for p in (0.3, 0.0, 0.75):
        tr.random.seed(0)
        want = function(x, p)
        tr.random.seed(0)
        tr.testing.assert_close(jitted(x, p), want)


def test_a_setting_that_is_part_of_the_plan_cannot_be_a_float_argument():
    with pytest.raises(RuntimeError, match="cannot read"):
        tr.jit(lambda x, eps: nn.functional.layer_norm(x, (2,), eps=eps))(tr.ones(2), 0.1)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("dtype", [tr.float32, tr.float16])
def test_attentions_scale_can_be_an_argument(causal, dtype):
    def attend(x, scale):
        return nn.functional.scaled_dot_product_attention(x, x, x, is_causal=causal, scale=scale)

    x, jitted = tr.random.Generator(0).normal(shape=(2, 3, 4), dtype=dtype), tr.jit(attend)
    for scale in 0.5, 0.125, 2.0:
        assert_close(jitted(x, scale), attend(x, scale))
