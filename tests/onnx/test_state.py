import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr
from tests.onnx.building import floats, model
from tests.onnx.decoders import (
    APPEND,
    HEADS,
    LOOK_UP,
    VOCABULARY,
    WIDTH,
    WINDOW,
    decoder,
    feeding_back,
    merged_decoder,
    tokens,
)
from treadle._backends.cpu.executable import NativePlan
from treadle.compat.onnxruntime import InferenceSession

BRANCHING = """
    sum = ReduceSum<keepdims = 0>(merged)
    zero = Constant<value_float = 0.0>()
    positive = Greater(sum, zero)
    logits = If(positive) <
        then_branch = up () => (float[?, ?, ?] y) { y = MatMul(merged, out) },
        else_branch = down () => (float[?, ?, ?] y) { z = Neg(merged) y = MatMul(z, out) }>"""
PICKING = "all = MatMul(merged, out) logits = Gather<axis = 2>(all, picks)"
TOTAL = "g (float[N, 2] x, float[N, 2] before) => (float[N, 2] y, float[N, 2] after) {{ {} }}"
ADD = "after = Add(before, x) y = Neg(after)"
TOKEN_BYTES = 4 * HEADS * WIDTH


def answers(runner, conversation):
    return [runner.run(feeds)["logits"] for feeds in conversation]


def assert_same(got, want):
    for a, b in zip(got, want, strict=True):
        assert_array_equal(a, b, strict=True)


def check_against_clients(proto, conversation):
    """The runner has the drop-in's bits, and both are near onnxruntime."""
    got = answers(runner := tr.Runner(proto, state="auto"), conversation)
    assert_same(got, feeding_back(InferenceSession(proto), conversation))
    want = feeding_back(onnxruntime.InferenceSession(proto.SerializeToString()), conversation)
    assert_allclose(np.concatenate(got, 1), np.concatenate(want, 1), atol=2e-3)
    return runner


def with_frames(conversation, frames):
    shape = len(conversation[0]["input_ids"]), frames, HEADS * WIDTH
    encoded = np.random.default_rng(2).standard_normal(shape, np.float32) / 2
    return [feeds | {"encoded": encoded} for feeds in conversation]


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("counts", [[1] * 20, [7, 1, 1, 30, 1, 2, 250, *[1] * 5, 800, 1, 1]])
@pytest.mark.parametrize("cache", [APPEND, WINDOW], ids=["whole", "window"])
def test_state_gives_the_bits_of_feeding_each_present_back(cache, counts, batch):
    check_against_clients(decoder(cache), tokens(counts, batch))


@pytest.mark.parametrize("cache", [APPEND, WINDOW], ids=["whole", "window"])
def test_a_model_may_branch_on_what_it_read_from_the_cache(cache):
    check_against_clients(decoder(cache, BRANCHING), tokens([3, *[1] * 30]))


@pytest.mark.parametrize("batch", [1, 2])
def test_a_merged_decoder_takes_its_branch_and_keeps_the_encoders_cache(batch):
    conversation = with_frames(tokens([2, *[1] * 10], batch), 9)
    runner = check_against_clients(merged_decoder(), conversation)
    runner.reset()
    other = with_frames(tokens([1] * 3, 4), 5)
    assert_same(answers(runner, other), feeding_back(InferenceSession(merged_decoder()), other))


@pytest.mark.parametrize(
    ("axis", "body"), [(3, "MatMul(q, present)"), (2, "ReduceSum(present)"), (3, "ReduceMean(present, two)")]
)
def test_the_room_in_a_cache_changes_the_order_of_no_sum(axis, body):
    rng, cache = np.random.default_rng(0), "float[2, 3, ?, ?]"
    proto = model(
        f"""g ({cache} x, {cache} past) => (float[?, ?, ?, ?] y, {cache} present) {{
            present = Concat<axis = {axis}>(past, x) y = {body} }}""",
        q=rng.standard_normal((2, 3, 1, 64), "f"),
        two=np.int64([2]),
    )
    keeping, plain, past = tr.Runner(proto, state="auto"), tr.Runner(proto), np.zeros((2, 3, 0, 0), "f")
    for count in 100, 1, 500, 1, 600, 1:
        x = rng.standard_normal((2, 3, count, 64), "f").swapaxes(2, axis)
        want, past = plain.run({"x": x, "past": past}).values()
        assert_array_equal(keeping.run({"x": x})["y"], want)


