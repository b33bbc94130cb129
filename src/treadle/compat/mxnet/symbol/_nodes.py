"""The nodes of a symbolic graph."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from treadle import FormatError, Tensor, TreadleError
from treadle.compat._engine import MISFITS, limits, out_of_memory, printable
from treadle.compat.mxnet._operators import OPERATORS, Operator, find
from treadle.compat.mxnet._operators.table import ShapeRule
from treadle.compat.mxnet.base import MXNetError

VARIABLE = "null"
ALIKE = "__alike__"
"""Marks an operator that may broadcast, but whose inputs are taken to have one shape where that is open."""

_OLD_HINTS = "ctx_group", "lr_mult", "wd_mult", "force_mirroring", "mirror_stage"
_OLD_HINT = re.compile(f"(.*_)?({'|'.join(_OLD_HINTS)})")


@dataclass(eq=False)
class Node:
    operator: str
    name: str
    attributes: dict[str, str] = field(default_factory=dict)
    operands: list[Output] = field(default_factory=list)
    bodies: list[list[Output]] = field(default_factory=list)
    """The graphs inside a loop or a condition."""
    shortcut: Output | None = None
    """The same value from a quicker graph, which is not saved."""
    _read: tuple[Operator, dict[str, Any]] | None = field(default=None, init=False, repr=False)

    def _parsed(self) -> tuple[Operator, dict[str, Any]]:
        if self._read is None:  # the lock of a `cached_property` could be held across a fork
            definition = find(self.operator).specialized(self.attributes)
            self._read = definition, definition.parse(self.attributes)
        return self._read

    @property
    def definition(self) -> Operator:
        return self._parsed()[0]

    @property
    def arguments(self) -> dict[str, Any]:
        """The operator's attributes as Python values, with the defaults."""
        return self._parsed()[1]

    def implied_inputs(self) -> dict[int, ShapeRule]:
        slots, rules = self.definition.slots(self.arguments), self.definition.implied(self.arguments)
        return {slots.index(name): rule for name, rule in rules.items()}

    def apply(self, inputs: Sequence[Tensor], **more: Any) -> list[Tensor]:
        """Its results. `more` takes the place of attributes."""
        place = f"at {printable(self.name)}"
        try:
            results = self.definition(*inputs, **(self.attributes | more))
        except MXNetError as error:
            raise type(error)(f"{place}, {error}") from error
        except TreadleError:
            raise
        except MemoryError as error:
            raise out_of_memory(place, error) from None
        except MISFITS as error:
            raise MXNetError(
                f"{place}, {self.operator} does not fit its inputs or attributes: {error}"
            ) from error
        for result in results:
            limits.check_shape(f"{place}, the result", result.shape)
        return results

    # An operator that is not implemented is refused only when it is needed: it may yet be cut off.

    def _is_known(self) -> bool:
        return self.operator in OPERATORS and OPERATORS[self.operator].is_defined(self.attributes)

    def output_names(self) -> list[str]:
        if self.operator == VARIABLE:
            return [self.name]
        ends = self.definition.outputs(self.arguments) if self._is_known() else ["output"]
        return [f"{self.name}_{end}" for end in ends]

    def outputs(self) -> list[Output]:
        return [Output(self, number) for number in range(len(self.output_names()))]

    def states(self) -> list[Node]:
        """The operands that it writes to."""
        positions = OPERATORS[self.operator].states if self._is_known() else []
        if self.operator == "Custom" and self._is_known():
            positions = self.definition.states
        for body, places in self.wiring() if self.bodies else ():
            inner = {state for node in ancestry(body) for state in node.states()}
            positions = positions + [place for variable, place in places.items() if variable in inner]
        return [x.node for position, x in enumerate(self.operands) if position in positions]

    def wiring(self) -> list[tuple[list[Output], dict[Node, int]]]:
        """Each body, with the position of the operand that each of its variables stands for."""
        given, inputs = self.arguments, list(map(variables, self.bodies))
        if self.operator == "_foreach":
            order = [x for kind in ("in_data", "in_state", "remain") for x in given[f"{kind}_locs"]]
            places = [sorted(range(len(order)), key=order.__getitem__)]
        else:
            places = [given[key] for key in self.definition.readers if key.endswith("_input_locs")]
        inside = all(0 <= x < len(self.operands) for part in places for x in part) and all(
            0 <= x < len(places[-1]) for x in given.get("func_var_locs", ())
        )
        if not inside or list(map(len, places)) != list(map(len, inputs)):
            raise FormatError(f"the subgraphs of {printable(self.name)} do not fit its inputs")
        wired = [dict(zip(*pair, strict=True)) for pair in zip(inputs, places, strict=True)]
        return list(zip(self.bodies, wired, strict=True))

    def input_name(self, position: int) -> str | None:
        names = OPERATORS[self.operator].inputs if self.operator in OPERATORS else ()
        return names[position] if position < len(names) else None


class Output(NamedTuple):
    node: Node
    number: int = 0


def ancestry(
    heads: Sequence[Output], within: Callable[[Node], bool] = lambda node: True, shortcuts: bool = False
) -> list[Node]:
    """Each node after its operands, from left to right: the order in which MXNet lists arguments."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(head.node, False) for head in reversed(heads)]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen and within(node):
            seen.add(node)
            operands = [node.shortcut] if shortcuts and node.shortcut else node.operands
            stack += [(node, True), *[(operand.node, False) for operand in reversed(operands)]]
    return order


def variables(heads: Sequence[Output]) -> list[Node]:
    return [node for node in ancestry(heads) if node.operator == VARIABLE]


def copied(heads: Sequence[Output], replaced: Callable[[Output], Output | None]) -> list[Output]:
    """A copy of the graph, in which some outputs are replaced."""
    copies: dict[Node, Node] = {}

    def moved(output: Output) -> Output:
        return replaced(output) or Output(copies[output.node], output.number)

    for node in ancestry(heads, lambda node: replaced(Output(node)) is None):
        operands = list(map(moved, node.operands))
        copies[node] = Node(node.operator, node.name, dict(node.attributes), operands, node.bodies)
    return list(map(moved, heads))


def labels(nodes: list[Node]) -> set[str]:
    """The variables that only output layers read, for their gradients. Inference needs no value for them."""
    uses = [
        (operand.node.name, node.input_name(position) == "label" and position in node.implied_inputs())
        for node in nodes
        for position, operand in enumerate(node.operands)
        if operand.node.operator == VARIABLE
    ]
    return {name for name, _ in uses} - {name for name, as_label in uses if not as_label}


def spell(value: Any) -> str:
    """An attribute as a symbol file has it."""
    if isinstance(value, type | np.dtype):
        return np.dtype(value).name
    if isinstance(value, list | tuple | np.ndarray) and np.ndim(value):
        return f"({', '.join(map(str, value))}{',' * (len(value) == 1)})"
    return str(value)


def marked(attributes: Mapping[str, str], all_hints: bool = False) -> dict[str, str]:
    """With hints such as `lr_mult` spelled `__lr_mult__`, which operators pass over."""
    return {
        f"__{name.strip('_')}__" if all_hints or _OLD_HINT.fullmatch(name) else name: text
        for name, text in attributes.items()
    }


def unmarked(attributes: Mapping[str, str]) -> dict[str, str]:
    """With the oldest hints under both of their spellings."""
    old = {name[2:-2]: text for name, text in attributes.items() if name[2:-2] in _OLD_HINTS}
    return {**attributes, **old}
