"""From a list of nodes to a graph: each name made once, constants as weights, and the nodes in order."""

import graphlib
from collections.abc import Iterable

import numpy as np

from treadle._errors import FormatError
from treadle.onnx._model import Declaration, Graph, Node, Weight
from treadle.onnx._operators import kinds
from treadle.onnx._phases import with_true_phases

_CONSTANTS = {
    "value_int": ("an integer", "i8"),
    "value_ints": ("integers", "i8"),
    "value_float": ("a float", "f4"),
    "value_floats": ("floats", "f4"),
    "value_string": ("a string", "O"),
    "value_strings": ("strings", "O"),
}


def assemble(
    nodes: list[Node],
    inputs: Iterable[Declaration],
    outputs: Iterable[Declaration],
    weights: dict[str, Weight],
) -> Graph:
    inputs, outputs = tuple(inputs), tuple(outputs)
    given = {declared.name for declared in inputs} | weights.keys()
    makers: dict[str, Node] = {}
    for node in nodes:
        for name in filter(None, node.outputs):
            if name in makers or name in given:
                raise FormatError(f"{node} makes {name!r}, which is already defined")
            makers[name] = node
    reads: dict[Node, list[str]] = {}
    for node in nodes:
        if node.operator == "Constant" and len(node.outputs) == 1:
            weights[node.outputs[0]] = _constant(node)
            makers.pop(node.outputs[0], None)
        else:
            reads[node] = node.reads
    wanted = [name for names in reads.values() for name in names] + [declared.name for declared in outputs]
    free = [name for name in wanted if name not in makers and name not in weights and name not in given]
    sources = {node: [makers[name] for name in names if name in makers] for node, names in reads.items()}
    constants = frozenset(weights.keys() - given)
    ordered = tuple(with_true_phases(_sorted(sources), weights))
    return Graph(ordered, inputs, outputs, weights, constants, tuple(dict.fromkeys(free)))


def _constant(node: Node) -> Weight:
    match list(node.attributes.items()):
        case [(_, Weight() as weight)]:
            return weight
        case [(key, value)] if key in _CONSTANTS and kinds.fits(value, _CONSTANTS[key][:1]):
            return Weight(np.array(value, _CONSTANTS[key][1]))
    raise FormatError(
        f"{node} needs one value of the kind named, but has the attributes {list(node.attributes)}"
    )


def _sorted(sources: dict[Node, list[Node]]) -> tuple[Node, ...]:
    """The file's order if that is valid, as the standard asks. Some exporters do not keep to it."""
    position = {node: number for number, node in enumerate(sources)}
    if all(position[source] < position[node] for node in sources for source in sources[node]):
        return tuple(sources)
    try:
        return tuple(graphlib.TopologicalSorter(sources).static_order())
    except graphlib.CycleError as error:
        raise FormatError(f"{error.args[1][0]} depends on its own result") from None