def test_attention_with_its_own_past_appends_too():
    proto = model(
        """g (float[?, 2, ?, 8] x, float[?, 2, ?, 8] past_k, float[?, 2, ?, 8] past_v)
        => (float[?, 2, ?, 8] y, float[?, 2, ?, 8] present_k, float[?, 2, ?, 8] present_v) {
            y, present_k, present_v = Attention<is_causal = 1>(x, x, x, , past_k, past_v) }""",
        opset=23,
    )
    x, runner = np.random.default_rng(0).standard_normal((3, 2, 12, 8), "f"), tr.Runner(proto, state="auto")
    parts = [runner.run({"x": part})["y"] for part in np.split(x, [5, 6, 7, 10], 2)]
    runner.reset()
    assert_allclose(np.concatenate(parts, 2), runner.run({"x": x})["y"], atol=1e-5)


@pytest.mark.parametrize("device", ["reference", "cuda"])
def test_state_lives_on_any_device(device, request):
    if device == "cuda":
        request.getfixturevalue("card")
    conversation, runner = tokens([2, 1, 1, 1, 1, 1], 2), tr.Runner(decoder(), device=device, state="auto")
    got = answers(runner, conversation[:4]) + answers(runner.fork(), conversation[4:])
    want = answers(tr.Runner(decoder(), state="auto"), conversation)
    assert_allclose(np.concatenate(got, 1), np.concatenate(want, 1), atol=2e-3)


@pytest.mark.parametrize("ending", [LOOK_UP, BRANCHING], ids=["straight", "branching"])
def test_no_step_copies_the_cache(ending):
    runner = tr.Runner(decoder(ending=ending), state="auto")
    *conversation, next_token = tokens([600, 1, 1])
    answers(runner, conversation)
    steps = runner.profile(next_token)
    assert sum(step.bytes_read for step in steps) > 2 * 600 * TOKEN_BYTES
    assert sum(step.bytes_written for step in steps) < 600 * TOKEN_BYTES / 2


def test_a_merged_decoder_copies_neither_cache():
    runner = tr.Runner(merged_decoder(), state="auto")
    *conversation, next_token = with_frames(tokens([600, 1, 1]), 600)
    answers(runner, conversation)
    assert sum(step.bytes_written for step in runner.profile(next_token)) < 600 * TOKEN_BYTES / 2


def test_feeding_back_copies_the_cache_once():
    past = np.zeros((1, HEADS, 600, WIDTH), np.float32)
    feeds = tokens([1])[0] | {"past_key_values.key": past, "past_key_values.value": past}
    assert 2 < sum(step.bytes_written for step in tr.Runner(decoder()).profile(feeds)) / past.nbytes < 2.5


def test_the_cache_moves_only_when_its_length_doubles():
    runner, seen = tr.Runner(decoder(), state="auto"), []
    for feeds in tokens([9, *[1] * 110]):
        runner.run(feeds)
        seen.append(runner._state.buffers[0])
    assert [x.signature[0][2] for x in dict.fromkeys(seen)] == [9, 17, 33, 65, 129]


def test_a_few_plans_serve_all_lengths_and_all_forks():
    runner, before = tr.Runner(decoder(), state="auto"), tr.stats().plans_built
    answers(runner, tokens([5, *[1] * 600]))
    assert (built := tr.stats().plans_built) - before <= 5
    (other := runner.fork()).reset()
    answers(other, tokens([6, *[1] * 200]))
    assert tr.stats().plans_built == built


def test_a_fork_goes_its_own_way():
    start, (left, right) = tokens([4, 1]), ([{"input_ids": [[n]]}] * 3 for n in (1, 2))
    runner = tr.Runner(decoder(), state="auto")
    answers(runner, start)
    other = runner.fork()
    got = [(answers(runner, [a])[0], answers(other, [b])[0]) for a, b in zip(left, right, strict=True)]
    runner.close()
    for logits, turns in zip(zip(*got, strict=True), (left, right), strict=True):
        other.reset()
        assert_same(logits, answers(other, start + turns)[2:])


def test_forks_run_at_once():
    runner, conversation = tr.Runner(decoder(), state="auto"), tokens([3, *[1] * 40])
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: answers(runner.fork(), conversation), range(4)))
    want = answers(runner, conversation)
    for got in results:
        assert_same(got, want)


