"""From protobuf to the classes of `_model`. Each call of a function gets its own copy of the body."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import onnx
from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TypeProto, helper

from treadle import _limits
from treadle._errors import FormatError, UnsupportedError
from treadle._settings import current, settings
from treadle._tensor.tensor import Tensor
from treadle.onnx import _files
from treadle.onnx._arrays import ArrayReader, declared_dtype
from treadle.onnx._assembly import assemble
from treadle.onnx._model import Declaration, Graph, Model, Node, Value, Weight
from treadle.onnx._operators import registry
from treadle.onnx._strings import as_text
from treadle.onnx._values import Coded

_BYTES_PER_NODE = 1 << 10
"""Each call copies a function's names and constants too, so these count towards the limit on nodes."""
_DEFAULT_DOMAIN = ("", "ai.onnx")
_OUTLINE_BYTES = 1 << 26


def load_outline(source: _files.Source) -> Model:
    """For describing a model, which needs few of its values: large external data is mapped, not read."""
    with settings(memory_limit=min(current().memory_limit, _OUTLINE_BYTES)):
        return load_model(source)


def load_model(source: _files.Source) -> Model:
    """Read a model and check its structure. Whether its operators are supported is not asked yet."""
    return model_of(*_files.read(source))


def model_of(proto: onnx.ModelProto, arrays: ArrayReader) -> Model:
    opsets = _opsets(proto.opset_import)
    if proto.ir_version < 3:  # before opsets were declared
        opsets.setdefault("", 1)
    if opsets.get("", 1) > (newest := onnx.defs.onnx_opset_version()):
        raise UnsupportedError(f"unsupported opset version {opsets['']}: the newest known is {newest}")
    loader, scope = _Loader(arrays, proto.functions), _Scope(opsets)
    _check_size(loader.size(proto.graph.node, scope) if proto.functions else len(proto.graph.node))
    graph = loader.graph(proto.graph, scope)
    if graph.captures:
        raise FormatError(f"variable not found: nothing in the model defines {list(graph.captures)}")
    return Model(
        graph,
        opsets,
        proto.ir_version,
        _text(proto.producer_name),
        _text(proto.graph.name),
        _text(proto.domain),
        proto.model_version,
        _text(proto.doc_string),
        _text(proto.graph.doc_string),
        {_text(entry.key): _text(entry.value) for entry in proto.metadata_props},
    )


def typed_body(node: Node, inputs: Sequence[Value]) -> Graph:
    """The standard's function body for a node that is `serialized`, now that its inputs are known."""
    assert node.serialized is not None
    schema = standard_schema(node.operator, node.opset)
    version = _version(schema.context_dependent_function_opset_versions, node.opset)
    types = [_type_of(value).SerializeToString() for value in inputs]
    body = schema.get_context_dependent_function_with_opset_version(version, node.serialized, types)
    if not body:
        raise UnsupportedError("the standard defines no function body for these inputs")
    attributes = _defaults(schema) | {x.name: x for x in NodeProto.FromString(node.serialized).attribute}
    function = FunctionProto.FromString(body)
    del function.output[len(node.outputs) :]  # the body makes only those that the node lists
    scope = _Scope({"": onnx.defs.onnx_opset_version()} | {schema.domain: version})
    return _Loader(ArrayReader(), ()).function(function, scope, attributes)


@dataclass(frozen=True)
class _Scope:
    opsets: Mapping[str, int]
    attributes: Mapping[str, AttributeProto] = field(default_factory=dict)
    """Those of the call, inside a function."""
    depth: int = 0

    def deeper(self) -> _Scope:
        if self.depth == _limits.MOST_DEPTH:
            raise FormatError(f"subgraphs and functions recurse, or nest more than {self.depth} deep")
        return replace(self, depth=self.depth + 1)


