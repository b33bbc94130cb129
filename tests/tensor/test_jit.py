import dataclasses

import numpy as np
import pytest

import treadle as tr
from tests.tensor.retraces import traces


def leaf(values):
    x = tr.asarray(values)
    x.requires_grad = True
    return x


def test_values_and_floats_change_without_a_new_trace():
    function = tr.jit(lambda x, scale: {"y": [x * scale], "note": "text"})
    for n in range(3):
        result = function(np.full(2, n, np.float32), scale=n + 0.5)
        assert (result["y"][0].tolist(), result["note"]) == ([n * (n + 0.5)] * 2, "text")
    assert traces(function) == 1


@pytest.mark.parametrize("dtype", [tr.float16, tr.float64, tr.int32])
def test_a_float_argument_promotes_like_a_python_float(dtype):
    def function(x, scale):
        return x * (1 - scale / 3)

    x = tr.ones(2, dtype=dtype)
    got, want = tr.jit(function)(x, 0.1), function(x, 0.1)
    assert (got.dtype, got.tolist()) == (want.dtype, want.tolist())


def test_shapes_dtypes_and_other_arguments_choose_the_trace():
    function = tr.jit(lambda x, axis: x.sum(axis=axis))
    calls = [
        (tr.ones((2, 3)), 0),
        (tr.ones((2, 3)), 1),
        (tr.ones((4, 3)), 0),
        (tr.ones((2, 3), dtype=tr.int8), 0),
    ]
    for _ in range(2):
        assert [function(*call).tolist() for call in calls] == [[2] * 3, [3] * 2, [4] * 3, [2] * 3]
    assert traces(function) == 4


def test_captured_tensors_are_read_and_written_on_each_call():
    total, step = tr.zeros(2), tr.ones(2)

    @tr.jit
    def advance():
        total[...] += step
        return total.copy()

    first, second = advance(), advance()
    step[...] = 10
    advance()
    assert (first.tolist(), second.tolist(), total.tolist()) == ([1, 1], [2, 2], [12, 12])
    assert traces(advance) == 1


def test_state_is_updated_in_place_unless_something_sees_it():
    state = tr.zeros(5000)
    advance = tr.jit(lambda: state.__iadd__(1).sum())
    advance()
    address = state.numpy().ctypes.data
    advance()
    assert state.numpy().ctypes.data == address
    exported, pending = state.numpy(), state * 1
    advance()
    assert (exported[0], pending[0].item(), state[0].item()) == (2, 2, 3)


def test_states_that_swap_read_before_they_write():
    a, b = tr.asarray([1.0, 2.0]), tr.asarray([3.0, 4.0])

    @tr.jit
    def swap():
        old = a.copy()
        a[...], b[...] = b[::-1], old + b

    swap()
    swap()
    assert (a.tolist(), b.tolist()) == ([6, 4], [8, 9])


def test_writes_to_arguments_reach_the_caller_and_their_aliases():
    x = tr.ones(2)

    @tr.jit
    def double_then_add(a, b):
        a *= 2
        return b + x

    assert double_then_add(tr.ones(2), tr.ones(2)).tolist() == [2, 2]
    assert double_then_add(x, tr.ones(2)).tolist() == [3, 3]
    assert double_then_add(x, x).tolist() == [8, 8]
    assert double_then_add(tr.ones(2), tr.ones(2)).tolist() == [5, 5]


def test_a_failed_run_changes_no_state():
    state = tr.zeros(3)

    @tr.jit
    def step(index):
        state[...] += 1
        return tr.arange(3)[index]

    step(tr.asarray([0]))
    with pytest.raises(IndexError):
        step(tr.asarray([3]))
    assert state.tolist() == [1, 1, 1]


def test_gradients_accumulate_and_clear_as_without_jit():
    weight = leaf([1.0, 2.0])
    accumulate = tr.jit(lambda x: (weight * x).sum().backward())
    for _ in range(2):
        weight.grad = None
        for n in range(1, 4):
            accumulate(tr.full(2, float(n)))
        assert weight.grad.tolist() == [6, 6]
    assert traces(accumulate) == 2


def test_an_earlier_gradient_is_not_overwritten():
    weight = leaf([1.0, 2.0])

    @tr.jit
    def gradient(x):
        weight.grad = None
        (weight * x).sum().backward()

    kept = []
    for n in range(3):
        gradient(tr.full(2, float(n)))
        kept.append(weight.grad if n % 2 else weight.grad.numpy())
    assert [x.tolist() for x in kept] == [[0, 0], [1, 1], [2, 2]]


def test_requires_grad_and_grad_mode_are_guarded():
    weight = tr.asarray(2.0)
    function = tr.jit(lambda x: weight * x)
    assert not function(3.0).requires_grad
    weight.requires_grad = True
    assert function(3.0).requires_grad
    with tr.no_grad():
        assert not function(3.0).requires_grad


