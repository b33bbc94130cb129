import copy
import pickle

import treadle as tr
from tests.tensor.retraces import traces
from treadle import nn


def test_attributes_outlast_copies_casts_and_loads():
    layer = nn.Linear(2, 2)
    layer.weight.no_decay = True
    layer.double().load_state_dict(layer.state_dict())
    for twin in (layer, copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert [getattr(x, "no_decay", False) for x in twin.parameters()] == [True, False]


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