class _Loader:
    def __init__(self, arrays: ArrayReader, functions: Iterable[FunctionProto]) -> None:
        self._arrays = arrays
        self._functions = {(_domain(x.domain), x.name, x.overload): x for x in functions}
        self._sizes: dict[tuple[str, str, str], int] = {}
        self._count = 0

    def size(self, nodes: Iterable[NodeProto], scope: _Scope) -> int:
        """How many nodes there will be, found without writing the functions out."""
        total = 0
        for node in nodes:
            key = _domain(node.domain), node.op_type, node.overload
            if key in self._functions and key not in self._sizes:
                function = self._functions[key]
                bulk = function.ByteSize() // _BYTES_PER_NODE
                self._sizes[key] = self.size(function.node, scope.deeper()) + bulk
            inner = [self.size(x.g.node, scope.deeper()) for x in node.attribute if x.HasField("g")]
            total += 1 + self._sizes.get(key, 0) + sum(inner)
        return total

    def graph(self, proto: GraphProto, scope: _Scope) -> Graph:
        weights = {_text(x.name): Weight(self._arrays.dense(x)) for x in proto.initializer}
        weights |= {_text(x.values.name): Weight(self._arrays.sparse(x)) for x in proto.sparse_initializer}
        inputs = [_declaration(x.name, x.type) for x in proto.input]
        for x in inputs:
            _limits.check_shape(f"input {x.name!r}", [n if isinstance(n, int) else 1 for n in x.shape or ()])
        outputs = [_declaration(x.name, x.type) for x in proto.output]
        return assemble([self._node(x, scope) for x in proto.node], inputs, outputs, weights)

    def function(self, proto: FunctionProto, scope: _Scope, given: Mapping[str, AttributeProto]) -> Graph:
        attributes = {x.name: x for x in proto.attribute_proto} | dict(given)
        scope = _Scope({**scope.opsets, **_opsets(proto.opset_import)}, attributes, scope.depth).deeper()
        nodes = [self._node(x, scope) for x in proto.node]
        inputs, outputs = ([Declaration(_text(name)) for name in x] for x in (proto.input, proto.output))
        body = assemble(nodes, inputs, outputs, {})
        if body.captures:
            raise FormatError(f"nothing in function {proto.name!r} defines {list(body.captures)}")
        return body

    def _node(self, proto: NodeProto, scope: _Scope) -> Node:
        domain, given = _domain(proto.domain), _resolved(proto.attribute, scope)
        # `size` cannot see the graphs and tensors that are passed to a function.
        passed = sum([x.ByteSize() for x in given.values()]) if scope.attributes else 0
        self._count += 1 + passed // _BYTES_PER_NODE
        _check_size(self._count)
        inputs, outputs = tuple(map(_text, proto.input)), tuple(map(_text, proto.output))
        operator = f"{domain}.{_text(proto.op_type)}" if domain else _text(proto.op_type)
        name = _text(proto.name) or next(filter(None, outputs), operator)
        if not domain and "" not in scope.opsets:
            raise FormatError("the model declares no opset for the default domain; it may be truncated")
        opset = scope.opsets.get(domain, 1)
        if function := self._functions.get((domain, proto.op_type, proto.overload)):
            return Node(name, operator, opset, inputs, outputs, {}, self.function(function, scope, given))
        body = serialized = None
        if not registry.find(operator, opset) and (schema := standard_schema(operator, opset)):
            if schema.has_context_dependent_function:
                call = helper.make_node(
                    schema.name, inputs, [output or "unused" for output in outputs], domain=domain
                )
                call.attribute.extend(given.values())
                serialized = call.SerializeToString()
            elif schema.has_function:
                version = _version(schema.function_opset_versions, opset)
                function = FunctionProto.FromString(schema.get_function_with_opset_version(version))
                body = self.function(function, scope, _defaults(schema) | given)
        # Tools keep notes of their own under such names, which ONNX's checker passes over.
        attributes = {key: self._attribute(x, scope) for key, x in given.items() if not key.startswith("__")}
        return Node(name, operator, opset, inputs, outputs, attributes, body, serialized)

    def _attribute(self, proto: AttributeProto, scope: _Scope) -> Any:
        if proto.type == AttributeProto.UNDEFINED or proto.type not in AttributeProto.AttributeType.values():
            raise FormatError(f"attribute {proto.name!r} has no type")
        # A forest's lists have millions of items, and a slice is the quick way to them.
        if proto.type in (AttributeProto.INTS, AttributeProto.FLOATS):
            return tuple(proto.ints[:] if proto.type == AttributeProto.INTS else proto.floats[:])
        if proto.type == AttributeProto.STRINGS:
            return tuple(map(functools.cache(as_text), proto.strings[:]))
        if isinstance(value := helper.get_attribute_value(proto), list):
            return tuple([self._convert(item, scope) for item in value])
        return self._convert(value, scope)

    def _convert(self, value: Any, scope: _Scope) -> Any:
        match value:
            case int() | float():
                return value
            case bytes():
                return as_text(value)
            case onnx.TensorProto():
                return Weight(self._arrays.dense(value))
            case onnx.SparseTensorProto():
                return Weight(self._arrays.sparse(value))
            case GraphProto():
                return self.graph(value, scope.deeper())
        return _declaration("", value)


