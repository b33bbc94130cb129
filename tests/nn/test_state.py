"""Modules that take part in saving and loading their own state."""

import numpy as np
import pytest

import treadle as tr
from treadle import nn
from treadle.training import load_checkpoint, save_checkpoint


class Adapter(nn.Linear):
    def state_dict(self, *args, **kwargs):
        state = super().state_dict(*args, **kwargs)
        del state[kwargs.get("prefix", "") + "weight"]
        return state


class Counting(nn.Linear):
    count = 0

    def get_extra_state(self):
        return {"count": self.count}

    def set_extra_state(self, state):
        self.count = state["count"]


class Versioned(nn.Linear):
    count = 0

    def state_dict(self):
        return super().state_dict() | {"count": self.count}

    def load_state_dict(self, state):
        self.count = state.pop("count")
        super().load_state_dict(state)


class Forwarding(nn.Linear):
    count = 0

    def state_dict(self, *args, **kwargs):
        return super().state_dict(*args, **kwargs) | {"count": self.count}

    def load_state_dict(self, state, strict=True):
        self.count = state.pop("count")
        return super().load_state_dict(state, strict)


def nested(kind):
    return nn.Sequential(nn.Sequential(kind(1, 1)), nn.Linear(1, 1))


def test_what_a_child_leaves_out_is_neither_saved_nor_required():
    source, target = nested(Adapter), nested(Adapter)
    assert list(source.state_dict()) == ["0.0.bias", "1.weight", "1.bias"]
    target.load_state_dict(source.state_dict())
    assert target[0][0].bias.item() == source[0][0].bias.item()


@pytest.mark.parametrize("kind", [Counting, Versioned, Forwarding])
def test_a_childs_own_state_survives_a_checkpoint(kind, tmp_path):
    source, target = nested(kind), nested(kind)
    source[0][0].count = 7
    save_checkpoint(tmp_path / "run", model=source)
    load_checkpoint(tmp_path / "run", model=target)
    assert (target[0][0].count, target[0][0].weight.item()) == (7, source[0][0].weight.item())


@pytest.mark.parametrize("kind", [Counting, Versioned, Forwarding])
def test_a_failed_load_takes_back_a_childs_own_state(kind):
    source, target = nested(kind), nested(kind)
    source[0][0].count, before = 7, target[0][0].weight.item()
    with pytest.raises(ValueError, match=r"'1\.bias' has shape"):
        target.load_state_dict(source.state_dict() | {"1.bias": np.zeros(3)})
    assert (target[0][0].count, target[0][0].weight.item()) == (0, before)


def test_an_overrides_keys_are_reported_under_its_name():
    model = nested(Forwarding)
    state = model.state_dict()
    state["0.0.other"] = state.pop("0.0.bias")
    assert model.load_state_dict(state, strict=False) == (["0.0.bias"], ["0.0.other"])
    with pytest.raises(ValueError, match=r"missing 'bias'.*in '0\.0'"):
        model.load_state_dict(state)


def test_missing_extra_state_is_named():
    with pytest.raises(ValueError, match=r"missing '0\.0\._extra_state'"):
        nested(Counting).load_state_dict(nested(nn.Linear).state_dict())


def test_live_tensors_can_be_loaded_into_each_other():
    pair = nn.ParameterList([nn.Parameter(tr.zeros(1)), nn.Parameter(tr.ones(1))])
    pair.load_state_dict({"0": pair[1], "1": pair[0]})
    assert [x.item() for x in pair] == [1, 0]
