"""Damaged ONNX models, symbols and NetDefs, and running them.

They start as the tiny calls of the operator tests, so that damage reaches every operator.
"""

import functools
import json
import lzma
import pickle
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

import treadle as tr
import treadle.compat.mxnet as mx
from tests.fuzz import mutations
from tests.onnx import test_node_cases
from tests.onnx.building import floats, model
from treadle.compat.caffe2._operators.registry import DEFINITIONS
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python import core, workspace
from treadle.compat.mxnet._operators import OPERATORS
from treadle.compat.mxnet.symbol._nodes import spell
from treadle.onnx._operators import registry

TESTS = Path(__file__).parents[1]
DTYPES = ["float32", "float64", "float16", "int64", "int32", "uint8", "int8", "bool"]
NESTED = """g (float[N] x, bool c) => (float[N] y, float[M, N] rows) {
    s = local.scale<by = 2.0>(x, w)
    y = If(c) <then_branch = t () => (float[N] r) { r = local.twice(s) },
               else_branch = e () => (float[N] r) { r = Mul(s, v) }>
    rows = Loop(trips, c) <body = b (int64 i, bool go) => (bool more, float[N] row) {
        more = Identity(go)  row = Add(y, v)
    }>
}
<domain: "local", opset_import: ["": 18]>
scale <by> (a, b) => (c) { k = Constant<value_float: float = @by>()  p = Mul(a, k)  c = Add(p, b) }
<domain: "local", opset_import: ["": 18, "local": 1]>
twice (a) => (b) { b = local.scale<by = 1.0>(a, a) }
"""


def other_array(random, array):
    """One with another shape, dtype or element."""
    match random.randrange(4):
        case 0 | 1 if array.dtype.hasobject:
            return np.ones(array.shape, random.choice(DTYPES))
        case 2 | 3 if array.dtype.hasobject:
            return np.full(mutations.other_shape(random, array.shape), random.choice(mutations.TEXTS), object)
        case 0:
            return array.astype(random.choice(DTYPES))
        case 1 | 2 if array.size:
            array, whole = array.copy(), array.dtype.kind in "biu"
            value = mutations.integer(random) if whole else random.choice(mutations.FLOATS)
            array.flat[random.randrange(array.size)] = np.array(value).astype(array.dtype)
            return array
    return np.resize(array, mutations.other_shape(random, array.shape))


def _recorded(library):
    paths = sorted((TESTS / "compat" / library / "recorded").glob("*.json.xz"))
    cases = [case for path in paths for case in json.loads(lzma.decompress(path.read_bytes()))]
    return [case for case in cases if all(len(x["data"]) < 500 for x in case["inputs"])]


def _inputs(case):
    return {
        f"x{n}": np.array([float(v) if isinstance(v, str) else v for v in x["data"]], x["dtype"]).reshape(
            x["shape"]
        )
        for n, x in enumerate(case["inputs"])
    }


def _damage_feeds(random, feeds):
    if feeds:
        name = random.choice(list(feeds))
        if isinstance(feeds[name], np.ndarray):
            feeds[name] = other_array(random, feeds[name])


def _times(random):
    return range(random.choice([1, 1, 2, 3]))


@functools.cache
def onnx_seeds():
    (folder := TESTS.parent / ".pytest_cache/d/node_cases").mkdir(parents=True, exist_ok=True)
    cases = sorted(test_node_cases.cases(folder).items())
    return [case for name, case in cases if len(case) < 4000 and "expanded" not in name]


def _nested_model(folder):
    """With functions, subgraphs, and sparse and external weights."""
    proto = model(NESTED, w=floats(1, 2), trips=np.int64(2))
    parts = numpy_helper.from_array(floats(5), "v"), numpy_helper.from_array(np.array([1]))
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(*parts, [2]))
    weight = proto.graph.initializer[0]
    (folder / "weights").write_bytes(weight.raw_data)
    onnx.external_data_helper.set_external_data(weight, "weights", 0, 8)
    weight.ClearField("raw_data")
    return proto, {"x": floats(3, 4), "c": np.array(True)}


