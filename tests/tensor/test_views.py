import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import treadle as tr
from tests.tensor.functions.table import ROWS
from tests.tensor.retraces import traces
from tests.tensor.view_programs import program, run
from treadle import nn
from treadle._tensor import views
from treadle.testing import assert_close

SHAPES = [(4, 6), (2, 3, 4)]


def starts(shapes=SHAPES, dtype=np.float64):
    return [(np.arange(np.prod(shape)) % 251).reshape(shape).astype(dtype) + 1 for shape in shapes]


def tensors(arrays):
    return [tr.asarray(array) for array in arrays]


def assert_equal(got, want):
    for x, array in zip(got, want, strict=True):
        np.testing.assert_array_equal(x.numpy(), array, strict=True)


@pytest.mark.parametrize("block", range(6))
def test_random_programs_give_what_numpy_gives(block):
    for seed in range(block * 25, block * 25 + 25):
        statements = program(seed, SHAPES)
        assert_equal(run(statements, tr, tensors(starts())), run(statements, np, starts()))


@pytest.mark.parametrize("seed", range(12))
def test_reading_between_the_statements_changes_nothing(seed):
    shapes = [(96, 120), (8, 32, 48)]  # large enough to be overwritten in place
    got, want = tensors(starts(shapes)), starts(shapes)
    for statement in program(seed, shapes):
        statement(tr, got)
        statement(np, want)
        assert_equal(got[seed % 2 :: 2], want[seed % 2 :: 2])
    assert_equal(got, want)


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("seed", range(40))
def test_random_programs_hold_under_jit(seed, captured):
    """The arguments are views of each other, and so are the results."""
    statements = program(seed, SHAPES, 18)
    before, inside, after = statements[:5], statements[5:13], statements[13:]
    got, want = run(before, tr, tensors(starts())), run(before, np, starts())
    jitted = tr.jit(lambda *arrays: run(inside, tr, list(got if captured else arrays)))
    for _ in range(3):
        results, expected = jitted(*([] if captured else got)), run(inside, np, list(want))
        assert_equal(results + got, expected + want)
        assert_equal(run(after, tr, results) + got, run(after, np, expected) + want)


