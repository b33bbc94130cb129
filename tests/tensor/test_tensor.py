import copy
import gc
import operator
import pickle

import numpy as np
import pytest

import treadle as tr
from treadle import nn
from treadle._graph.node import Node
from treadle.testing import assert_close

LEFT, RIGHT = np.array([[7, 2], [5, 3]], np.int32), np.array([[1, 2], [3, 2]], np.int32)
ARITHMETIC = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
BITWISE = ["and", "or", "xor", "lshift", "rshift"]


@pytest.fixture
def reference_device():
    with tr.settings(device="reference"):
        yield


@pytest.mark.parametrize("name", [*ARITHMETIC, *BITWISE, "eq", "ne", "lt", "le", "gt", "ge"])
def test_operators_take_any_operand_on_either_side(name, reference_device):
    function = getattr(operator, f"__{name}__")
    for other in [RIGHT, RIGHT.tolist(), *([] if name == "matmul" else [2, np.int32(2)])]:
        results = [function(tr.asarray(LEFT), other), function(other, tr.asarray(LEFT))]
        assert all(type(x) is tr.Tensor for x in results)
        expected = [function(LEFT, other), function(other, LEFT)]
        assert_close(results, expected, check_dtype="kind" if name == "truediv" else True)


@pytest.mark.parametrize("name", ARITHMETIC + BITWISE)
def test_in_place_operators_rebind_the_handle_and_keep_its_dtype(name, reference_device):
    function = getattr(operator, f"__i{name}__")
    start = LEFT.astype(np.float32 if name in ARITHMETIC else np.int16)
    other = RIGHT.astype(np.float64 if name in ARITHMETIC else np.int32)
    x = tr.asarray(start)
    earlier = x.copy()
    assert function(x, other) is x
    assert_close([x, earlier], [function(start.copy(), other), start])


def test_other_operators(reference_device):
    x = tr.asarray(LEFT)
    assert_close([-x, +x, ~x, abs(-x)], [-LEFT, LEFT, ~LEFT, LEFT])
    assert_close([divmod(x, 2), divmod(9, x)], [divmod(LEFT, 2), divmod(9, LEFT)])
    assert (5 in x, 4 in x) == (True, False)


def test_unknown_operands_are_left_to_their_class():
    class Other:
        def __radd__(self, other):
            return "mine"

    x = tr.ones(2)
    assert x + Other() == "mine"
    assert (x == None, x != "text") == (False, True)  # noqa: E711
    with pytest.raises(TypeError, match="unsupported operand"):
        x -= None


def test_a_float_argument_of_jit_acts_as_a_python_float():
    @tr.jit
    def scale(x, factor):
        same = factor
        factor *= 2
        return x * -(factor**2) + same, tr.full(2, same)

    assert_close(scale(tr.ones(2, tr.float16), 1.5), (np.full(2, -7.5, "f2"), np.full(2, 1.5, "f4")))


@pytest.mark.parametrize(
    "call",
    [
        *[operator.attrgetter(name) for name in ("T", "mT", "itemsize", "nbytes", "size", "ndim")],
        *[operator.methodcaller(name) for name in ("copy", "flatten", "nonzero", "ravel", "transpose")],
        *[operator.methodcaller(name, 1) for name in ("sum", "prod", "mean", "max", "min", "all", "any")],
        *[operator.methodcaller(name, 1) for name in ("argmax", "argmin", "argsort", "cumsum", "cumprod")],
        *[
            operator.methodcaller(name, 1)
            for name in ("clip", "round", "diagonal", "trace", "dot", "squeeze")
        ],
        *[operator.methodcaller(name, axis=0, ddof=1, keepdims=True) for name in ("var", "std")],
        *[operator.methodcaller(name, [1, 0], axis=0) for name in ("take", "repeat")],
        *[operator.methodcaller("reshape", *shape) for shape in [(2, -1), ((2, -1),), (-1,)]],
        *[operator.methodcaller("transpose", *axes) for axes in [(1, 2, 0), ((1, 2, 0),)]],
        operator.methodcaller("swapaxes", 0, 1),
        operator.methodcaller("astype", "int8"),
        lambda x: x[0, 0, 1:].searchsorted([0.5, 9]),
        lambda x: (x.fill(2), x)[1],
        list,
    ],
    ids=lambda call: repr(call).removeprefix("operator.").partition(" at ")[0],
)
def test_methods_follow_numpy(call, reference_device):
    array = np.array([[[1.25, -2, 3]], [[0, 5.75, -1]]])
    assert_close(call(tr.asarray(array)), call(array))


def test_python_numbers():
    x, count = tr.asarray(2.75, tr.bfloat16), tr.asarray(2**63 - 1)
    assert (x.item(), float(x), int(x), bool(x), round(x), complex(x)) == (2.75, 2.75, 2, True, 3, 2.75)
    assert (f"{x:.1f}", f"{count:d}", f"{x}") == ("2.8", str(2**63 - 1), str(x))
    assert "abc"[tr.asarray(1)] == "b"
    assert type(x[None].tolist()[0]) is type(x.item()) is float
    assert type(x.size) is int


