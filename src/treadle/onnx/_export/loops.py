"""Loops, opened up so that a body is ordinary nodes, to be lowered, compared and spelled like any others."""

from collections.abc import Sequence
from dataclasses import dataclass

from treadle._compiler.loops import refine
from treadle._graph.dtypes import DType, bool_, int64
from treadle._graph.loops import Loop, Result
from treadle._graph.movement import flip
from treadle._graph.node import Node, Operation, Shape, Signature
from treadle._graph.walk import substitute, topological


@dataclass(frozen=True, slots=True)
class Variable(Operation):
    """An input of a body within `depth` others. The first counts turns, and the rest are carried."""

    depth: int
    number: int
    shape: Shape
    dtype: DType

    def infer(self) -> Signature:
        return self.shape, self.dtype


@dataclass(frozen=True, slots=True)
class Row(Operation):
    """Unlike a gather, it takes an empty stack, since no turn will read that."""

    def infer(self, stack: Node, turn: Node) -> Signature:
        return stack.shape[1:], stack.dtype


@dataclass(frozen=True, slots=True)
class OpenLoop(Operation):
    """Its inputs are its variables, the first carried values, the next ones, and the new rows."""

    carried: int
    turns: int
    conditional: bool

    def infer(self, *inputs: Node) -> Signature:
        return (), bool_


@dataclass(frozen=True, slots=True)
class Outcome(Operation):
    """The last of a carried value, or after those, a stack of rows."""

    number: int

    def infer(self, node: Node) -> Signature:
        loop = node.operation
        assert isinstance(loop, OpenLoop)
        x = node.inputs[1 + 2 * loop.carried + self.number]
        return x.shape if self.number < loop.carried else (loop.turns, *x.shape), x.dtype


def opened(roots: Sequence[Node], depth: int = 0) -> list[Node]:
    roots = refine(roots)
    new: dict[Node, Node] = {}
    outcomes: dict[Node, list[Node]] = {}
    for node in topological(roots):
        if isinstance(node.operation, Result):
            new[node] = outcomes[node.inputs[0]][node.operation.number]
        elif isinstance(node.operation, Loop):
            outcomes[node] = _outcomes(node.operation, [new[x] for x in node.inputs], depth)
        else:
            new[node] = node.with_inputs([new[x] for x in node.inputs])
    return [new[root] for root in roots]


def _outcomes(loop: Loop, inputs: Sequence[Node], depth: int) -> list[Node]:
    count, end = loop.carried, loop.carried + loop.scanned
    turn = Variable(depth, 0, (), int64)()
    carried = [Variable(depth, n, x.shape, x.dtype)() for n, x in enumerate(inputs[:count], 1)]
    rows = [Row()(flip(x, [0]) if loop.reverse else x, turn) for x in inputs[count:end]]
    stand_ins = loop.stand_ins(inputs)
    actual = dict(zip(stand_ins, [*carried, *rows, *inputs[end:]], strict=True))
    outputs = substitute(opened(loop.body.replay(stand_ins), depth + 1), actual)
    node = OpenLoop(count, loop.turns, loop.conditional)(turn, *carried, *inputs[:count], *outputs)
    found = [Outcome(number)(node) for number in range(len(outputs))]
    return found[:count] + [flip(x, [0]) if loop.reverse else x for x in found[count:]]