def _check_size(count: int) -> None:
    _limits.check_count("the model, with its functions written out,", count, "nodes", _limits.MOST_NODES)


def _text(field: str | bytes) -> str:
    """Protobuf gives bytes for a string that is not UTF-8, as some exporters on Windows write them."""
    return field if isinstance(field, str) else field.decode(errors="backslashreplace")


def standard_schema(operator: str, opset: int) -> Any:
    """ONNX's description of an operator of one of its own domains, or None."""
    domain, _, name = operator.rpartition(".")
    known = operator.isascii() and 0 < opset < 1 << 31 and onnx.defs.has(name, opset, domain)
    return onnx.defs.get_schema(name, opset, domain) if known else None


def _resolved(attributes: Iterable[AttributeProto], scope: _Scope) -> dict[str, AttributeProto]:
    """The attributes by name, with references to those of the enclosing function followed."""
    found = {}
    for attribute in attributes:
        if not attribute.ref_attr_name:
            found[_text(attribute.name)] = attribute
        elif attribute.ref_attr_name in scope.attributes:
            found[_text(attribute.name)] = renamed = AttributeProto()
            renamed.CopyFrom(scope.attributes[attribute.ref_attr_name])
            renamed.name = _text(attribute.name)
    return found


def _defaults(schema: Any) -> dict[str, AttributeProto]:
    return {name: x.default_value for name, x in schema.attributes.items() if x.default_value.type}


def _version(versions: Sequence[int], opset: int) -> int:
    return max([version for version in versions if version <= opset], default=min(versions))


def _domain(name: str) -> str:
    return "" if name in _DEFAULT_DOMAIN else _text(name)


def _opsets(imports: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry.domain): entry.version for entry in imports}


def _type_of(value: Value) -> TypeProto:
    if isinstance(value, Tensor | Coded):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
    return (
        helper.make_sequence_type_proto(_type_of(value[0]))
        if isinstance(value, list) and value
        else TypeProto()
    )


def _declaration(name: str, proto: TypeProto) -> Declaration:
    containers: list[Literal["optional", "sequence", "map"]] = []
    key = None
    while (kind := proto.WhichOneof("value")) in ("optional_type", "sequence_type", "map_type"):
        if kind == "map_type":
            containers.append("map")
            key, proto = declared_dtype(proto.map_type.key_type), proto.map_type.value_type
        else:
            containers.append("optional" if kind == "optional_type" else "sequence")
            proto = getattr(proto, kind).elem_type
    tensor, shape = proto.tensor_type, None
    if tensor.HasField("shape"):
        _limits.check_rank(f"value {name!r}", len(tensor.shape.dim))
        shape = tuple(
            axis.dim_value
            if axis.HasField("dim_value") and axis.dim_value >= 0
            else _text(axis.dim_param) or None
            for axis in tensor.shape.dim
        )
    dtype = declared_dtype(tensor.elem_type) if tensor.elem_type else None
    return Declaration(_text(name), dtype, shape, tuple(containers), key)
