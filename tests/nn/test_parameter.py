import copy
import pickle

import pytest

import treadle as tr
from tests.tensor.retraces import traces
from treadle import nn


def test_attributes_outlast_copies_casts_and_loads():
    layer = nn.Linear(2, 2)
    layer.weight.no_decay = True
    layer.double().load_state_dict(layer.state_dict())
    for twin in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert [getattr(x, "no_decay", False) for x in twin.parameters()] == [True, False]


@pytest.mark.parametrize(
    "read",
    [
        lambda layer: getattr(layer.bias, "scale", 1),
        lambda layer: layer.bias.scale if hasattr(layer.bias, "scale") else 1,
        lambda layer: max(getattr(x, "scale", 1) for x in layer.parameters()),
        lambda layer: max(x.scale if hasattr(x, "scale") else 1 for x in layer.parameters()),
    ],
)
def test_jit_follows_an_attribute(read):
    layer = nn.Linear(2, 2)
    jitted = tr.jit(lambda x: x * read(layer))
    assert [jitted(tr.ones(())).item() for _ in range(4)] == [1] * 4
    for scale in (2, 3):
        layer.bias.scale = scale
        assert jitted(tr.ones(())).item() == scale


@pytest.mark.filterwarnings("ignore:.*argument has attributes")
def test_a_jitted_function_sees_the_attributes_of_its_argument():
    jitted, x, y = tr.jit(lambda x: x * getattr(x, "scale", 1)), nn.Parameter([1.0]), nn.Parameter([1.0])
    y.scale = 5
    assert [jitted(p).item() for p in (x, y, x)] == [1, 5, 1]
    y.scale = 6
    assert jitted(y).item() == 6


def test_a_buffer_is_updated_under_jit_with_one_trace():
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = nn.Buffer(tr.zeros(()), persistent=False)

        def forward(self):
            self.calls += 1

    jitted = tr.jit(model := Counter())
    jitted(), jitted(), jitted()
    assert ([x.item() for x in model.buffers()], traces(jitted), model.state_dict()) == ([3], 1, {})
