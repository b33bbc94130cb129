import pytest

import treadle as tr
from treadle import nn
from treadle._errors import GradientError, ShapeError


@pytest.fixture
def weight():
    return nn.Parameter(tr.asarray([1.0, 2.0]))


def test_a_leafs_hook_sees_its_whole_gradient_until_it_is_removed(weight):
    seen = []
    with weight.register_hook(lambda g: seen.append(g.tolist())), weight.register_hook(lambda g: g * 10):
        (weight * weight + weight).sum().backward()
    weight.sum().backward()
    assert (seen, weight.grad.tolist()) == ([[3, 5]], [31, 51])


def test_a_hook_may_be_registered_after_the_tensor_was_used(weight):
    hidden = weight * 2
    loss = (hidden * hidden).sum()
    hidden.register_hook(lambda g: -g)
    hidden.retain_grad()
    loss.backward()
    assert (hidden.grad.tolist(), weight.grad.tolist()) == ([-4, -8], [-8, -16])


def test_a_hook_on_a_copy_touches_only_the_copys_gradient(weight):
    hidden = weight * 1
    twin = hidden.copy()
    twin.register_hook(lambda g: g.fill(0))
    (hidden + twin).sum().backward()
    assert weight.grad.tolist() == [1, 1]


def test_a_jitted_step_runs_the_hooks_of_the_moment(weight):
    step, scale = tr.jit(lambda: weight.sum().backward()), [10]
    step()
    with weight.register_hook(lambda g: g * scale[0]), pytest.warns(match="it runs a gradient hook"):
        step()
        scale[0] = 100
        step()
    step()
    assert weight.grad.tolist() == [112, 112]


def test_misuse_is_named(weight):
    with pytest.raises(GradientError, match="not on the tape"):
        tr.ones(2).register_hook(print)
    with pytest.raises(tr.TraceError, match="register them outside"):
        tr.jit(lambda: weight.register_hook(tr.negative))()

    def hooked(x):
        (y := x * 2).register_hook(tr.negative)
        return y.sum()

    with pytest.raises(GradientError, match=r"needs backward\(\) inside"):
        tr.jit(hooked)(weight).backward()
    weight.register_hook(lambda g: g[:1])
    with pytest.raises(ShapeError, match=r"a hook gave shape \(1,\)"):
        weight.sum().backward()


def test_a_retained_gradient_is_kept_once_and_after_every_hook(weight):
    hidden = weight * 2
    hidden.retain_grad()
    hidden.retain_grad()
    hidden.register_hook(lambda g: g * 5)
    hidden.sum().backward()
    assert hidden.grad.tolist() == [5, 5]


def test_a_hook_above_a_freed_tape_stays_with_its_tensor(weight):
    hidden, seen = weight * 2, []
    hidden.sum().backward()
    (hidden * 2).register_hook(seen.append)
    with pytest.raises(GradientError, match="freed"):
        (hidden * 3).backward(tr.ones(2))
    assert seen == []


def test_a_gradient_that_is_given_as_an_array_joins_its_tensors_device(card):
    seeded, hooked, custom = (nn.Parameter(tr.ones(2, device="cuda")) for _ in range(3))
    (-seeded).backward([1, 2])
    hooked.register_hook(lambda g: g.numpy() * 2)
    hooked.sum().backward()
    tr.custom_gradient(lambda x: (x, lambda g: g.numpy()))(custom).sum().backward()
    assert {x.grad.device for x in (seeded, hooked, custom)} == {"cuda"}


def test_a_retained_gradient_is_that_of_the_value_after_a_write(weight):
    y = weight * 2
    head = y[:1]
    y.retain_grad(), head.retain_grad()
    before = y.sum() * 5 + head.sum()
    y *= 3
    (before + y.sum() + head.sum() * 7).backward()
    assert (y.grad.tolist(), head.grad.tolist(), weight.grad.tolist()) == ([8, 1], [7], [60, 16])


def test_a_retained_gradient_leaves_out_that_of_the_tensor_written_in(weight):
    y, z = weight * 2, weight * 3
    y.retain_grad()
    y[...] = z
    (y.sum() + z.sum() * 5).backward()
    assert y.grad.tolist() == [1, 1]
