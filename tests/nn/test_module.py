import copy
import pickle

import numpy as np
import pytest

import treadle as tr
from treadle import nn


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.norm = nn.BatchNorm1d(4)
        self.head = nn.Linear(4, 5, bias=False)
        self.head.weight = self.embed.weight
        self.register_buffer("scale", tr.ones(5), persistent=False)

    def forward(self, x):
        return self.head(self.norm(self.embed(x))) * self.scale


def values(model):
    return {name: x.tolist() for name, x in model.state_dict().items()}


def test_a_tied_weight_is_one_parameter_with_two_names():
    model = Tied()
    assert [name for name, _ in model.named_parameters()] == ["embed.weight", "norm.weight", "norm.bias"]
    assert {"embed.weight", "head.weight"} < model.state_dict().keys()
    assert model.get_parameter("head.weight") is model.embed.weight


def test_only_persistent_buffers_are_saved():
    model = Tied()
    assert model.get_buffer("scale") is model.scale
    assert "scale" not in model.state_dict()
    assert "norm.running_var" in model.state_dict()


def test_a_state_dict_is_a_snapshot():
    layer = nn.Linear(4, 5)
    saved, before = layer.state_dict(), values(layer)
    nn.init.zeros_(layer.weight)
    assert values(layer) != before
    layer.load_state_dict(saved)
    assert values(layer) == before


def test_loading_copies_and_casts_arrays_into_the_same_parameters():
    layer, weight = nn.Linear(2, 1), np.array([[1.0, 2.0]])
    parameter = layer.weight
    layer.load_state_dict({"weight": weight, "bias": np.float16([3])})
    weight[...] = 0
    assert layer.weight is parameter
    assert (parameter.dtype, parameter.requires_grad) == (tr.float32, True)
    assert values(layer) == {"weight": [[1, 2]], "bias": [3]}


def test_files_may_omit_a_tied_name_and_the_batch_count(tmp_path):
    source, target = Tied(), Tied()
    state = source.state_dict()
    del state["head.weight"], state["norm.num_batches_tracked"]
    tr.save(tmp_path / "weights.safetensors", state)
    assert target.load_state_dict(tr.load(tmp_path / "weights.safetensors")) == ([], [])
    assert values(target) == values(source)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("norm.bias"), "missing 'norm.bias'"),
        (lambda state: state.update(extra=np.zeros(1)), "unexpected 'extra'"),
        (
            lambda state: state.update({"norm.running_var": np.zeros(3)}),
            r"'norm.running_var' has shape \(3,\)",
        ),
        (lambda state: state.update({"norm.bias": "zeros"}), "'norm.bias' is not an array"),
    ],
)
def test_a_bad_state_dict_names_the_entry_and_changes_nothing(change, message):
    model, state = Tied(), Tied().state_dict()
    before = values(model)
    change(state)
    with pytest.raises(tr.TreadleError, match=message):
        model.load_state_dict(state)
    assert values(model) == before


def test_loose_loading_reports_the_keys():
    layer = nn.Linear(1, 1)
    report = layer.load_state_dict({"bias": [2.0], "other": [0.0]}, strict=False)
    assert (report.missing_keys, report.unexpected_keys, layer.bias.tolist()) == (["weight"], ["other"], [2])


def test_names_may_hold_any_characters():
    model, names = nn.Module(), ["/block.0/conv::weight", "training", "forward", "a b"]
    for name in names:
        model.register_parameter(name, nn.Parameter(tr.zeros(1)))
    model.eval().load_state_dict({name: [1.0] for name in names})
    assert [model.get_parameter(name).item() for name in names] == [1] * 4
    assert model.training is False


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_ties_and_flags_but_shares_nothing(duplicate):
    model = Tied().eval()
    model.norm.requires_grad_(False)
    twin, before = duplicate(model), values(model)
    assert values(twin) == before
    assert twin.head.weight is twin.embed.weight
    assert isinstance(twin.head.weight, nn.Parameter)
    assert (twin.training, twin.head.weight.requires_grad, twin.norm.bias.requires_grad) == (
        False,
        True,
        False,
    )
    nn.init.zeros_(twin.head.weight)
    assert values(model) == before


