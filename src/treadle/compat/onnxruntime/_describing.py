"""The names, types and shapes that a session reports. Those of outputs are inferred, as onnxruntime's are."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import onnx
from onnx import GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto

from treadle._errors import FormatError
from treadle.compat.onnxruntime._elements import element_name
from treadle.compat.onnxruntime._exceptions import Fail, recast
from treadle.onnx._loading import _text

LARGEST_SETTING = 128
"""In elements. Inference reads a small initializer, such as a Reshape's sizes, and the shape of any other."""
_LIKE_THEIR_INPUT = """
    BiasGelu BiasSoftmax FastGelu Gelu QuickGelu RotaryEmbedding SimplifiedLayerNormalization
    SkipLayerNormalization SkipSimplifiedLayerNormalization"""
"""Operators of onnxruntime's own, which `onnx` cannot infer."""

Axes = list[int | str | None]


class _HandsOutCopies:
    """Clients write their batch size into a shape, and parse a map's values in place."""

    def __getattribute__(self, name: str) -> Any:
        value = super().__getattribute__(name)
        return value.copy() if name in ("shape", "custom_metadata_map") else value


@dataclass(frozen=True)
class NodeArg(_HandsOutCopies):
    name: str
    type: str
    shape: Axes


@dataclass(frozen=True)
class ModelMetadata(_HandsOutCopies):
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


class Description:
    """It keeps the model without its weights, since inference takes time that not every program needs."""

    def __init__(self, proto: ModelProto) -> None:
        graph = proto.graph
        weights = {x.name for x in graph.initializer} | {x.values.name for x in graph.sparse_initializer}
        self.inputs = [_argument(x) for x in graph.input if x.name not in weights]
        listed = proto.ir_version < 4  # every initializer had to be listed as an input
        self.initializers = [_argument(x) for x in graph.input if x.name in weights and not listed]
        self.metadata = ModelMetadata(
            _text(proto.producer_name),
            _text(graph.name),
            _text(proto.domain),
            _text(proto.doc_string),
            _text(graph.doc_string),
            proto.model_version if proto.HasField("model_version") else (1 << 63) - 1,
            {_text(entry.key): _text(entry.value) for entry in proto.metadata_props},
        )
        self._outline = _outline(proto).SerializeToString()

    def check(self) -> None:
        """Raise if what the model declares differs from what is inferred."""
        try:
            onnx.shape_inference.infer_shapes(self._outline, check_type=True, strict_mode=True)
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise recast(FormatError(str(error).strip()), Fail) from None

    @functools.cached_property
    def outputs(self) -> list[NodeArg]:
        model = ModelProto.FromString(self._outline)
        declared = list(ModelProto.FromString(self._outline).graph.output)
        names = {
            x.dim_param for graph in _graphs(model.graph) for value in _values(graph) for x in _dims(value)
        }
        _prepare(model)
        # onnxruntime follows the arithmetic on shapes only where it can fold it.
        fixed = all(isinstance(size, int) for x in self.inputs for size in x.shape)
        try:
            graph = onnx.shape_inference.infer_shapes(model, data_prop=fixed).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            return list(map(_argument, declared))
        inferred = {x.name: x for x in (*graph.output, *graph.value_info) if x.type.WhichOneof("value")}
        inputs = {x.name: x for x in self.inputs}
        return [inputs.get(x.name) or _merged(x, inferred.get(x.name, x), names) for x in declared]


def _outline(proto: ModelProto) -> ModelProto:
    source = proto.graph
    model = ModelProto(
        ir_version=proto.ir_version, opset_import=proto.opset_import, functions=proto.functions
    )
    for field in ("node", "input", "output", "value_info"):
        getattr(model.graph, field).extend(getattr(source, field))
    for tensor in source.initializer:
        if math.prod(tensor.dims) <= LARGEST_SETTING and not tensor.external_data:
            model.graph.initializer.append(tensor)
        else:
            bare = model.graph.initializer.add(dims=tensor.dims, data_type=tensor.data_type)
            bare.name, bare.data_location = _text(tensor.name), tensor.EXTERNAL
    return model


def _prepare(model: ModelProto) -> None:
    """Leave the outputs for inference to fill in, and say in ONNX's terms what others left open."""
    for graph in _graphs(model.graph):
        for axis in (x for value in _values(graph) for x in _dims(value) if x.dim_value < 0):
            axis.Clear()
        for node in graph.node:
            if node.op_type in _LIKE_THEIR_INPUT.split() and (node.domain or not onnx.defs.has(node.op_type)):
                node.CopyFrom(NodeProto(op_type="Identity", input=node.input[:1], output=node.output[:1]))
    outputs = {x.name for x in model.graph.output}
    others = [x for x in model.graph.value_info if x.name not in outputs]
    del model.graph.output[:], model.graph.value_info[:]
    model.graph.value_info.extend(others)


def _graphs(graph: GraphProto) -> Iterator[GraphProto]:
    yield graph
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _graphs(attribute.g)


def _values(graph: GraphProto) -> list[ValueInfoProto]:
    return [*graph.input, *graph.output, *graph.value_info]


def _tensor(kind: TypeProto) -> TypeProto.Tensor:
    return kind.optional_type.elem_type.tensor_type if kind.HasField("optional_type") else kind.tensor_type


def _dims(value: ValueInfoProto) -> list[onnx.TensorShapeProto.Dimension]:
    return list(_tensor(value.type).shape.dim)


def _argument(value: ValueInfoProto) -> NodeArg:
    shape = [
        x.dim_value if x.HasField("dim_value") and x.dim_value >= 0 else _text(x.dim_param) or None
        for x in _dims(value)
    ]
    return NodeArg(_text(value.name), _type_name(value.type), list(shape))


def _merged(declared: ValueInfoProto, inferred: ValueInfoProto, names: set[str]) -> NodeArg:
    """A number beats a name, and a declared name an inferred one. Where the two clash, nothing is known."""
    theirs, ours = _argument(declared), _argument(inferred)
    found = [None if isinstance(x, str) and x not in names else x for x in ours.shape]
    if not _tensor(inferred.type).HasField("shape"):
        shape = theirs.shape
    elif not _tensor(declared.type).HasField("shape"):
        shape = found
    else:
        shape = list(map(_merged_axis, theirs.shape, found)) if len(found) == len(theirs.shape) else []
    return NodeArg(theirs.name, ours.type if "undefined" in theirs.type else theirs.type, list(shape))


def _merged_axis(declared: int | str | None, inferred: int | str | None) -> int | str | None:
    if isinstance(inferred, int):
        return None if isinstance(declared, int) and declared != inferred else inferred
    return inferred if declared is None else declared


def _type_name(kind: TypeProto) -> str:
    match kind.WhichOneof("value"):
        case "sequence_type":
            return f"seq({_type_name(kind.sequence_type.elem_type)})"
        case "optional_type":
            return f"optional({_type_name(kind.optional_type.elem_type)})"
        case "map_type":
            return f"map({element_name(kind.map_type.key_type)},{_type_name(kind.map_type.value_type)})"
        case "sparse_tensor_type":
            return f"sparse_tensor({element_name(kind.sparse_tensor_type.elem_type)})"
    return f"tensor({element_name(kind.tensor_type.elem_type)})"
