"""The checks on a node refuse nothing that the standard's schema of its operator allows."""

import re

import ml_dtypes
import numpy as np
import onnx
import pytest

import treadle as tr
from treadle.onnx._loading import standard_schema
from treadle.onnx._model import Declaration, Graph, Weight
from treadle.onnx._operators import moving, registry
from treadle.onnx._values import Coded, Maps, Narrow, Strings

ATTRIBUTES = {
    "INT": 1,
    "FLOAT": 0.5,
    "STRING": "a",
    "INTS": (1,),
    "FLOATS": (0.5,),
    "STRINGS": ("a",),
    "TENSOR": Weight(np.zeros(1)),
    "GRAPH": Graph((), (), (), {}, frozenset(), ()),
    "TYPE_PROTO": Declaration(""),
}


NUMBERS_ONLY = {"Col2Im", "Dropout", "GridSample", "Resize", "Upsample"}
"""They compute with their elements, whatever the schema allows."""


def value_of(type_name):
    if type_name == "tensor(string)":
        return Strings(tr.zeros(1, dtype=tr.int64))
    if re.fullmatch(r"tensor\((u?int[24]|float[468]e.*)\)", type_name):
        return Narrow(tr.zeros(1, dtype=tr.int8), ml_dtypes.int4)
    kinds = {"tensor": tr.zeros(1), "seq": [], "optional": None, "map": Maps(tr.zeros(1), tr.zeros(1))}
    return kinds[type_name.partition("(")[0]]


def values_of(name, parameter):
    """One of each kind, starting with a plain tensor."""
    values = {type(x): x for x in map(value_of, parameter.types)}.values()
    values = [x for x in values if not (isinstance(x, Coded) and name in NUMBERS_ONLY)]
    values.sort(key=lambda x: not isinstance(x, tr.Tensor))
    return values + [None] * (parameter.option.name == "Optional")


def like(value, parameter, other, usual):
    return value if isinstance(value, Coded) and other.type_str == parameter.type_str else usual


@pytest.mark.parametrize("opset", range(7, onnx.defs.onnx_opset_version() + 1))
def test_valid_nodes_pass(opset):
    refused = []
    for name in registry.OPERATORS:
        schema, operator = standard_schema(name, opset), registry.find(name, opset)
        if schema is None or operator is None:
            continue
        signature = operator.signature
        every = {key: ATTRIBUTES[x.type.name] for key, x in schema.attributes.items() if signature.takes(key)}
        required = {key: x for key, x in every.items() if schema.attributes[key].required}
        options = [values_of(name, parameter) for parameter in schema.inputs]
        usual = [values[0] for values in options]
        try:
            signature.check_node(schema.min_input, required)
            signature.check_node(len(schema.inputs), every)
            for position, values in enumerate(options):
                for value in values:
                    earlier = zip(schema.inputs, usual[:position], strict=False)
                    inputs = [*[like(value, schema.inputs[position], *x) for x in earlier], value]
                    signature.check_inputs(moving.as_codes(name, inputs, {})[0])
        except tr.FormatError as error:
            refused.append(f"{name}: {error}")
    assert refused == []