def test_frozen_parameters_get_no_gradient():
    model = Tied()
    model.norm.requires_grad_(False)
    model(np.array([1, 2, 4])).sum().backward()
    assert [x.grad is not None for x in model.parameters()] == [True, False, False]
    model.zero_grad(set_to_none=False)
    assert not model.embed.weight.grad.numpy().any()
    model.zero_grad()
    assert model.embed.weight.grad is None


def test_to_casts_floats_in_place():
    model = Tied()
    weight = model.embed.weight
    weight.grad = tr.ones((5, 4))
    assert model.to("reference", tr.float64) is model
    assert (weight.dtype, weight.grad.dtype, model.scale.dtype) == (tr.float64,) * 3
    assert (weight.device, weight.requires_grad) == ("reference", True)
    assert model.norm.num_batches_tracked.dtype == tr.int64
    with pytest.raises(TypeError, match="float dtype"):
        model.to(tr.int32)
    with pytest.raises(ValueError, match="'tpu'"):
        model.to("tpu")


def test_attributes_move_between_kinds():
    model = nn.Module()
    model.part = None
    model.part = nn.Parameter([1.0])
    assert list(model.state_dict()) == ["part"]
    model.part = nn.Linear(1, 1)
    assert list(model.state_dict()) == ["part.weight", "part.bias"]
    del model.part
    assert not hasattr(model, "part")


def test_what_is_registered_takes_the_place_of_a_placeholder():
    module = nn.Module()
    module.scale, module.head = tr.zeros(1), None
    module.register_buffer("scale", scale := tr.ones(1))
    module.add_module("head", head := nn.ReLU())
    assert module.scale is scale and module.head is head


def test_a_child_that_the_class_would_hide_is_refused():
    with pytest.raises(tr.TreadleError, match="'summary', which would hide this Linear"):
        nn.Module().summary = nn.Linear(1, 1)


def test_mistakes_in_defining_a_module_are_explained():
    class Hasty(nn.Module):
        def __init__(self):
            self.layer = nn.ReLU()

    with pytest.raises(tr.TreadleError, match=r"super\(\).__init__\(\)"):
        Hasty()
    with pytest.raises(TypeError, match="'weight' needs a Parameter"):
        nn.Linear(1, 1).weight = tr.zeros((1, 1))
    with pytest.raises(NotImplementedError, match="no forward"):
        nn.ModuleList()(1)


def test_apply_visits_children_first():
    seen = []
    Tied().apply(lambda module: seen.append(type(module).__name__))
    assert seen == ["Embedding", "BatchNorm1d", "Linear", "Tied"]


def test_hooks_change_arguments_and_results_until_removed():
    layer = nn.Identity()
    first = layer.register_forward_pre_hook(lambda module, args: args[0] + 1)
    layer.register_forward_hook(lambda module, args, result: result * 10)
    assert layer(1) == 20
    first.remove()
    assert layer(1) == 10


def test_repr_nests():
    assert repr(nn.Sequential(nn.Linear(2, 3, bias=False), nn.Sequential(nn.ReLU()))).splitlines() == [
        "Sequential(",
        "  (0): Linear(in_features=2, out_features=3, bias=False)",
        "  (1): Sequential(",
        "    (0): ReLU()",
        "  )",
        ")",
    ]


def test_summary_counts_parameters_and_leaves_the_model_alone():
    model = Tied()
    model.norm.requires_grad_(False)
    before = values(model)
    lines = model.summary(np.array([1, 2, 3])).splitlines()
    assert lines[2].split() == ["(all)", "Tied", "(3,", "5)", "28"]
    assert lines[-1].startswith("20 trainable, 8 frozen")
    assert model.norm.training
    assert values(model) == before


def test_gradients_are_clipped_by_value():
    weight = nn.Parameter(tr.zeros(3))
    (weight * tr.asarray([-2.0, 0.5, 3.0])).sum().backward()
    nn.utils.clip_grad_value_(weight, 1)
    assert weight.grad.tolist() == [-1, 0.5, 1]


