import json
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import treadle as tr
from treadle.random import Generator
from treadle.testing import assert_close, check_devices, check_gradients

DRAWS = {
    "uniform": (),
    "normal": (),
    "exponential": (),
    "gamma": (0.7,),
    "integers": (-5, 10**12),
    "bernoulli": (),
    "poisson": (12,),
    "negative_binomial": (3, 0.4),
    "categorical": ([0.0, 1.0, 2.0],),
}


def draw(source, name, shape):
    return getattr(source, name)(*DRAWS[name], shape=shape)


def test_every_distribution_is_covered():
    others = {"Generator", "seed", "get_state", "set_state", "permutation", "shuffle"}
    assert set(tr.random.__all__) == set(DRAWS) | others


@pytest.mark.parametrize("device", tr.testing.available_devices())
@pytest.mark.parametrize(
    ("key", "counter", "word"),
    [  # Random123's known answers for Threefry-2x32-20, with the first word in the low half
        (0, 0, 0x99BA4EFE_6B200159),
        (2**64 - 1, 2**64 - 1, 0xBB002BE7_1CB996FC),
        (0x03707344_13198A2E, 0x85A308D3_243F6A88, 0x483DF7A0_C4923A9C),
    ],
)
def test_words_are_threefry(device, key, counter, word):
    source = Generator()
    source.load_state_dict({"key": key, "counter": counter})
    with tr.settings(device=device):
        assert source._words((40,)).tolist()[0] == word
    assert source.state_dict() == {"key": key, "counter": (counter + 40) % 2**64}


@pytest.mark.parametrize("name", DRAWS)
def test_a_seed_decides_the_values_at_any_thread_count_and_in_any_slice(name):
    results = []
    for threads in (1, 3):
        with tr.settings(threads=threads):
            results.append(draw(Generator(3), name, (300, 400)).numpy())
    assert np.array_equal(*results)
    assert np.array_equal(draw(Generator(3), name, (300, 400))[250, 7::9], results[0][250, 7::9])
    assert not np.array_equal(draw(Generator(4), name, (300, 400)), results[0])


@pytest.mark.parametrize("name", DRAWS)
def test_devices_draw_alike(name):
    check_devices(lambda: draw(tr.random, name, (300, 400)))


@pytest.mark.parametrize("name", DRAWS)
def test_the_end_of_a_draw_too_large_to_store_can_be_read(name):
    assert np.isfinite(draw(Generator(0), name, 2**50)[-2:].numpy()).all()


def test_a_permutation_too_large_to_store_can_be_read():
    head = Generator(0).permutation(2**50 + 3)[:1000].numpy()
    assert np.unique(head).size == 1000
    assert 0 <= head.min() < 2**49 < head.max() < 2**50 + 3


def test_a_normal_draw_is_one_kernel():
    assert len(tr.explain(lambda: Generator(0).normal(shape=(300, 400))).steps) == 1


@pytest.mark.parametrize("name", DRAWS)
def test_draws_may_be_empty_or_scalar(name):
    with tr.settings(device="reference"):
        assert [draw(tr.random, name, shape).numpy().shape for shape in [(), (0, 3)]] == [(), (0, 3)]


def test_counters_are_taken_at_the_call_not_when_read():
    source = Generator(0)
    first, second = source.uniform(shape=8), source.uniform(shape=8)
    source.seed(5)
    late, early = second.tolist(), first.tolist()
    assert early + late == Generator(0).uniform(shape=16).tolist()


def test_state_survives_json_and_pickle():
    source = Generator(2**64 - 1)
    source.normal(shape=5)
    restored, copy = Generator(), pickle.loads(pickle.dumps(source))
    restored.load_state_dict(json.loads(json.dumps(source.state_dict())))
    assert (
        restored.uniform(shape=8).tolist()
        == copy.uniform(shape=8).tolist()
        == source.uniform(shape=8).tolist()
    )


def test_the_shared_generator_is_like_any_other():
    tr.random.seed(11)
    state = tr.random.get_state()
    expected = Generator(11).uniform(shape=8).tolist()
    assert tr.random.uniform(shape=8).tolist() == expected
    tr.random.set_state(state)
    assert tr.random.uniform(shape=8).tolist() == expected


def test_unseeded_generators_differ():
    assert Generator().state_dict() != Generator().state_dict()


def test_threads_never_share_counters():
    source = Generator(0)
    with ThreadPoolExecutor(4) as pool:
        draws = list(pool.map(lambda _: source._words((40,)), range(200)))
    assert np.unique([x.numpy() for x in draws]).size == 40 * 200


@pytest.mark.parametrize("reseed", [False, True])
def test_jit_draws_what_plain_calls_do(reseed):
    def step():
        first = tr.random.uniform(shape=8)
        if reseed:
            tr.random.seed(9)
        return first, tr.random.poisson(50, 8)

    def history(function):
        tr.random.seed(1)
        values = [[x.tolist() for x in function()] for _ in range(3)]
        tr.random.seed(2)
        return [*values, [x.tolist() for x in function()]], tr.random.get_state()

    jitted = history(tr.jit(step))
    assert jitted == history(step)
    assert (jitted[0][1] == jitted[0][2]) == reseed


