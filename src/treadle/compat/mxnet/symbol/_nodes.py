"""The nodes of a symbolic graph, and its JSON in every spelling that MXNet has used."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from treadle import FormatError
from treadle.compat._engine import limits
from treadle.compat.mxnet._operators import OPERATORS, find
from treadle.compat.mxnet._operators.table import ShapeRule

VARIABLE = "null"

_OLD_HINT = re.compile(r"(.*_)?(ctx_group|lr_mult|wd_mult|force_mirroring|mirror_stage)")


@dataclass(eq=False)
class Node:
    operator: str
    name: str
    attributes: dict[str, str] = field(default_factory=dict)
    operands: list[Output] = field(default_factory=list)
    _arguments: dict[str, Any] | None = field(default=None, init=False, repr=False)

    @property
    def arguments(self) -> dict[str, Any]:
        """The operator's attributes as Python values, with the defaults."""
        if self._arguments is None:  # the lock of a `cached_property` could be held across a fork
            self._arguments = find(self.operator).parse(self.attributes)
        return self._arguments

    def implied_inputs(self) -> Mapping[str, ShapeRule]:
        return find(self.operator).implied(self.arguments)

    # An operator that is not implemented is refused only when it is needed: it may yet be cut off.

    def output_names(self) -> list[str]:
        if self.operator == VARIABLE:
            return [self.name]
        known = OPERATORS.get(self.operator)
        return [f"{self.name}_{end}" for end in (known.outputs(self.arguments) if known else ["output"])]

    def states(self) -> list[Node]:
        """The operands that it writes to."""
        known = OPERATORS.get(self.operator)
        return [x.node for position, x in enumerate(self.operands) if known and position in known.states]

    def input_name(self, position: int) -> str | None:
        names = OPERATORS[self.operator].inputs if self.operator in OPERATORS else ()
        return names[position] if position < len(names) else None


class Output(NamedTuple):
    node: Node
    number: int = 0


def ancestry(heads: Sequence[Output]) -> list[Node]:
    """Each node after its operands, from left to right: the order in which MXNet lists arguments."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(head.node, False) for head in reversed(heads)]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack += [(node, True), *[(operand.node, False) for operand in reversed(node.operands)]]
    return order


def labels(nodes: list[Node]) -> set[str]:
    """The variables that only output layers read, for their gradients. Inference needs no value for them."""
    uses = [
        (operand.node.name, node.input_name(position) == "label" and "label" in node.implied_inputs())
        for node in nodes
        for position, operand in enumerate(node.operands)
        if operand.node.operator == VARIABLE
    ]
    return {name for name, _ in uses} - {name for name, as_label in uses if not as_label}


def spell(value: Any) -> str:
    """An attribute as a symbol file has it."""
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    return f"({', '.join(map(str, value))})" if isinstance(value, list | tuple) else str(value)


def marked(attributes: Mapping[str, str], all_hints: bool = False) -> dict[str, str]:
    """With hints such as `lr_mult` spelled `__lr_mult__`, which operators pass over."""
    return {
        f"__{name.strip('_')}__" if all_hints or _OLD_HINT.fullmatch(name) else name: text
        for name, text in attributes.items()
    }


def read(text: str | bytes, source: str) -> list[Output]:
    """The heads of a graph."""
    try:
        graph = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        limits.check_count(source, len(graph["nodes"]), "nodes", limits.MOST_NODES)
        version = graph.get("attrs", {}).get("mxnet_version", ["int", 800])[1]
        nodes: list[Node] = []
        for entry in graph["nodes"]:
            nodes.append(_upgraded(_node(entry, nodes), version))
        if not graph["heads"]:
            raise ValueError("it has no outputs")
        return [_output(head, nodes) for head in graph["heads"]]
    except FormatError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise FormatError(f"{source} is not the JSON of a whole MXNet symbol: {problem}") from None


def _node(entry: Any, earlier: list[Node]) -> Node:
    oldest = "param" in entry  # `attr` then holds only hints
    attributes = marked(entry.get("attr", {}) | entry.get("attrs", {}), oldest) | entry.get("param", {})
    if not all(isinstance(text, str) for text in (entry["op"], entry["name"], *attributes.values())):
        raise ValueError(f"the operator, name and attributes of node {len(earlier)} must be strings")
    return Node(entry["op"], entry["name"], attributes, [_output(x, earlier) for x in entry["inputs"]])


def _output(reference: Any, earlier: list[Node]) -> Output:
    position, number, *_ = reference
    if {type(position), type(number)} != {int} or not 0 <= position < len(earlier) or number < 0:
        raise ValueError(f"{reference} is not an output of an earlier node")
    return Output(earlier[position], number)


def _upgraded(node: Node, version: int) -> Node:
    if len(node.operands) == 3 and node.input_name(3) == "moving_mean":
        node.operands += [Output(Node(VARIABLE, f"{node.name}_moving_{x}")) for x in ("mean", "var")]
    if version < 905 and node.operator in ("argmax", "argmin") and node.attributes.get("axis") == "-1":
        del node.attributes["axis"]
    return node


def write(heads: Sequence[Output]) -> str:
    positions = {node: position for position, node in enumerate(ancestry(heads))}

    def references(outputs: Sequence[Output]) -> list[list[int]]:
        return [[positions[node], number, 0] for node, number in outputs]

    nodes = [
        {
            "op": node.operator,
            "name": node.name,
            "attrs": node.attributes,
            "inputs": references(node.operands),
        }
        for node in positions
    ]
    variables = [position for node, position in positions.items() if node.operator == VARIABLE]
    version = {"mxnet_version": ["int", 10901]}
    return json.dumps(
        {"nodes": nodes, "arg_nodes": variables, "heads": references(heads), "attrs": version}, indent=2
    )
