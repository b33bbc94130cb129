"""Finding everything in a graph that Treadle cannot run, so that it is all reported at once."""

from collections import defaultdict
from collections.abc import Iterator

from onnx import helper

from treadle._errors import UnsupportedError
from treadle._graph.dtypes import DType
from treadle.onnx._arrays import declared_dtype
from treadle.onnx._model import Graph, Node, Weight
from treadle.onnx._operators import registry
from treadle.onnx._values import ELEMENTS

NAMES_SHOWN = 5

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")
_REFUSED_TYPES = {
    code: dtype for code in helper.get_all_tensor_dtypes() if (dtype := declared_dtype(code)) not in ELEMENTS
}
_ONNXRUNTIME_OPERATORS = ("com.microsoft.", "com.ms.internal.")
_ONNXRUNTIME_REMEDY = (
    "\nonnxruntime's tools wrote these into it. Use the model that it was made from, "
    "or optimize that for a CPU, with ORT_ENABLE_EXTENDED at most"
)


def unsupported(graph: Graph) -> dict[str, list[str]]:
    """From each thing that is not supported to the names of the nodes or values that use it."""
    found = defaultdict(list)
    for declared in graph.inputs:
        if "map" in declared.containers[:-1]:
            found[f"type {' of '.join(declared.containers)}"].append(declared.name)
        elif declared.dtype is not None and declared.dtype not in ELEMENTS:
            found[_element_type(declared.dtype)].append(declared.name)
    for inner in graph.walk():
        for name, weight in inner.weights.items():
            if weight.dtype not in ELEMENTS:
                found[_element_type(weight.dtype)].append(name)
        for node in inner.nodes:
            for problem in _problems(node):
                found[problem].append(node.name)
    return dict(found)


def require_support(graph: Graph) -> None:
    lines = []
    for problem, names in unsupported(graph).items():
        more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
        lines.append(f"\n  {problem}: {', '.join(map(repr, names[:NAMES_SHOWN]))}{more}")
    if lines:
        operators = (node.operator for inner in graph.walk() for node in inner.nodes if any(_problems(node)))
        if any(name.startswith(_ONNXRUNTIME_OPERATORS) for name in operators):
            lines.append(_ONNXRUNTIME_REMEDY)
        raise UnsupportedError(f"the model uses what Treadle does not support:{''.join(lines)}")


def _problems(node: Node) -> Iterator[str]:
    if node.body or node.serialized:
        return
    operator = registry.find(node.operator, node.opset)
    if operator is None:
        yield f"operator {node.operator!r} (opset {node.opset})"
        return
    if (extra := operator.needs) and not extra.installed:
        yield f"operator {node.operator!r}, until you run `pip install 'treadle[{extra.name}]'`"
    for position, name in operator.signature.absent.items():
        if any(node.inputs[position : position + 1]):
            yield f"input {name!r} of {node.operator}"
    for name, value in node.attributes.items():
        if not operator.signature.takes(name):
            yield f"attribute {name!r} of {node.operator} (opset {node.opset})"
        elif value not in operator.signature.choices.get(name, (value,)):
            yield f"{name}={value!r} of {node.operator}"
        elif isinstance(value, Weight) and value.dtype not in ELEMENTS:
            yield _element_type(value.dtype)
        elif name in _TYPE_ATTRIBUTES and value in _REFUSED_TYPES:
            yield _element_type(_REFUSED_TYPES[value])


def _element_type(dtype: DType) -> str:
    return f"element type {dtype}"