def test_a_float_argument_of_jit_may_be_a_parameter():
    sample = tr.jit(lambda loc: tr.random.normal(loc, 0, 2))
    assert_close([sample(1.0), sample(2.0)], [np.full(2, 1, np.float32), np.full(2, 2, np.float32)])


def test_parameters_broadcast_and_choose_the_dtype():
    draws = Generator(0).normal(np.array([[0.0], [100.0]]), tr.asarray([1.0, 1.0, 0.0]))
    assert (draws.shape, draws.dtype) == ((2, 3), tr.float64)
    assert draws[:, 2].tolist() == [0, 100]
    assert np.unique(draws.numpy()[:, :2] % 100).size == 4


def test_draws_are_differentiable_in_location_and_scale():
    def sample(a, b):
        random = tr.random
        return random.uniform(a, b, 3), random.normal(a, b, 3), random.exponential(b), random.gamma(2, b)

    check_gradients(sample, np.array(0.5), np.array([1.0, 2.0, 3.0]))


@pytest.mark.parametrize(
    ("misuse", "error", "words"),
    [
        (lambda g: g.seed(-1), ValueError, "seed must be an integer"),
        (lambda g: g.seed(1.5), ValueError, "not 1.5"),
        (lambda g: g.load_state_dict({"key": 1}), ValueError, "'key' and 'counter'"),
        (lambda g: g.load_state_dict({"key": 1, "counter": 2**64}), ValueError, "counter must be"),
        (lambda g: g.uniform(1, 0), ValueError, "uniform: needs low <= high.*low=1, high=0"),
        (lambda g: g.uniform(-3e38, 3e38), ValueError, "difference that float32 holds"),
        (lambda g: g.uniform(shape=(2, -1)), ValueError, "negative size"),
        (lambda g: g.uniform(shape=2.5), TypeError, "shape must be one or more integers"),
        (lambda g: g.uniform(dtype="int32"), TypeError, "uniform: cannot draw int32"),
        (lambda g: g.normal(scale=np.array([1, -1])), ValueError, "scale >= 0"),
        (lambda g: g.normal("0"), TypeError, "loc must be a number"),
        (lambda g: g.normal(tr.zeros(3), shape=2), ValueError, "do not broadcast"),
        (lambda g: g.normal(tr.zeros((2, 3)), shape=3), ValueError, r"need shape \(2, 3\)"),
        (lambda g: g.exponential(np.nan), ValueError, "scale=nan"),
        (lambda g: g.gamma(-1), ValueError, "concentration=-1"),
        (lambda g: tr.grad(g.gamma)(2.0), RuntimeError, "no gradient in the concentration"),
        (lambda g: g.integers(3, 3), ValueError, "low < high"),
        (lambda g: g.integers(0, 2**63 + 1), ValueError, "int64 holds"),
        (lambda g: g.integers(-1, 5, dtype="uint8"), ValueError, r"uint8 holds \[0, 256\)"),
        (lambda g: g.integers(0, 2.5), TypeError, "high must be an integer"),
        (lambda g: g.bernoulli(1.5), ValueError, "p=1.5"),
        (lambda g: g.poisson(np.inf), ValueError, "rate=inf"),
        (lambda g: g.negative_binomial(1, 0), ValueError, "0 < p <= 1"),
        (lambda g: g.categorical(1.0), ValueError, "no last axis"),
        (lambda g: g.categorical([-np.inf, -np.inf]), ValueError, "finite maximum"),
        (lambda g: g.categorical(np.zeros(300), dtype="uint8"), TypeError, "300 categories"),
        (lambda g: g.permutation(-1), ValueError, "negative size"),
        (lambda g: g.permutation([1, 2], axis=1), IndexError, "axis 1 is out of range"),
        (lambda g: g.shuffle([1, 2]), TypeError, "use permutation"),
    ],
)
def test_misuse_is_explained_and_leaves_the_state_alone(misuse, error, words):
    source = Generator(4)
    with pytest.raises(error, match=words) as caught:
        misuse(source)
    assert isinstance(caught.value, tr.TreadleError)
    assert source.state_dict() == {"key": 4, "counter": 0}


@pytest.mark.parametrize("name", ["gamma", "poisson"])
def test_a_bad_tensor_parameter_raises_rather_than_retrying_forever(name):
    with pytest.raises(tr.TreadleError, match=f"{name}: .* holds nan"):
        getattr(tr.random, name)(tr.asarray([1.0, np.nan])).numpy()


def test_a_slice_of_a_host_draw_takes_its_own_parameters():
    def sample():
        return Generator(0).negative_binomial(np.arange(1.0, 5.0)[:, None], np.linspace(0.1, 0.9, 50))

    assert sample()[2:, ::-7].tolist() == sample().numpy()[2:, ::-7].tolist()


def test_shuffling_a_slice_reorders_that_part_of_its_base():
    x = tr.arange(40).reshape(2, 20)
    Generator(0).shuffle(x[0])
    assert x.tolist() == [Generator(0).permutation(20).tolist(), list(range(20, 40))]
