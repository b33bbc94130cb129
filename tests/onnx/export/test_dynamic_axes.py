import math

import numpy as np
import pytest

import treadle as tr
from treadle.nn import functional as F

BOTH = {"x": {0: "rows", 1: "columns"}}

FORMULAS = {
    "product": lambda x: x.sum() / x.size + tr.arange(x.size),
    "sum": lambda x: tr.arange(x.shape[0] + 2 * x.shape[1] + 1) * x.max(),
    "root": lambda x: x / math.sqrt(x.shape[1]) + x.shape[0] ** -0.5,
    "half": lambda x: x[: x.shape[0] // 2, (x.shape[1] + 1) // 2 :],
    "window": lambda x: (x[:, -16:], x[:300], x[:5]),
    "multiple": lambda x: tr.pad(x, ((0, 0), (0, -x.shape[1] % 8)), constant_values=3).reshape(
        x.shape[0], -1, 8
    ),
    "strided": lambda x: x[::3] + tr.arange(x[::3].shape[0])[:, None],
    "shape": lambda x: tr.asarray([x.shape[1], 7, x.shape[0] * 2]),
    "numpy_range": lambda x: x * np.arange(x.shape[1], dtype=np.float32) + np.ones(x.shape, np.float32),
    "numpy_masks": lambda x: x * np.tril(np.ones(x.shape, bool)) + np.triu(np.full(x.shape, -np.inf, "f"), 1),
    "zeros": lambda x: tr.concat([tr.zeros((x.shape[0], 2)), x, tr.ones_like(x)], axis=1),
    "shortcut": lambda x: x.mean(axis=0) if x.shape[0] > 1 else x[0],
}


@pytest.mark.parametrize("name", FORMULAS)
@pytest.mark.parametrize("example", [(1, 1), (6, 6), (4, 32)])
def test_numbers_follow_the_axes(export, noise, name, example):
    model = export(FORMULAS[name], noise(*example), axes=BOTH)
    for shape in (1, 1), (2, 9), (17, 40), (333, 101):
        model.check(noise(*shape))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: sum(x[row] for row in range(x.shape[0])), "loops or branches"),
        (lambda x: tr.exp(x) if x.shape[0] > 100 else x * 2, "loops or branches"),
        (lambda x: x * 2 if x.shape[0] % 2 else x + 2, "loops or branches"),
        (lambda x: x * 2 if x.shape[0] == 1 else x, "something else"),
        (lambda x: x * (2 if x.shape[0] > 9 else 3), "unless 9 >= batch"),
        (lambda x: x * math.log(x.shape[0]), "takes batch as a plain number"),
        (lambda x: x * np.hanning(x.shape[0])[:, None], "tr.arange"),
        (lambda x: x.reshape(12), "fails at other sizes"),
        (lambda x: list(x), "loops or branches"),
        (lambda x: x * 2 if 700 < x.shape[0] <= 705 else x * 3, "something else"),
        (lambda x: x if x.shape[0] else x.sum(axis=0), "unless batch != 0"),
        (lambda x: -x if x.shape[0] % 1000 == 999 else x, "something else"),
        (lambda x: x.squeeze(), "unless batch != 1"),
        (lambda x: x.reshape(int(x.shape[0]), -1), r"Use x.shape\[i\]"),
        (lambda x: x * {"4": 2}.get(f"{x.shape[0]}", 3), "plain number"),
        (lambda x: x * (np.arange(x.shape[0]) / 2)[:, None], "other dtypes"),
        (lambda x: tr.cumprod(x, axis=0), "running product"),
    ],
)
def test_what_one_graph_cannot_do_is_refused(export, tmp_path, function, reason):
    with pytest.raises(NotImplementedError, match=f"dynamic axes.*'batch'.*{reason}"):
        export(function, np.zeros((4, 3), np.float32), axes={"x": {0: "batch"}})
    assert not list(tmp_path.iterdir())


def test_a_refusal_shows_the_line_that_asked(export, noise):
    def function(x):
        y = x[:, ::2] @ x[:, ::2].T
        if x.shape[0] == 1:
            return y * 2
        return y

    with pytest.raises(
        NotImplementedError, match=r"unless rows != 1.*\n.*axes.py:\d+: if x.shape\[0\] == 1:"
    ):
        export(function, noise(4, 3), axes=BOTH)


def test_a_branch_on_two_axes_at_once_is_seen(export, noise):
    def function(x):
        one_row, five_columns = x.shape[0] == 1, x.shape[1] == 5
        return -x if one_row and five_columns else x

    with pytest.raises(NotImplementedError, match="something else"):
        export(function, noise(4, 3), axes=BOTH)


