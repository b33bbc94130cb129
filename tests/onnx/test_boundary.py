"""Strings, narrow types, maps, sequences and optionals, on their way into a model and out of it."""

import gc
import pickle
import weakref
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import treadle as tr
from tests.onnx.building import floats, model
from treadle.onnx import _strings

GREETING = """g (string[N] x) => (string[N] y, bool[N] known) {
    prefix = Constant<value_string = "dear ">()
    y = StringConcat(prefix, x)
    known = Equal(y, friend)
}"""


def greeter(**keywords):
    return tr.Runner(model(GREETING, 21, friend=np.array("dear Ada", object)), **keywords)


def echo(type_proto):
    proto = model("g (float x) => (float y) { y = Identity(x) }", 21)
    proto.graph.input[0].type.CopyFrom(type_proto)
    proto.graph.output[0].type.CopyFrom(type_proto)
    runner = tr.Runner(proto)
    return lambda x: runner.run({"x": x})["y"]


def tensor(name):
    return helper.make_tensor_type_proto(getattr(TensorProto, name), None)


@pytest.mark.parametrize(
    "kind", [list, np.array, lambda x: np.array(x, object), lambda x: np.array(x, "T"), np.char.encode]
)
def test_strings_come_in_any_form_and_leave_as_objects(kind):
    results = greeter().run({"x": kind(["Ada", "Émile"])})
    assert (results["y"].dtype, results["y"].tolist()) == (object, ["dear Ada", "dear Émile"])
    assert results["known"].tolist() == [True, False]


def test_other_objects_are_spelled_out_as_in_onnxruntime():
    assert echo(tensor("STRING"))(np.array([None, np.nan, 1, True], object)).tolist() == [
        "None",
        "nan",
        "1",
        "True",
    ]


def test_new_strings_and_lengths_need_no_new_plan():
    text = "g (string[N] x) => (string[N, M] y) { parts, n = StringSplit(x) y = StringConcat(parts, parts) }"
    runner = tr.Runner(model(text, 21))
    runner.run({"x": ["a b c", "d", "e", "f"]})
    before = tr.stats().plans_built
    for count in range(2, 9):
        words = [f"w{count}{n}" for n in range(count)]
        assert runner.run({"x": [" ".join(words)] * (count + 3)})["y"][-1].tolist() == [2 * x for x in words]
    assert tr.stats().plans_built == before


def test_the_strings_of_a_run_go_with_it(monkeypatch):
    class Watched(_strings.Table):
        def __init__(self, lexicon):
            super().__init__(lexicon)
            tables.append(weakref.ref(self))

    tables, runner = [], greeter()
    monkeypatch.setattr(_strings, "Table", Watched)
    for name in "Grace", "Edsger":
        runner.run({"x": [name, name]})
    gc.collect()
    assert [table() for table in tables] == [None, None]


def test_threads_keep_their_strings_apart():
    def greet(number):
        names = [f"{number}.{n}" for n in range(2 + number % 5)]
        return runner.run({"x": names})["y"].tolist() == [f"dear {name}" for name in names]

    runner = greeter()
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(greet, range(200)))


def test_strings_made_of_constants_and_numbers_are_made_on_each_run():
    text = """g (int64[2] n) => (bool[2] y) {
        a = Constant<value_strings = ["1", "2"]>()  twice = StringConcat(a, a)
        spelled = Cast<to = 8>(n)  y = Equal(twice, spelled)
    }"""
    runner = tr.Runner(model(text, 21))
    for n in [11, 22], [5, 22], [22, 11], [11, 7]:
        assert runner.run({"n": np.array(n)})["y"].tolist() == [n[0] == 11, n[1] == 22]


def test_a_branch_that_is_traced_later_knows_its_strings():
    text = """g (bool c, string x) => (bool y) { y = If(c) <
        then_branch = a () => (bool p) { k = Constant<value_string = "early">() p = Equal(x, k) },
        else_branch = b () => (bool q) { l = Constant<value_string = "late">() q = Equal(x, l) }> }"""
    runner = tr.Runner(model(text, 21))
    assert [bool(runner.run({"c": c, "x": "late"})["y"]) for c in (True, False, False)] == [False, True, True]


