"""Loop and Scan against onnxruntime, and which of them are planned once."""

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

import treadle as tr
from tests.onnx.building import model
from treadle.onnx._interpreter import _Closure

CONSTANTS = {
    "w": np.random.default_rng(0).standard_normal((3, 3)).astype(np.float32) / 2,
    "yes": True,
    "zero": 0,
    "one": 1,
    "four": 4,
    "most": 2**63 - 1,
    "first": [0],
    "half": np.float32(0.5),
}
TURN = "<body = b (int64 i, bool c, float[3] h) => (bool d, float[3] next, float[3] row)"
START = "n = Shape<end = 1>(x)  count = Squeeze(n)  start = ReduceSum<keepdims = 0>(x, first)"
CELL = "item = Gather(x, i)  mixed = MatMul(h, w)  sum = Add(mixed, item)  next = Tanh(sum)  row = Neg(h)"
LAST = "<body = b (int64 i, bool c, float[3] h) => (bool d, float[3] next)"
ON_THE_COUNTER = "j = Add(i, one)  d = Less(j, count)"

ONCE = {
    "counted": f'y, z = Loop(count, "", start) {TURN} {{ d = Identity(c)  {CELL} }}>',
    "constant condition": f"y, z = Loop(count, yes, start) {TURN} {{ d = Identity(yes)  {CELL} }}>",
    "false from the start": f"""no = Not(yes)
        y, z = Loop(count, no, start) {TURN} {{ d = Identity(c) {CELL} }}>""",
    "while": f'go = Less(zero, count)  y, z = Loop("", go, start) {TURN} {{ {ON_THE_COUNTER}  {CELL} }}>',
    "greatest count": f"""go = Less(zero, count)
        y, z = Loop(most, go, start) {TURN} {{ {ON_THE_COUNTER}  {CELL} }}>""",
    "while without rows": f"""go = Less(zero, count)  z = Identity(x)
        y = Loop("", go, start) {LAST} {{ {ON_THE_COUNTER}  {CELL} }}>""",
    "break": f"""y, z = Loop(count, yes, start) {TURN} {{
        {CELL}  top = ReduceMin<keepdims = 0>(next)  d = Less(top, half) }}>""",
    "nested": f"""y, z = Loop(count, "", start) {TURN} {{ d = Identity(c)  item = Gather(x, i)  row = Neg(h)
        next = Loop(four, "", h) <body = e (int64 j, bool f, float[3] p) => (bool g, float[3] q) {{
            g = Identity(f)  mixed = MatMul(p, w)  sum = Add(mixed, item)  q = Sin(sum) }}> }}>""",
    "nested while": f"""y, z = Loop(count, "", start) {TURN} {{ d = Identity(c)  row = Neg(h)
        next = Loop("", yes, h) <body = e (int64 j, bool f, float[3] p) => (bool g, float[3] q) {{
            g = Less(j, i)  mixed = MatMul(p, w)  q = Cos(mixed) }}> }}>""",
    "if on an outer value": f"""total = ReduceSum<keepdims = 0>(x)  large = Less(half, total)
        y, z = Loop(count, "", start) {TURN} {{ d = Identity(c)  row = Identity(start)
        next = If(large) <then_branch = t () => (float[3] r) {{ r = Sin(h) }},
                          else_branch = e () => (float[3] r) {{ r = Cos(h) }}> }}>""",
    "reading a sequence": f"""both = SequenceConstruct(start, start)
        y, z = Loop(count, "", start) {TURN} {{ d = Identity(c)  row = SequenceAt(both, one)
        next = Sub(row, h) }}>""",
    "scan": """turned = Transpose(x)
        y, back = Scan(start, turned, x) <num_scan_inputs = 2, scan_input_axes = [-1, -2],
            scan_input_directions = [1, 0], scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[3] h, float[3] a, float[3] e) => (float[3] next, float[3] row) {
                mixed = MatMul(h, w)  sum = Add(mixed, a)  next = Tanh(sum)  row = Mul(h, e) }>
        z = Transpose(back)""",
}
UNROLLED = {
    "if on a carried value": f"""y, z = Loop(count, "", start) {TURN} {{ d = Identity(c)  row = Neg(h)
        top = ReduceMax<keepdims = 0>(h)  large = Less(half, top)
        next = If(large) <then_branch = t () => (float[3] r) {{ r = MatMul(h, w) }},
                          else_branch = e () => (float[3] r) {{ r = Exp(h) }}> }}>""",
    "growing": """y = Identity(start)
        z = Loop(count, "", x) <body = b (int64 i, bool c, float[?, 3] h) => (bool d, float[?, 3] next) {
            d = Identity(c)  next = Concat<axis = 0>(h, w) }>""",
    "carrying a sequence": """y = Identity(start)  few = SequenceConstruct(start)
        all = Loop(count, "", few) <body = b (int64 i, bool c, seq(float[3]) s) => (bool d, seq(float[3]) t) {
            d = Identity(c)  item = Gather(x, i)  t = SequenceInsert(s, item) }>
        z = ConcatFromSequence<axis = 0, new_axis = 1>(all)""",
    "stopping after one turn": f"""no = Not(yes)
        y, z = Loop(count, yes, start) {TURN} {{ d = Identity(no)  {CELL} }}>""",
}
MODELS = {
    name: model(f"g (float[T, 3] x) => (float[3] y, float[?, 3] z) {{ {START}  {text} }}", **CONSTANTS)
    for name, text in (ONCE | UNROLLED).items()
}


