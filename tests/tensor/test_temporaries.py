"""A write that would reach another tensor through a view is not lost in silence."""

import pickle

import pytest

import treadle as tr
from treadle.nn import functional, init

LOST = [
    ("x[0][1] = 5", r"x\[i, j\] = v"),
    ("x[0][:1] += 5", r"x\[i, j\] = v"),
    ("x.reshape(-1)[0] = 5", "not a view"),
    ("x.detach()[0] = 5", "not a view"),
    ("x[0].fill(3)", r"fill: .*x\[key\] = v"),
    ("x.T.fill(value=3)", "fill: "),
    ("functional.relu(x[0], inplace=True)", r"x\[key\] = relu"),
    ("functional.dropout(x[0], 0.5, True, True)", r"x\[key\] = dropout"),
    ("init.constant_(x[0], val=3)", r"constant_: .*p\[key\] = "),
]
INITIALISERS = [(f"init.{name}(x[:1])", f"^{name}: ") for name in init.__all__[2:]]


@pytest.mark.parametrize(
    ("statement", "repair", "wrap"),
    [(*row, lambda f: f) for row in LOST + INITIALISERS] + [(*row, tr.jit) for row in LOST],
)
def test_a_lost_write_warns_at_its_own_line(statement, repair, wrap):
    exec(f"def write(x):\n    {statement}", names := {"functional": functional, "init": init})
    x = tr.full((2, 2), -1.0)
    with pytest.warns(UserWarning, match=repair) as caught:
        wrap(names["write"])(x)
    assert [(each.filename, each.lineno) for each in caught] == [("<string>", 2)]
    assert x.tolist() == [[-1, -1], [-1, -1]]


def test_a_slice_of_a_parameter_warns_off_the_tape_too():
    weight = tr.nn.Linear(2, 2).weight
    for _ in range(100):  # Python specialises hot code
        with tr.no_grad(), pytest.warns(UserWarning, match="not a view"):
            init.zeros_(weight[0])


@pytest.mark.filterwarnings("error")
def test_a_write_that_can_be_seen_is_quiet():
    x, holder = tr.zeros((2, 2)), [tr.zeros(2)]
    for _ in range(100):
        x.fill(-1)
        holder[0].fill(2)
        init.ones_(holder[0])
        init.ones_(tensor=holder[0])
        functional.relu(x[0])
        x[0] = functional.relu(x[0], inplace=True)
        made = init.ones_(tr.empty(2))
    assert x.tolist() == [[0, 0], [-1, -1]]
    assert made.tolist() == holder[0].tolist() == [1, 1]


@pytest.mark.parametrize("function", [functional.relu, init.normal_])
def test_guarded_functions_pickle(function):
    assert pickle.loads(pickle.dumps(function)) is function