def _add_attribute(random, node):
    known = onnx.defs.get_schema(node.op_type).attributes if onnx.defs.has(node.op_type) else {}
    name = random.choice([*known] or ["axis"])
    values = {
        "INT": mutations.integer(random),
        "INTS": [mutations.integer(random) for _ in range(random.randint(1, 4))],
        "FLOAT": random.choice(mutations.FLOATS),
        "FLOATS": random.sample(mutations.FLOATS, 2),
        "STRING": random.choice(mutations.TEXTS),
        "STRINGS": random.sample(mutations.TEXTS, 2),
        "TENSOR": numpy_helper.from_array(floats(1)),
    }
    kind = known[name].type.name if known and random.random() < 0.8 else None
    node.attribute.append(
        helper.make_attribute(name, values[kind if kind in values else random.choice([*values])])
    )


def onnx_model(random, folder):
    if random.random() < 0.15:
        proto, feeds = _nested_model(folder)
    else:
        proto, data_sets, *_ = pickle.loads(random.choice(onnx_seeds()))
        values = test_node_cases.as_value(list(data_sets[0][0]))
        feeds = dict(zip([x.name for x in proto.graph.input], values, strict=False))
    graph, raw = proto.graph, random.random() < 0.2
    kinds = [] if raw else [random.randrange(10) for _ in _times(random)]
    for _ in range(sum(kind < 3 for kind in kinds)):
        _damage_feeds(random, feeds)
    for declared in list(graph.input):  # an input is as the file says, or becomes a weight
        if isinstance(array := feeds.get(declared.name), np.ndarray) and declared.type.HasField(
            "tensor_type"
        ):
            tensor = numpy_helper.from_array(array, declared.name)
            declared.type.CopyFrom(helper.make_tensor_type_proto(tensor.data_type, array.shape))
            if random.random() < 0.4:
                graph.initializer.append(tensor)
                graph.input.remove(declared)
                del feeds[declared.name]
    nodes = [x for x in mutations.messages(proto) if isinstance(x, onnx.NodeProto)]
    words = [word for node in nodes for word in (*node.input, *node.output, node.op_type, node.domain)]
    for kind in sorted(kinds):
        node = random.choice(nodes)
        match kind:
            case 3 if random.random() < 0.5:
                proto.opset_import[0].version = random.randrange(1, 26)
            case 3:
                node.op_type = random.choice(sorted(registry.OPERATORS))
                if random.random() < 0.7:
                    node.ClearField("attribute")
            case 4 | 5:
                _add_attribute(random, node)
            case 6 | 7:
                mutations.damage_message(random, node, words)
            case 8 | 9:
                mutations.damage_message(random, proto, words)
    data = proto.SerializeToString()
    (path := folder / "model.onnx").write_bytes(mutations.damage_bytes(random, data) if raw else data)
    as_module = random.random() < 0.25

    def read():
        if not as_module:
            return tr.Runner(path).run(feeds)
        return tr.eval(tr.onnx.load(path)(**feeds))

    return read


@functools.cache
def symbol_seeds():
    return [x for x in _recorded("mxnet") if x["op"].removeprefix("nd.") in OPERATORS and not x.get("args")]


def _symbol_attribute(random):
    items = [mutations.integer(random) for _ in range(random.randrange(5))]
    number = mutations.integer(random)
    odd = random.choice([*mutations.FLOATS, *mutations.TEXTS, *DTYPES, "True"])
    return spell(random.choice([number, number, number, items, items, odd]))