def test_jitted_functions_nest_into_one_plan():
    count = tr.zeros(())
    inner = tr.jit(lambda x: x * count.__iadd__(1))
    outer = tr.jit(lambda x: inner(x) + inner(x))
    x = tr.asarray(1.0)
    tr.eval(count)
    before = tr.stats().plans_built
    assert [outer(x).item() for _ in range(2)] == [3, 7]
    assert tr.stats().plans_built == before + 1


def test_backward_goes_through_a_jitted_function():
    weight, x = leaf([1.0, 2.0]), leaf([3.0, 4.0])
    function = tr.jit(lambda x: (weight * x * x, weight.detach() * x))
    for _ in range(2):
        weight.grad = x.grad = None
        first, second = function(x * 2)
        (first + 10 * second).sum().backward()
        assert (weight.grad.tolist(), x.grad.tolist()) == ([36, 64], [44, 104])
    assert traces(function) == 1


def test_backward_uses_the_random_draws_of_its_own_call():
    x = leaf(np.ones(50, np.float32))
    noisy = tr.jit(lambda: x * tr.random.uniform(shape=50))
    first, second = noisy(), noisy()
    first.sum().backward()
    assert x.grad.tolist() == first.tolist() != second.tolist()


def test_backward_inside_continues_along_the_tape_outside():
    x = leaf(3.0)
    tr.jit(lambda y: (y * y).backward())(x * 2)
    assert x.grad.item() == 24


def test_grad_and_jit_compose_in_either_order():
    def cube(x):
        return x * x * x

    assert tr.grad(tr.grad(tr.jit(cube)))(2.0).item() == 12
    assert tr.jit(tr.grad(tr.grad(cube)))(2.0).item() == 12


def test_state_made_on_the_first_call_is_kept():
    memory = {}

    @tr.jit
    def remember(x):
        if not memory:
            memory["total"] = tr.zeros(2)
        memory["total"] += x

    for _ in range(4):
        remember(tr.ones(2))
    assert (memory["total"].tolist(), traces(remember)) == ([4, 4], 2)


def test_replacing_kept_state_warns_but_stays_right():
    memory = {"total": tr.zeros(())}
    remember = tr.jit(lambda: memory.update(total=memory["total"] + 1))
    remember()
    with pytest.warns(UserWarning, match="it changes `memory"):
        remember()
        remember()
    assert memory["total"].item() == 3


def test_tensors_left_in_a_list_are_never_stale():
    seen = []
    function = tr.jit(lambda x: seen.append(x * 2))
    with pytest.warns(UserWarning, match="it changes `seen`"):
        for n in range(4):
            function(tr.asarray(n))
    assert [x.item() for x in seen] == [0, 2, 4, 6]


def test_dataclasses_carry_tensors_in_and_out():
    @dataclasses.dataclass(frozen=True)
    class Box:
        value: object

    function = tr.jit(lambda box, options: Box(box.value * 2 if options.value > 0 else box.value))
    assert [function(Box(tr.asarray(n)), Box(0.5)).value.item() for n in range(4)] == [0, 2, 4, 6]
    assert traces(function) == 1


def test_an_object_argument_may_be_given_another_tensor():
    class Batch:
        pass

    batch, function, results = Batch(), tr.jit(lambda batch: batch.x * 2), []
    for n in range(3):
        batch.x = tr.asarray(n)
        results.append(function(batch).item())
    assert results == [0, 2, 4]


def test_a_function_of_a_float_argument_is_float32():
    assert tr.jit(tr.sqrt)(0.25).dtype == tr.sqrt(0.25).dtype == tr.float32


def test_reading_a_value_says_what_to_do_and_changes_nothing():
    state = tr.zeros(())

    @tr.jit
    def peek(x):
        state[...] += 1
        return x if x.sum() > 0 else -x

    with pytest.raises(tr.TreadleError, match=r"tr\.where"):
        peek(tr.ones(2))
    assert state.item() == 0


def test_a_host_call_runs_between_kernels_on_each_call():
    function = tr.jit(lambda x: tr.host_call(np.cumsum, x * 2, shape=(3,), dtype=tr.float32) + 1)
    assert [function(tr.full(3, float(n))).tolist() for n in (1, 2)] == [[3, 5, 7], [5, 9, 13]]


def test_a_method_can_be_jitted():
    class Counter:
        def __init__(self):
            self.count = tr.zeros(())

        @tr.jit
        def advance(self, by):
            self.count += by

    first, second = Counter(), Counter()
    for counter in first, second, first:
        counter.advance(1.5)
    assert (first.count.item(), second.count.item()) == (3, 1.5)