@pytest.mark.parametrize("jitted", [False, True])
@pytest.mark.parametrize("seed", range(30))
def test_gradients_pass_through_views_and_writes(seed, jitted):
    statements = program(seed, SHAPES, 10)

    def loss(xp, *arrays):
        results = run(statements, xp, [x * 1 for x in arrays])
        return sum((x * np.cos(np.arange(x.size) + n).reshape(x.shape)).sum() for n, x in enumerate(results))

    leaves = tensors(starts())
    for x in leaves:
        x.requires_grad = True
    result = (tr.jit(loss) if jitted else loss)(tr, *leaves)
    if result.requires_grad:
        result.backward()
    for number, x in enumerate(leaves):  # the programs are linear, so a difference is exact
        want = np.zeros(x.shape)
        for index in np.ndindex(x.shape):
            moved = starts()
            moved[number][index] += 1
            want[index] = loss(np, *moved) - loss(np, *starts())
        assert_close(tr.zeros_like(x) if x.grad is None else x.grad, want, atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_random_programs_hold_on_spilled_data(seed):
    shapes = [(600, 1200)]
    statements = program(seed, shapes, 10)
    with tr.settings(memory_limit="2MB"):
        before = tr.stats()
        got = run(statements, tr, tensors(starts(shapes)))
        assert_equal(got, run(statements, np, starts(shapes)))
        assert tr.stats().bytes_spilled > before.bytes_spilled


def test_a_view_keeps_its_base_alive_only_while_it_is_pending():
    x = tr.asarray(np.ones((1000, 100), np.float32))
    column, memory = x[:, 0], weakref.ref(x._node)
    del x
    tr.eval(column)
    gc.collect()
    assert memory() is None


def test_a_write_through_a_view_reuses_the_memory():
    x = tr.asarray(np.zeros((300, 400), np.float32))
    rows, flat, address = list(x[:3]), x.reshape(-1), x.numpy().ctypes.data
    for row in rows:
        row += 1
    x[5][7:] += 2
    flat[395:805] = 3
    assert x.numpy().ctypes.data == address
    assert x.sum().item() == 790 + 2 * 393 + 3 * 410


def test_a_slice_of_a_slice_in_a_loop_stays_short():
    x = rest = tr.zeros(200)
    for _ in range(150):
        rest = rest[1:]
    rest += 1
    assert len(rest._place.route) < 20
    assert x.sum().item() == 50


def test_detach_shares_the_elements_but_not_the_tape():
    weight = nn.Parameter(tr.ones(3))
    plain = weight.detach()
    plain[0] = 5
    assert (weight.tolist(), weight.requires_grad, plain.requires_grad) == ([5, 1, 1], True, False)
    with tr.no_grad():
        weight *= 2
    assert plain.tolist() == [10, 2, 2]


def test_a_view_of_a_leaf_is_written_only_off_the_tape():
    weight = nn.Parameter(tr.ones((2, 2)))
    with pytest.raises(tr.TreadleError, match="no_grad"):
        weight[0][0] = 3
    nn.init.zeros_(weight[1])
    with tr.no_grad():
        weight.T[0] += 1
    (weight * weight).sum().backward()
    assert weight.tolist() == [[2, 1], [1, 0]]
    assert weight.grad.tolist() == [[4, 2], [2, 0]]


@pytest.mark.parametrize("wrap", [lambda step: step, tr.jit])
def test_a_parameter_shares_the_elements_that_it_is_made_from(wrap):
    values = tr.zeros((2, 3))
    encoder = nn.Parameter(values)
    decoder = nn.Parameter(encoder.T)
    values[0] = 1
    optimizer = tr.optim.SGD([encoder, decoder], lr=1)

    @wrap
    def step():
        optimizer.zero_grad()
        (encoder.sum() + 2 * decoder.sum()).backward()
        optimizer.step()

    for _ in range(3):
        step()
    assert values.tolist() == encoder.tolist() == decoder.T.tolist() == [[-8] * 3, [-9] * 3]
    assert encoder.grad.tolist() == [[1] * 3] * 2


def test_a_parameter_takes_the_place_of_a_tensor_that_is_gone():
    weight = nn.Parameter(tr.zeros(3))
    tail = weight[1:]
    nn.init.ones_(weight)
    weight.detach()[2] = 5
    tail.sum().backward()
    assert (tail.tolist(), weight.grad.tolist()) == ([1, 5], [0, 1, 1])
    assert views.base_of(weight) is weight


def test_a_parameter_copies_a_tensor_that_refuses_writes():
    layer = nn.LayerNorm(2)
    for source in (layer.state_dict()["weight"], tr.broadcast_to(tr.ones(1), (2,))):
        assert nn.init.zeros_(nn.Parameter(source)).tolist() == [0, 0]
        assert source.tolist() == layer.weight.tolist() == [1, 1]


@pytest.mark.parametrize("wrap", [lambda step: step, tr.jit])
def test_gradients_are_added_and_zeroed_in_place(wrap):
    a, b, flat = nn.Parameter(tr.ones(2)), nn.Parameter(tr.ones(1)), tr.zeros(3)
    a.grad, b.grad = flat[:2], flat[2:]
    accumulate = wrap(lambda: (a.sum() + 3 * b.sum()).backward())
    for _ in range(3):
        accumulate()
    flat *= 2
    assert (a.grad.tolist(), b.grad.tolist()) == ([6, 6], [18])
    wrap(lambda: tr.optim.SGD([a]).zero_grad(set_to_none=False))()
    assert flat.tolist() == [0, 0, 18]


def test_an_element_is_a_copy():
    x = tr.asarray([1.0, 2.0, 3.0])
    x[0], x[2] = x[2], x[0]
    total = x[0]
    total += 10
    first, *_ = tr.unstack(x)
    first += 20
    assert (x.tolist(), total.item(), first.item()) == ([3, 2, 1], 13, 23)


def test_an_einsum_that_sums_nothing_is_a_view():
    x = tr.zeros((2, 1, 2))
    tr.einsum("ijk->kji", x)[0] = 1
    assert x.tolist() == [[[1, 0]], [[1, 0]]]


@pytest.mark.parametrize(
    ("make", "repair"),
    [
        (lambda x: tr.broadcast_to(x, (3, 2, 2))[0], r"broadcast.*copy\(\)"),
        (tr.diagonal, "diagonal"),
        (lambda x: tr.einsum("ii->i", x), "diagonal"),
        (lambda x: x[0, 0], r"x\[i\] = value"),
    ],
)
def test_a_write_that_could_not_arrive_is_refused(make, repair):
    x = tr.ones((2, 2))
    with pytest.raises(ValueError, match=repair):
        make(x)[...] = 0
    with pytest.raises(ValueError, match=repair):
        tr.jit(lambda y: y.fill(0))(make(x))
    assert x.tolist() == [[1, 1], [1, 1]]


def test_a_broadcast_follows_its_base():
    x = tr.zeros(2)
    wide = tr.broadcast_to(x, (2, 2))
    x[0] = 1
    assert wide.tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_duplicate_of_a_view_stands_alone(duplicate):
    x = tr.zeros(4)
    part = x[:2]
    x += 1
    twin = duplicate(part)
    twin += 1
    assert (x.tolist(), twin.tolist()) == ([1] * 4, [2, 2])


def test_slices_of_one_tensor_share_a_trace():
    data = tr.arange(12.0)

    @tr.jit
    def double(part):
        part *= 2

    for start in (0, 4, 8):
        double(data[start : start + 2])
    assert data.tolist() == [0, 2, 2, 3, 8, 10, 6, 7, 16, 18, 10, 11]
    assert traces(double) == 1


VIEWS = {
    *("asarray", "broadcast_arrays", "broadcast_to", "diagonal", "expand_dims", "flip", "matrix_transpose"),
    *("moveaxis", "permute_dims", "ravel", "real", "reshape", "split", "squeeze", "swapaxes", "transpose"),
    *("diag", "einsum", "unstack"),
}


@pytest.mark.parametrize("name", sorted({row.name for row in ROWS} - VIEWS))
def test_any_other_function_gives_a_tensor_of_its_own(name):
    for row in [row for row in ROWS if row.name == name]:
        arguments = [tr.asarray(x) if isinstance(x, np.ndarray) else x for x in row.args]
        results = row.ours(*arguments)
        for x in results if isinstance(results, tuple | list) else [results]:
            if isinstance(x, tr.Tensor):
                x[...] = 1
        for x, array in zip(arguments, row.args, strict=True):
            if isinstance(x, tr.Tensor):
                np.testing.assert_array_equal(x.numpy(), array)


@pytest.mark.parametrize(
    "layer",
    [
        lambda x: nn.functional.pixel_shuffle(x, 1),
        lambda x: nn.functional.pixel_unshuffle(x, 2),
        lambda x: nn.functional.pad(x, (-1, 0)),
        lambda x: nn.functional.unfold(x, 1),
        lambda x: nn.functional.max_pool2d(x[0], 1),
        lambda x: nn.functional.interpolate(x, 2),
        lambda x: nn.functional.grid_sample(x, tr.zeros((2, 3, 3, 2))),
        lambda x: nn.MultiheadAttention(2, 1)(x[0], x[0], x[0])[0],
    ],
)
def test_a_layer_gives_a_row_major_tensor_of_its_own(layer):
    x = tr.ones((2, 3, 2, 2))
    with tr.no_grad():
        result = layer(x)
        result.reshape(-1)[...] = 7
    assert (result == 7).all()
    assert (x == 1).all()