def test_threads_that_share_a_state_lose_no_run():
    runner = tr.Runner(model(TOTAL.format(ADD)), state={"after": "before"})
    with ThreadPoolExecutor(4) as pool:
        totals = pool.map(lambda _: -runner.run({"x": floats([1, 0])})["y"][0, 0], range(200))
    assert sorted(totals) == list(range(1, 201))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_process_does_not_write_into_a_spilled_state():
    *start, mine, last = tokens([40, 1, 1, 1])
    want = answers(tr.Runner(decoder(), state="auto"), [*start, mine, last])[-1:]
    with tr.settings(memory_limit=1024):
        answers(runner := tr.Runner(decoder(), state="auto"), start)
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                os.read(reading, 1)
                runner.run({"input_ids": (mine["input_ids"] + 1) % VOCABULARY})
            finally:
                os._exit(0)
        runner.run(mine)
        os.write(writing, b".")
        os.waitpid(child, 0)
        assert_same(answers(runner, [last]), want)
    os.close(reading), os.close(writing)


def test_a_pickle_keeps_the_state():
    runner, conversation = tr.Runner(decoder(), state="auto"), tokens([4, 1, 1, 1])
    answers(runner, conversation[:2])
    copy = pickle.loads(pickle.dumps(runner))
    assert_same(answers(copy, conversation[2:]), answers(runner, conversation[2:]))


def test_a_failed_run_and_a_profile_leave_the_state_as_it_was():
    proto = decoder(ending=PICKING, inputs="int64[2] picks,")
    conversation = [feeds | {"picks": [0, 1]} for feeds in tokens([3, *[1] * 8])]
    runner, got = tr.Runner(proto, state="auto"), []
    for feeds in conversation:
        with pytest.raises(IndexError):  # after the cache was written
            runner.run({"input_ids": [[7]], "picks": [0, VOCABULARY]})
        runner.profile(feeds | {"input_ids": [[8]]})
        got += answers(runner, [feeds])
    assert_same(got, answers(tr.Runner(proto, state="auto"), conversation))


def test_an_interrupted_run_leaves_the_state_as_it_was(monkeypatch):
    run = NativePlan.run

    def interrupted(*arguments):
        run(*arguments)
        raise KeyboardInterrupt

    with tr.settings(device="cpu"):
        runner, conversation = tr.Runner(decoder(), state="auto"), tokens([3, *[1] * 8])
    want, got = answers(runner.fork(), conversation), []
    for feeds in conversation:
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(NativePlan, "run", interrupted)
            runner.run({"input_ids": [[7]]})
        got += answers(runner, [feeds])
    assert_same(got, want)


@pytest.mark.parametrize("batch", ["N", "?"])
def test_a_recurrent_state_starts_as_zeros_of_the_batchs_size(batch):
    runner = tr.Runner(model(TOTAL.format(ADD).replace("[N,", f"[{batch},")), state={"after": "before"})
    for x in floats([1, 2]), floats([1, 2], [3, 4], [5, 6]):
        assert_same([runner.run({"x": x})["y"] for _ in range(3)], [-x, -2 * x, -3 * x])
        assert list(runner.outputs()) == ["y"]
        runner.reset()


def test_a_stream_of_chunks_equals_the_whole_sequence():
    rng = np.random.default_rng(0)
    proto = model(
        """g (float[T, N, 3] x, float[1, N, 4] h, float[1, N, 4] c)
        => (float[T, 1, N, 4] y, float[1, N, 4] hn, float[1, N, 4] cn) {
            y, hn, cn = LSTM<hidden_size = 4>(x, w, r, , , h, c) }""",
        w=rng.standard_normal((1, 16, 3), "f"),
        r=rng.standard_normal((1, 16, 4), "f"),
    )
    x, runner = rng.standard_normal((9, 2, 3), "f"), tr.Runner(proto, state={"hn": "h", "cn": "c"})
    whole = runner.fork().run({"x": x})["y"]
    assert_allclose(
        np.concatenate([runner.run({"x": part})["y"] for part in np.split(x, 3)]), whole, atol=1e-6
    )