@pytest.mark.parametrize("count", [0, 3])
def test_loops_carry_and_stack_strings(count):
    text = """g (int64 n, string s, string[N] xs)
    => (string last, string[?] turns, string joined, string[N] all) {
        last, turns = Loop(n, "", s) <body = b (int64 i, bool c, string t) => (bool d, string u, string v) {
            d = Identity(c)  v = Cast<to = 8>(i)  u = StringConcat(t, v) }>
        joined, all = Scan(s, xs) <num_scan_inputs = 1, body = c (string p, string x)
        => (string q, string r) {
            q = StringConcat(p, x)  r = Identity(q) }>
    }"""
    results = tr.Runner(model(text, 21)).run({"n": count, "s": ">", "xs": list("abc"[:count])})
    expected = [">" + "012"[:count], list("012"[:count]), ">" + "abc"[:count], [">a", ">ab", ">abc"][:count]]
    assert [x.tolist() for x in results.values()] == expected


def test_a_runner_of_strings_has_buffers_and_pickles():
    runner = greeter(inputs={"x": (2,)})
    assert runner.output("y").tolist() == ["", ""]
    runner.input("x")[0] = "Ada"
    assert pickle.loads(pickle.dumps(runner)).run()["y"].tolist() == ["dear Ada", "dear "]
    assert "host" in [step.kind for step in runner.profile()]
    assert "string[2]" in repr(runner)


def test_containers_come_back_as_they_went_in():
    sequence, optional = helper.make_sequence_type_proto, helper.make_optional_type_proto
    scores = helper.make_map_type_proto(TensorProto.STRING, tensor("DOUBLE"))
    assert echo(scores)({"b": 0.1, "a": 2}) == {"b": 0.1, "a": 2.0}
    assert echo(sequence(scores))([{"a": 1.0}, {}]) == [{"a": 1.0}, {}]
    words = echo(optional(sequence(tensor("STRING"))))
    assert words(None) is None
    assert [x.tolist() for x in words([["a"], ["b", "c"]])] == [["a"], ["b", "c"]]
    assert echo(sequence(sequence(tensor("INT64"))))([[], [[1, 2]]])[1][0].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("type_proto", "feed", "message"),
    [
        (tensor("STRING"), floats(1), r"\(string\) got float32"),
        (tensor("STRING"), [1, 2], "must hold strings"),
        (tensor("FLOAT8E5M2"), floats(1), r"astype\('float8_e5m2'\)"),
        (
            helper.make_map_type_proto(TensorProto.INT64, tensor("FLOAT")),
            [1],
            "from int64 to float32.*needs a dict",
        ),
        (helper.make_map_type_proto(TensorProto.INT64, tensor("FLOAT")), {"a": 1}, "got string"),
        (helper.make_map_type_proto(TensorProto.INT64, tensor("FLOAT")), {1: [1, 2]}, "one number or string"),
    ],
)
def test_a_wrong_feed_is_explained(type_proto, feed, message):
    with pytest.raises(tr.TreadleError, match=message):
        echo(type_proto)(feed)


def test_state_may_be_narrow_but_not_strings():
    text = """g (float[1] new, {0}[1] past) => (float[1] old, {0}[1] present) {{
        old = Cast<to = 1>(past)  present = CastLike(new, past) }}"""
    runner = tr.Runner(model(text.format("float8e4m3fn"), 21), inputs={"new": (1,)}, state="auto")
    assert [runner.run({"new": [x]})["old"].item() for x in (1.1, 1000, 0)] == [0, 1.125, 448]
    with pytest.raises(tr.TreadleError, match="tensors of numbers"):
        tr.Runner(model(text.format("string"), 21), state="auto")


def test_a_module_takes_and_gives_what_no_tensor_holds():
    text = """g (string[N] x, int4[N] n) => (float[N] y, string[N] same) {
        a = Cast<to = 1>(x)  b = Cast<to = 1>(n)  c = Add(a, b)  y = Mul(c, w)  same = Identity(x) }"""
    module = tr.onnx.load(model(text, 21, w=floats(1, 2)))
    y, same = module(["1.5", "2"], np.array([-8, 7]).astype(ml_dtypes.int4))
    y.sum().backward()
    assert (y.tolist(), same.tolist()) == ([-6.5, 18], ["1.5", "2"])
    assert module.get_parameter("w").grad.tolist() == [-6.5, 9]