def rows(count):
    return np.random.default_rng(count).standard_normal((count, 3)).astype(np.float32)


def assert_like_onnxruntime(proto, run, counts):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    for count in counts:
        for ours, theirs in zip(run(rows(count)), session.run(None, {"x": rows(count)}), strict=True):
            assert_allclose(np.asarray(ours), theirs, rtol=1e-4, atol=1e-4, strict=True)


@pytest.fixture
def traces(monkeypatch):
    """One entry for each time that a subgraph is applied."""
    calls, call = [], _Closure.__call__
    monkeypatch.setattr(_Closure, "__call__", lambda *given: calls.append(1) or call(*given))
    return calls


@pytest.mark.parametrize("name", MODELS)
def test_a_runner_agrees_with_onnxruntime(name):
    runner, counts = tr.Runner(MODELS[name]), [5, 1, 2, 9, 5, *[0] * (name != "scan")]
    assert_like_onnxruntime(MODELS[name], lambda x: runner.run({"x": x}).values(), counts)


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_module_agrees_with_onnxruntime(name):
    assert_like_onnxruntime(MODELS[name], tr.onnx.load(MODELS[name]), [5, 1, *[0] * (name != "scan")])


@pytest.mark.parametrize("name", ONCE)
def test_tracing_does_not_grow_with_the_turns(name, traces):
    runner = tr.Runner(MODELS[name])
    assert_like_onnxruntime(MODELS[name], lambda x: runner.run({"x": x}).values(), range(50, 80))
    assert len(traces) <= 8
    traces.clear()
    with tr.no_grad():
        tr.onnx.load(MODELS[name])(rows(50))
    assert len(traces) <= 4


def objective(module):
    return lambda x: sum(tr.sin(part).sum() for part in module(x))


@pytest.mark.parametrize("name", MODELS)
def test_a_loaded_loop_has_the_gradient_of_the_unrolled_one(name, monkeypatch):
    def gradients():
        module, x = tr.onnx.load(MODELS[name]), tr.nn.Parameter(tr.asarray(rows(6)))
        objective(module)(x).backward()
        return [tr.zeros_like(p) if p.grad is None else p.grad for p in (x, *module.parameters())]

    def refuse(*_, **__):
        raise tr.TraceError("unroll")

    found = gradients()
    monkeypatch.setattr("treadle._tensor.loops.loop", refuse)
    for ours, theirs in zip(found, gradients(), strict=True):
        assert_allclose(ours.numpy(), theirs.numpy(), rtol=1e-4, atol=1e-4)


KNOWN_TURNS = [name for name in MODELS if not name.startswith(("break", "if"))]


@pytest.mark.parametrize("name", KNOWN_TURNS)
def test_a_loop_whose_turns_follow_from_shapes_trains_under_jit(name):
    gradient = tr.grad(objective(tr.onnx.load(MODELS[name])))
    jitted = tr.jit(gradient)
    for x in map(tr.asarray, map(rows, (4, 5, 6, 7, 4))):
        assert_allclose(jitted(x).numpy(), gradient(x).numpy(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", KNOWN_TURNS)
def test_a_loop_whose_turns_follow_from_shapes_exports_again(name, tmp_path):
    tr.onnx.export(tr.onnx.load(MODELS[name]), rows(5), tmp_path / "again.onnx")
    again = onnxruntime.InferenceSession(tmp_path / "again.onnx")
    assert_like_onnxruntime(MODELS[name], lambda x: again.run(None, {"x": x}), [5])


def test_a_fault_in_the_body_is_reported_with_its_node():
    text = f"""g (float[T, 3] x) => (float[3] y) {{ {START}
        [turns] y = Loop(count, "", start) {LAST} {{ d = Identity(c)  [sum] next = Add(h, pair) }}> }}"""
    runner = tr.Runner(model(text, first=[0], pair=np.float32([1, 2])))
    with pytest.raises(ValueError, match=r"node 'turns' \(Loop\): node 'sum' \(Add\)"):
        runner.run({"x": rows(4)})
    assert not runner.run({"x": rows(0)})["y"].any()


@pytest.mark.parametrize(("wrap", "error"), [(lambda f: f, tr.FormatError), (tr.jit, IndexError)])
def test_a_loop_that_never_ends_meets_the_limit(wrap, error):
    text = f"""g (float[3] x) => (float[3] y) {{ y = Loop("", yes, x) {LAST} {{
        next = Add(h, h)  top = ReduceMax<keepdims = 0>(next)  d = Less(top, half) }}> }}"""
    module = wrap(tr.onnx.load(model(text, yes=True, half=np.float32(0.5))))
    assert module(tr.ones(3) / 64).tolist() == [0.5] * 3
    with pytest.raises(error, match=r"1,?000,?000"):
        module(tr.zeros(3)).numpy()
