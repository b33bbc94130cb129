"""Preparing features: numbers, categories and maps."""

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

import treadle as tr
from tests.onnx.operators.nodes import between, each, each_refusal, floats, ints, ml, normal, strings
from treadle.onnx import backend

X = floats([[-1, -4], [3, np.nan], [0, 0], [2, 5]])
WORDS = strings([["b", "new"], ["", "a"]])
SPARSE = [-(2**63), 5, 10**12, 2**63 - 1]


@each(
    *[ml("Scaler", X.astype(dtype), offset=[1.0, 2], scale=[0.5, 3]) for dtype in ("f4", "f8")],
    ml("Scaler", between(0, 9, 3), offset=[1.0], scale=[0.5]),
    ml("Imputer", X, imputed_value_floats=[8.0, 9], replaced_value_float=np.nan),
    ml("Imputer", X, imputed_value_floats=[8.0], replaced_value_float=0.0),
    ml("Imputer", between(0, 3, 4, 2), imputed_value_int64s=[8, 9], replaced_value_int64=1),
    *[ml("Normalizer", x, norm=norm) for norm in ("MAX", "L1", "L2") for x in (X, ints([3, -4]))],
    ml("Binarizer", normal(2, 3), threshold=0.1),
    ml("FeatureVectorizer", normal(2, 3), normal(2, 1), normal(2, 2, 2), inputdimensions=[2, 3, 4]),
    ml("FeatureVectorizer", ints([1, 2]), inputdimensions=[2]),
    ml("ArrayFeatureExtractor", normal(2, 3, 4), ints([3, 0])),
    ml("ArrayFeatureExtractor", WORDS.ravel(), ints([[3, 0], [1, 1]])),
    ml("OneHotEncoder", WORDS, cats_strings=["a", "b", "c"]),
    ml("OneHotEncoder", WORDS, cats_strings=["a", "b", "new", ""], zeros=0),
    ml("OneHotEncoder", floats([-1.5, 3, 0, np.nan]), cats_int64s=[3, -1, 0]),
    ml("OneHotEncoder", ints([*SPARSE, 6]), cats_int64s=SPARSE[::-1]),
    ml("CategoryMapper", WORDS, cats_strings=["a", "b"], cats_int64s=[7, 9], default_int64=4),
    ml("CategoryMapper", ints([9, 8]), cats_strings=["a", "b"], cats_int64s=[7, 9]),
    ml("LabelEncoder", WORDS, classes_strings=["a", "b"]),
    ml("LabelEncoder", ints([1, 2, -1]), classes_strings=["a", "b"], default_string="?"),
    ml("LabelEncoder", WORDS, version=2, keys_strings=["a", "b"], values_floats=[0.5, 2]),
    ml("LabelEncoder", WORDS, version=2, keys_strings=["a", "b"], values_strings=["new", "z"]),
    ml("LabelEncoder", ints([*SPARSE, 0]), version=2, keys_int64s=SPARSE, values_int64s=[1, 2, 3, 4]),
    ml("LabelEncoder", X, version=4, keys_floats=[-0.0, np.nan, 3, 3], values_strings=list("abcd")),
    ml(
        "LabelEncoder",
        np.array([0.1, 0.2]),
        version=4,
        keys_tensor=numpy_helper.from_array(np.array([0.1])),
        values_tensor=numpy_helper.from_array(strings(["a"])),
        default_tensor=numpy_helper.from_array(strings(["z"])),
    ),
)
def test_agrees_with_onnxruntime(node):
    node.check_against_onnxruntime()


@pytest.mark.parametrize("labels", [{"classlabels_strings": ["a", "b"]}, {"classlabels_int64s": [7, 3]}])
def test_scores_are_zipped_with_their_labels(labels):
    [keys] = labels.values()
    [maps] = ml("ZipMap", floats([[1, 2], [3, 4]]), **labels).run()
    assert maps == [dict(zip(keys, row, strict=True)) for row in [[1.0, 2.0], [3.0, 4.0]]]
    assert [type(x) for x in next(iter(maps[0].items()))] == [type(keys[0]), float]
    assert ml("ZipMap", floats([1, 2]), **labels).run() == [maps[:1]]
    assert ml("ZipMap", normal(0, 2), **labels).run() == [[]]


def test_the_backend_runs_a_lone_node_at_the_newest_opset():
    node = helper.make_node(
        "LabelEncoder", ["x"], ["y"], domain="ai.onnx.ml", keys_strings=["a"], values_int64s=[3]
    )
    assert backend.run_node(node, [strings(["a", "b"])])[0].tolist() == [3, -1]


def on_map(operator, key, value, **attributes):
    proto = ml(operator, X, **attributes).model
    element = helper.make_tensor_type_proto(getattr(TensorProto, value), None)
    proto.graph.input[0].type.CopyFrom(helper.make_map_type_proto(getattr(TensorProto, key), element))
    return proto


@pytest.mark.parametrize(
    ("proto", "feed"),
    [
        (
            on_map("DictVectorizer", "STRING", "FLOAT", string_vocabulary=list("acba")),
            {"a": 4.0, "z": 1.0, "c": 8.0},
        ),
        (on_map("DictVectorizer", "INT64", "FLOAT", int64_vocabulary=[5, 1]), {1: 2.5}),
        *[
            (
                on_map("CastMap", "INT64", "FLOAT", cast_to=to, map_form=form, max_map=4),
                {3: 2.5, 1: -1.75, 9: 1.0},
            )
            for to in ("TO_FLOAT", "TO_INT64", "TO_STRING")
            for form in ("DENSE", "SPARSE")
        ],
    ],
)
def test_a_map_becomes_a_row_as_in_onnxruntime(proto, feed):
    [expected] = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x0": feed})
    np.testing.assert_array_equal(tr.Runner(proto).run({"x0": feed})["y0"], expected, strict=True)


def test_maps_may_hold_strings_or_nothing():
    runner = tr.Runner(on_map("DictVectorizer", "INT64", "STRING", int64_vocabulary=[5, 1]))
    assert [runner.run({"x0": x})["y0"].tolist() for x in ({1: "a"}, {})] == [[["", "a"]], [["", ""]]]
    runner = tr.Runner(on_map("CastMap", "INT64", "STRING"))
    assert runner.run({"x0": {2: "1.5", 1: "7"}})["y0"].tolist() == [[7, 1.5]]


@each_refusal(
    (ml("Scaler", X, offset=[1.0, 2, 3]), "offset has 3 values"),
    (ml("ArrayFeatureExtractor", X, ints([-1])), "index -1 is out of range"),
    (ml("OneHotEncoder", WORDS, cats_strings=["a", "b", ""], zeros=0), "the category 'new' is unknown"),
    (ml("OneHotEncoder", ints([1, 4]), cats_int64s=[1], zeros=0), "the category 4 is unknown"),
    (ml("OneHotEncoder", WORDS, cats_int64s=[1]), "given string, but looks up int64"),
    (ml("LabelEncoder", WORDS, version=2, keys_strings=["a"], values_int64s=[1, 2]), "as many values"),
    (ml("ZipMap", X, classlabels_int64s=[1]), "a column for each of the 1 labels"),
    (ml("Scaler", WORDS), "must be a tensor, not a tensor of strings"),
)
def test_refuses(node, message):
    node.check_refused(message)