def test_a_pin_that_the_module_swallows_is_still_refused(export, noise):
    def function(x):
        try:
            return x * int(x.shape[0])
        except Exception:
            return x

    with pytest.raises(NotImplementedError, match="plain number"):
        export(function, noise(4, 3), axes=BOTH)


def test_sizes_may_be_printed(export, noise, capsys):
    def function(x):
        print(f"got {x.shape}")
        return x * 2

    export(function, noise(4, 3), axes=BOTH).check(noise(2, 7))
    assert "got (4, 3)" in capsys.readouterr().out


def test_python_has_its_own_functions_back_after_a_refusal(export, noise):
    before = len, max, math.sqrt, np.arange
    with pytest.raises(NotImplementedError):
        export(list, noise(4, 3), axes=BOTH)
    assert (len, max, math.sqrt, np.arange) == before


def test_axes_that_the_module_compares_keep_their_names(export, noise):
    def function(x, y):
        return x + y if x.shape == y.shape else tr.concat([x, y])

    with pytest.raises(NotImplementedError, match="unless x_axis_0 == y_axis_0"):
        export(function, noise(4), noise(4), axes={"x": [0], "y": [0]})


def test_a_mask_may_be_as_long_as_two_other_axes(export, noise):
    def attend(past, new, mask):
        keys = tr.concat([past, new])
        return F.softmax(new @ keys.T + mask, dim=-1) @ keys

    model = export(attend, noise(2, 4), noise(1, 4), noise(3), axes={name: [0] for name in "xyz"})
    for past, new in (0, 1), (0, 5), (9, 1), (20, 30):
        model.check(noise(past, 4), noise(new, 4), noise(past + new))


def test_many_unrelated_axes_do_not_multiply_the_traces(export, noise):
    calls = []

    def step(new, *pasts):
        calls.append(None)
        positions = [tr.arange(len(past), len(past) + len(new)) for past in pasts]
        return [
            tr.arange(len(past) + len(new)) <= at[:, None] for past, at in zip(pasts, positions, strict=True)
        ]

    names = list("abcdefghi")
    model = export(step, *[noise(2)] * 9, input_names=names, axes={name: [0] for name in names})
    assert len(calls) < 20
    model.check(*map(noise, (3, 0, 1, 2, 3, 4, 5, 6, 7)))


def test_sizes_may_have_to_be_multiples(export, noise):
    def patches(x):
        height, width = x.shape
        return x.reshape(height // 16, 16, width // 16, 16).swapaxes(1, 2).reshape(-1, 256)

    export(patches, noise(32, 32), axes=BOTH).check(noise(80, 16))


def test_sizes_after_strides_are_read_from_the_tensors(export, noise):
    def tokens(x):
        for _ in range(3):
            x = F.max_pool2d(x, 3, 2, 1)
        return x.reshape(*x.shape[:2], -1) + tr.arange(x.shape[2] * x.shape[3]) / x.shape[3]

    model = export(tokens, noise(1, 2, 32, 32), axes={"x": [0, 2, 3]})
    for size in range(1, 20):
        model.check(noise(2, 2, size, 50 + size))


@pytest.mark.parametrize("example", [(1, 1), (3, 3), (2, 5)])
def test_axes_that_must_agree_get_one_name(export, noise, example):
    model = export(
        lambda x, y: (x * y).reshape(-1), noise(*example), noise(*example), axes={"x": [0, 1], "y": [0, 1]}
    )
    assert [x.shape for x in model.session.get_inputs()] == [["x_axis_0", "x_axis_1"]] * 2
    model.check(noise(4, 7), noise(4, 7))


def test_a_cache_may_start_empty(export, noise):
    def step(past, new):
        positions = tr.arange(past.shape[0], past.shape[0] + new.shape[0])
        return tr.concat([past, new * positions[:, None]])

    model = export(step, noise(0, 4), noise(1, 4), axes={"x": {0: "past"}, "y": {0: "new"}})
    for past, new in (0, 5), (9, 1), (20, 30):
        model.check(noise(past, 4), noise(new, 4))


def test_outputs_take_the_names_given_to_their_axes(export, noise):
    axes = {"x": {-2: "rows"}, "halved": {0: "half"}}
    model = export(lambda x: (x[::2], x.T), noise(4, 3), output_names=["halved"], axes=axes)
    assert [x.shape for x in model.session.get_outputs()] == [["half", 3], [3, "rows"]]
