import json

import pytest

import treadle as tr
from treadle.compat import mxnet as mx

DATA = {"op": "null", "name": "data", "inputs": []}


def text(op, *more, inputs=((0, 0),), **attributes):
    nodes = [DATA, {"op": op, "name": "first", "attrs": attributes, "inputs": inputs}, *more]
    return json.dumps({"nodes": nodes, "heads": [[len(nodes) - 1, 0]]})


def result(graph):
    return graph.eval(data=mx.nd.array([[1, -2], [5, 3]]))[0].asnumpy().tolist()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_loads_as_editors_save_it(tmp_path, encoding):
    path = tmp_path / "net-symbol.json"
    path.write_text(text("Reshape", shape="[4L]", lr_mult="2") + "\r\n", encoding)
    assert result(mx.sym.load(path)) == [1, -2, 5, 3]


def test_the_oldest_argmax_reads_minus_one_as_no_axis():
    assert result(mx.sym.load_json(text("argmax", axis="-1"))) == [2]
    assert result(mx.sym.load_json(mx.sym.var("data").argmax(axis=-1).tojson())) == [0, 0]


@pytest.mark.parametrize(
    "damaged",
    [
        text("relu")[:-9],
        "",
        "[]",
        "[" * 100_000,
        '{"nodes": []}',
        '{"nodes": [], "heads": []}',
        text("relu", inputs=[[1, 0]]),
        text("relu", inputs=[[-1, 0]]),
        text("clip", a_min=0),
    ],
    ids=range(9),
)
def test_what_is_not_a_whole_graph_is_refused_at_once(damaged):
    with pytest.raises(tr.TreadleError, match="not the JSON of a whole MXNet symbol"):
        mx.sym.load_json(damaged)


@pytest.mark.parametrize(
    ("graph", "named"),
    [
        (text("_contrib_Unheard"), "_contrib_Unheard"),
        (text("relu", sharpness="2"), "sharpness"),
        (text("_plus_scalar", scalar="1 + 1"), "'scalar' cannot be"),
        (text("split", num_outputs="4000000000000"), "num_outputs"),
    ],
    ids=["operator", "attribute", "expression", "count"],
)
def test_a_module_names_what_it_cannot_run(graph, named):
    with pytest.raises(tr.TreadleError, match=named):
        mx.mod.Module(mx.sym.load_json(graph))


def test_an_unknown_operator_can_be_cut_off():
    graph = mx.sym.load_json(text("relu", {"op": "Unheard", "name": "last", "inputs": [[1, 0]]}))
    assert result(graph.get_internals()["first_output"]) == [[1, 0], [5, 3]]
    with pytest.raises(ValueError, match="first_output"):
        graph.get_internals()["first"]


def test_a_long_chain_needs_no_recursion():
    graph = mx.sym.var("data")
    for _ in range(1500):
        graph = mx.sym.identity(graph)
    assert result(mx.sym.load_json((1 - graph).tojson())) == [[0, 3], [-4, -2]]


def test_json_that_was_read_with_its_byte_order_mark_loads():
    assert mx.sym.load_json("\ufeff" + mx.sym.var("x").tojson()).list_arguments() == ["x"]
