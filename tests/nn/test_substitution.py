import pytest

import treadle as tr
from tests.tensor.retraces import traces
from treadle import nn
from treadle.testing import assert_close


def tied():
    model = nn.Sequential(nn.Linear(2, 2), nn.Tanh(), nn.Linear(2, 2))
    model[2].weight = model[0].weight
    return model


def test_gradients_for_each_example_are_those_of_backward_with_tied_weights():
    model, batch = tied(), tr.random.normal(shape=(3, 2))
    weights = {name: x.detach() for name, x in model.named_parameters()}
    each = tr.jit(tr.vmap(tr.grad(lambda w, x: nn.functional_call(model, w, x).sum()), (None, 0)))
    found = [each(weights, batch) for _ in range(3)][-1]
    model(batch[1]).sum().backward()
    assert_close(
        {name: x[1] for name, x in found.items()}, {name: x.grad for name, x in model.named_parameters()}
    )
    assert traces(each) == 1


def test_the_module_gets_its_own_tensors_back_after_a_failure():
    model = tied()
    before = list(model.parameters())
    with pytest.raises(ValueError, match="linear"):
        nn.functional_call(model, {"0.weight": tr.ones((2, 5))}, tr.ones(2))
    with pytest.raises(ValueError, match=r"has no \['weight'\]"):
        nn.functional_call(model, {"weight": tr.ones((2, 2))}, tr.ones(2))
    assert all(x is y for x, y in zip(model.parameters(), before, strict=True))