def test_asarray_copies_unless_told_not_to():
    array = np.zeros(3, np.float32)
    copied, shared = tr.asarray(array), tr.asarray(array, copy=False)
    array[0] = 1
    assert (copied.tolist(), shared.tolist()) == ([0, 0, 0], [1, 0, 0])
    shared += 1
    assert (shared.tolist(), array.tolist()) == ([2, 1, 1], [1, 0, 0])


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        ([], tr.float32),
        ([[1], [2.5]], tr.float32),
        ([True], tr.bool),
        (range(3), tr.int64),
        ([np.zeros(2)], tr.float64),
        (np.float64(1), tr.float64),
        (np.ones(2, ">i2"), tr.int16),
        (memoryview(b"ab"), tr.uint8),
    ],
)
def test_only_python_floats_become_float32(value, dtype):
    assert_close(tr.asarray(value), np.asarray(value, dtype))


def test_a_list_of_tensors_keeps_their_gradients():
    assert_close(tr.jit(tr.grad(lambda x: tr.asarray([[x, 1], [2, x * x]]).sum()))(tr.asarray(3.0)), 7)


class Tagged(nn.Parameter):
    pass


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_class_and_flag_but_are_their_own_leaves(duplicate):
    x = Tagged(tr.asarray([1, 2], tr.bfloat16, device="reference"))
    x.tag = ["a"]
    twin = duplicate(x)
    assert (type(twin), twin.requires_grad, twin.device, twin.tag) == (Tagged, True, "reference", ["a"])
    assert (twin.tag is x.tag) == (duplicate is copy.copy)
    twin.sum().backward()
    with tr.no_grad():
        twin += twin.grad
    assert (x.grad, x.tolist(), twin.tolist(), twin.dtype) == (None, [1, 2], [2, 3], tr.bfloat16)


def test_deepcopy_keeps_ties_and_gradients():
    x = nn.Parameter([1.0])
    x.grad = [3.0]
    first, second = copy.deepcopy([x, x])
    assert first is second
    assert first.grad is not x.grad
    assert_close(first.grad, [3])


def test_repr():
    with tr.settings(device="cpu"):
        assert repr(tr.eye(2, dtype=tr.int8)) == "Tensor([[1, 0],\n        [0, 1]], dtype=int8)"
        assert repr(nn.Parameter(0.5)) == "Parameter(0.5, dtype=float32, requires_grad=True)"
        assert repr(tr.zeros((0, 2))) == "Tensor([], shape=(0, 2), dtype=float32)"
    assert (
        repr(tr.ones(1, tr.bfloat16, device="reference"))
        == "Tensor([1.], dtype=bfloat16, device='reference')"
    )


def test_repr_abridges_as_numpy_does():
    array = np.arange(7 * 2 * 100).reshape(7, 2, 100)
    for x in (tr.asarray(array), tr.arange(array.size).reshape(array.shape)):
        assert repr(x).startswith(
            f"Tensor({np.array2string(array, separator=', ', prefix='Tensor(')}, shape="
        )


def test_repr_computes_only_what_it_shows():
    assert f"{2**51 - 2}], shape=({2**50},)" in repr(tr.arange(2**50) * 2)


def test_repr_inside_a_trace():
    seen = []
    tr.jit(lambda x: seen.append(repr(x + 1)))(tr.ones(2))
    assert seen[0].startswith("Tensor(<traced>, shape=(2,), dtype=float32")


@pytest.mark.one_mode
def test_a_million_lazy_operations_neither_overflow_the_stack_nor_pile_up():
    def nodes():
        return sum(type(x) is Node for x in gc.get_objects())

    before, x, one = nodes(), tr.zeros(2, tr.int32), tr.asarray(1, tr.int32)
    for _ in range(1_000_000):
        x = x + one
    assert nodes() - before < 2000
    assert x.tolist() == [1_000_000] * 2


def test_a_list_keeps_its_digits_beside_float64():
    x = tr.zeros(2, tr.float64)
    results = [x + [0.1, 0.2], [0.1, 0.2] - x, tr.where(x == 0, [0.1, 0.2], x), tr.maximum(x, (0.1, 0.2))]  # noqa: RUF005
    assert [y.tolist() for y in results] == [[0.1, 0.2]] * 4


@pytest.mark.parametrize("wrap", [tr.jit, lambda function: function])
def test_a_number_is_not_rounded_to_a_half_type_first(wrap):
    def scaled(x, large):
        return x / large, (1 / large**2) * x * large, large - x

    results = wrap(scaled)(tr.asarray([49152.0], tr.float16), 65536.0)
    assert [(y.item(), y.dtype) for y in results] == [(value, tr.float16) for value in (0.75, 0.75, 16384)]
