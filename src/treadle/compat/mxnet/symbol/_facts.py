"""Spreading what is known of a graph's shapes or dtypes, forward and backward, until nothing changes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

from treadle.compat.mxnet.symbol._nodes import VARIABLE, Node, Output, ancestry

Fact = TypeVar("Fact")


class Facts(Generic[Fact]):
    """One for each output, or None. Variables of one name share theirs."""

    def __init__(self, known: Mapping[str, Fact | None]) -> None:
        self._facts: dict[Any, Fact | None] = dict(known)
        self._changes = 0

    def __getitem__(self, output: Output) -> Fact | None:
        return self._facts.get(output.node.name if output.node.operator == VARIABLE else output)

    def learn(self, output: Output, fact: Fact | None) -> None:
        """It only fills gaps. A contradiction shows when an operator is tried on its inputs."""
        old = self[output]
        new = fact if old is None else old if fact is None else self.merged(old, fact)
        if new is not None and (old is None or new != old):
            self._facts[output.node.name if output.node.operator == VARIABLE else output] = new
            self._changes += 1

    def equate(self, outputs: Sequence[Output]) -> None:
        for output in outputs[1:]:
            self.learn(outputs[0], self[output])
        for output in outputs[1:]:
            self.learn(output, self[outputs[0]])

    def solved(self, heads: Sequence[Output]) -> Self:
        nodes = ancestry(heads)
        for node in nodes:
            if node.operator == VARIABLE and self[Output(node)] is None:
                self.learn(Output(node), self.declared(node))
        waiting, idle = [node for node in nodes if node.operator != VARIABLE], 0
        while waiting and idle < 2:
            before = self._changes
            waiting = [node for node in waiting if not self._visit(node)][::-1]
            idle = idle + 1 if self._changes == before else 0
        return self

    def _visit(self, node: Node) -> bool:
        if not node.bodies:
            return self.visit(node)
        given, results, wiring = node.arguments, node.outputs(), node.wiring()
        scanned, stacked = len(given.get("in_data_locs", ())), given.get("num_out_data", 0)
        if node.operator == "_foreach":
            carried = node.operands[scanned : scanned + len(given["in_state_locs"])]
        else:
            carried = [node.operands[given["func_input_locs"][x]] for x in given.get("func_var_locs", ())]
        for pair in zip(carried, results[stacked:], strict=False):
            self.equate(pair)
        for number, (body, places) in enumerate(wiring):
            inner = type(self)({})
            for variable, place in places.items():
                fact = self[node.operands[place]]
                inner.learn(Output(variable), self.row(fact) if place < scanned else fact)
            gives = number > 0 or node.operator == "_foreach"  # and is not a predicate
            pairs = list(zip(body, results, strict=False)) if gives else []
            for head, result in pairs[stacked:]:
                inner.learn(head, self[result])
            inner.solved(body)
            for variable, place in places.items():
                fact = inner[Output(variable)]
                self.learn(node.operands[place], self.stack(fact, node) if place < scanned else fact)
            for position, (head, result) in enumerate(pairs):
                self.learn(result, self.stack(inner[head], node) if position < stacked else inner[head])
        return all(self.is_whole(self[x]) for x in (*node.operands, *results))

    def visit(self, node: Node) -> bool:
        """Learn what a node tells. True if it can tell no more."""
        raise NotImplementedError

    def declared(self, variable: Node) -> Fact | None:
        raise NotImplementedError

    def merged(self, old: Fact, new: Fact) -> Fact:
        return old

    def is_whole(self, fact: Fact | None) -> bool:
        return fact is not None

    def row(self, fact: Fact | None) -> Fact | None:
        """Of one row of a stack."""
        return fact

    def stack(self, fact: Fact | None, loop: Node) -> Fact | None:
        """Of a row for each turn."""
        return fact