def symbol(random, folder):
    case = random.choice(symbol_seeds())
    feeds, operator = _inputs(case), case["op"].removeprefix("nd.")
    attributes = {key: spell(value) for key, value in case["kwargs"].items()}
    node = {
        "op": operator,
        "name": "y",
        "attrs": attributes,
        "inputs": [[n, 0, 0] for n in range(len(feeds))],
    }
    nodes = [{"op": "null", "name": name, "attrs": {}, "inputs": []} for name in feeds]
    graph = {
        "nodes": [*nodes, node],
        "heads": [[len(feeds), 0, 0]],
        "attrs": {"mxnet_version": ["int", 10901]},
    }
    raw = random.random() < 0.1
    for kind in [] if raw else sorted(random.randrange(10) for _ in _times(random)):
        match kind:
            case 0 | 1 | 2:
                _damage_feeds(random, feeds)
            case 3:
                node["op"] = random.choice(sorted(OPERATORS))
                node["attrs"] = {
                    key: x for key, x in attributes.items() if key in OPERATORS[node["op"]].readers
                }
            case 4 | 5 | 6 | 7:
                keys = [*OPERATORS[node["op"]].readers] or ["__shape__", "__init__", "__dtype__"]
                holder = random.choice(graph["nodes"]) if keys[0].startswith("__") else node
                holder["attrs"][random.choice(keys)] = _symbol_attribute(random)
            case _:
                mutations.damage_tree(random, graph)
    data = json.dumps(graph).encode()
    (path := folder / "symbol.json").write_bytes(mutations.damage_bytes(random, data) if raw else data)
    use = random.randrange(5)

    def read():
        loaded = mx.sym.load(path)
        if use == 2:
            loaded.list_arguments(), loaded.list_outputs(), loaded.get_internals(), loaded.tojson()
        arrays = {name: mx.nd.array(x, dtype=x.dtype) for name, x in feeds.items()}
        if use == 0:
            return loaded.infer_shape(*[x.shape for x in feeds.values()][:1])
        if use == 1:
            results = mx.gluon.SymbolBlock.imports(path, list(feeds))(*arrays.values())
        else:
            results = loaded.eval(**arrays)
        return [x.asnumpy() for x in (results if isinstance(results, list) else [results])]

    return read


@functools.cache
def net_seeds():
    return _recorded("caffe2")


def net(random, folder):
    case = random.choice(net_seeds())
    feeds = _inputs(case)
    outputs = [f"y{n}" for n in range(case.get("num_outputs") or len(case.get("outputs", "y")))]
    op = core.CreateOperator(case["op"], list(feeds), outputs, **case["kwargs"])
    proto = caffe2_pb2.NetDef(name="net", op=[op], external_input=list(feeds), external_output=outputs)
    if "in_grads" in case and random.random() < 0.2:
        proto.op.extend(
            core.GradientRegistry.GetGradientForOp(op, outputs[:1] + [None] * (len(outputs) - 1))[0]
        )
        proto.external_output.extend(proto.op[-1].output)
    words, raw = [*feeds, *outputs, *case["kwargs"]], random.random() < 0.15
    for kind in [] if raw else sorted(random.randrange(10) for _ in _times(random)):
        op = random.choice(proto.op or [op])
        match kind:
            case 0 | 1 | 2:
                _damage_feeds(random, feeds)
            case 3:
                op.type = random.choice(sorted(DEFINITIONS))
                op.ClearField("arg")
            case 4:  # an argument that the operator has in another call
                other = random.choice([x for x in net_seeds() if x["op"] == case["op"]])
                op.arg.extend(core.CreateOperator("", [], [], **other["kwargs"]).arg[:1])
            case 5 | 6 | 7 if op.arg:
                mutations.damage_message(random, random.choice(op.arg), words)
            case _:
                mutations.damage_message(random, proto, words)
    data = proto.SerializeToString()
    (path := folder / "net.pb").write_bytes(mutations.damage_bytes(random, data) if raw else data)
    once = random.random() < 0.5

    def read():
        workspace.ResetWorkspace()
        if not once:
            return workspace.Predictor(b"", path.read_bytes()).run(feeds)
        for name, array in feeds.items():
            workspace.FeedBlob(name, array)
        workspace.RunNetOnce(path.read_bytes())
        return workspace.FetchBlobs(workspace.Blobs())

    return read