def test_names_that_collide_are_refused_rather_than_lost():
    model = nn.Module()
    model.add_module("a", nn.ModuleDict({"b": nn.Linear(1, 1)}))
    model.add_module("a.b", nn.Linear(1, 1))
    with pytest.raises(tr.TreadleError, match=r"both 'a\.b\.weight'"):
        model.state_dict()


def test_an_entry_of_a_state_dict_is_a_snapshot_that_refuses_writes():
    model = nn.Linear(2, 2)
    state = model.state_dict()
    before = state["weight"].tolist()
    with pytest.raises(ValueError, match=r"load_state_dict.*keep_vars=True"):
        state["weight"][0] *= 2
    nn.init.zeros_(model.weight)
    assert state["weight"].tolist() == before
    state["weight"] = state["weight"] * 0 + 3
    model.load_state_dict(state)
    assert model.weight.tolist() == [[3, 3], [3, 3]]


def test_a_buffer_that_is_a_view_can_be_loaded_and_cast():
    model, base = nn.Module(), tr.zeros(4)
    model.register_buffer("wide", tr.broadcast_to(tr.arange(2.0), (2, 2)))
    model.register_buffer("part", base[:2])
    model.load_state_dict({"wide": tr.eye(2), "part": tr.ones(2)})
    model.double()
    assert (model.wide.tolist(), base.tolist()) == ([[1, 0], [0, 1]], [1, 1, 0, 0])
    assert (model.part.dtype, base.dtype) == (tr.float64, tr.float32)


def test_set_submodule_replaces_or_adds_but_hides_nothing_else():
    model = nn.Sequential(nn.Sequential(nn.Linear(1, 1)))
    model.set_submodule("0.0.act", nn.Tanh())
    for target, strict in [("0.0.weight", False), ("0.1", True), ("2.0", False), ("", False)]:
        with pytest.raises(tr.TreadleError, match="has no module"):
            model.set_submodule(target, nn.ReLU(), strict)
    assert isinstance(model[0][0].act, nn.Tanh)
    model.set_submodule("0.0", nn.ReLU(), strict=True)
    assert isinstance(model[0][0], nn.ReLU)


@pytest.mark.parametrize("transform", [tr.checkpoint, tr.vmap, tr.jit])
def test_a_transform_cannot_hide_a_layers_parameters(transform):
    model, layer = nn.Module(), nn.Linear(2, 2)
    with pytest.raises(ValueError, match="would hide the parameters of its Linear"):
        model.wrapped = transform(layer)
    model.layer = layer
    model.wrapped = transform(layer)
    assert model.wrapped(tr.ones((3, 2))).shape == (3, 2)


@pytest.mark.parametrize("written", ["never", "before a read", "since the last read"])
@pytest.mark.parametrize("is_a_view", [False, True])
def test_a_cast_leaves_the_views_of_a_parameter_alone(written, is_a_view):
    module, source = nn.Module(), tr.full((2, 2), 0.1)
    module.weight = nn.Parameter(source if is_a_view else source.numpy())
    row, column, taped = module.weight.detach()[0], module.weight.detach()[:, 0], module.weight[1]
    if written != "never":
        with tr.no_grad():
            module.weight[...] = 0.1
    if written == "before a read":
        tr.eval(row, column, taped)
    module.half()
    with tr.no_grad():
        module.weight[...] = 7
    row[0] = 2
    tenth = float(np.float32(0.1))
    assert row.tolist() == column.tolist() == [2, tenth] and taped.tolist() == [tenth, tenth]
    assert source[0].tolist() == [2 if is_a_view else tenth, tenth]
    assert module.weight.dtype == tr.float16 and module.weight.tolist() == [[7, 7], [7, 7]]


def test_a_cast_replaces_a_buffer_and_leaves_the_given_tensor_alone():
    module, given = nn.Sequential(nn.Module(), nn.Module()), tr.full((2,), 0.1)
    for child in module:
        child.register_buffer("table", given, persistent=False)
    read = tr.jit(lambda: module[0].table * 1)
    assert read().dtype == read().dtype == read().dtype == tr.float32
    module.half()
    assert given.dtype == tr.float32 and given[0] == np.float32(0.1)
    assert module[0].table is module[1].table and read().dtype == tr.float16 and not module.state_dict()