def test_state_that_is_asked_for_is_a_copy():
    runner = tr.Runner(decoder(), outputs=["present.key"], state="auto")
    first, second, third = tokens([3, 1, 1])
    runner.run(first)["present.key"][...] = np.nan
    kept = (keys := runner.run(second)["present.key"]).copy()
    keys[...] = np.nan
    assert_array_equal(runner.run(third)["present.key"][:, :, :4], kept)
    assert not np.isnan(kept).any()


def test_an_initializer_is_the_first_state():
    runner = tr.Runner(model(TOTAL.format(ADD), before=floats([10, 20])), state={"after": "before"})
    for _ in range(2):
        assert_array_equal(runner.run({"x": floats([1, 2])})["y"], [[-11, -22]])
        runner.reset()


def test_states_may_trade_places_or_pass_through():
    proto = model(
        """g (float[?] x, float[?] a, float[?] b, float[1] c)
        => (float[?] y, float[?] a2, float[?] b2, float[1] c2) {
            a2 = Concat<axis = 0>(b, x) b2 = Concat<axis = 0>(a, x, x) c2 = Identity(c)
            y = Concat<axis = 0>(a2, c, b2) }"""
    )
    runner, a, b = tr.Runner(proto, state={"a2": "a", "b2": "b", "c2": "c"}), [], []
    for n in range(1, 7):
        a, b = [*b, n], [*a, n, n]
        assert runner.run({"x": floats(n)})["y"].tolist() == [*a, 0, *b]


def test_what_is_appended_may_come_from_the_past():
    proto = model(
        """g (float[1] x, float[?] past) => (float[?] y, float[?] present) {
            present = Concat<axis = 0>(past, x, past) y = Neg(present) }"""
    )
    runner, want = tr.Runner(proto, state="auto"), []
    for n in range(1, 7):
        want = [*want, -n, *want]
        assert runner.run({"x": floats(n)})["y"].tolist() == want


def test_inputs_fixes_the_feeds_and_gives_the_first_shape_of_the_state():
    proto = model(TOTAL.format(ADD))
    runner = tr.Runner(proto, inputs={"x": (3, 2)}, state={"after": "before"})
    assert runner.output("y").shape == (3, 2)
    runner.input("x")[...] = 1
    other = runner.fork()
    other.input("x")[...] = 5
    assert [x.run()["y"][0, 0] for x in (runner, other, runner, other)] == [-1, -5, -2, -10]
    runner = tr.Runner(proto, inputs={"before": (4, 2)}, state={"after": "before"})
    assert runner.run({"x": floats([1, 2])})["y"].shape == (4, 2)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ("auto", r"finds no output present\.\* .* takes \['x', 'before'\]"),
        (True, "must be 'auto' or a dict"),
        ("yes", "must be 'auto' or a dict"),
        ({"before": "after"}, "maps outputs to inputs, but 'after' is no input"),
        ({"later": "before"}, "no node makes .'later'."),
        ({"after": "before", "y": "before"}, "can take one"),
    ],
)
def test_a_wrong_pairing_is_refused_at_once(state, message):
    with pytest.raises(tr.TreadleError, match=message):
        tr.Runner(model(TOTAL.format(ADD)), state=state)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(before) after = Cast<to = 7>(x)", "'after' cannot become input 'before' .* is int64"),
        ("y = Neg(x) after = Concat<axis = 1>(before, x)", r"cannot become .* shape is \[1, 4\]"),
    ],
)
def test_an_output_that_does_not_fit_its_input_is_refused(body, message):
    with pytest.raises(tr.TreadleError, match=message):
        tr.Runner(model(TOTAL.format(body)), state={"after": "before"}).run({"x": floats([1, 2])})


def test_misuse_of_the_state_is_explained():
    runner, [feeds] = tr.Runner(decoder(), state="auto"), tokens([3])
    with pytest.raises(ValueError, match=r"'past_key_values\.key' is state, which the runner keeps"):
        runner.run(feeds | {"past_key_values.key": np.zeros((1, HEADS, 0, WIDTH), "f")})
    with pytest.raises(ValueError, match="is state"):
        runner.input("past_key_values.key")
    runner.run(feeds)
    with pytest.raises(ValueError, match=r"has shape \[1, 2, 3, 16\].* new batch or sequence needs reset"):
        runner.run(tokens([1], batch=2)[0])
    runner.close()
    for call in runner.reset, runner.fork, lambda: runner.run(feeds):
        with pytest.raises(ValueError, match="closed"):
            call()
