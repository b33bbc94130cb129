"""The reference device: a few obvious lines of NumPy per operation. It is the oracle for every kernel."""

from collections.abc import Sequence
from typing import Any

from treadle._backends.reference.operations import QUIET, compute, rule_for
from treadle._backends.turns import turns
from treadle._compiler.report import StepReport
from treadle._errors import OutOfMemoryError, UnsupportedError
from treadle._graph.graph import Graph, resolved_nodes
from treadle._graph.loops import Loop, Result
from treadle._graph.node import Node
from treadle._graph.walk import consumers, topological
from treadle._storage import Buffer

__all__ = ["QUIET", "build", "compute", "rule_for"]


class Interpreter:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._order = topological(graph.outputs)
        readers = consumers(self._order)
        self._last_reader = {node: found[-1] for node, found in readers.items() if found}
        for node in graph.outputs:
            self._last_reader.pop(node, None)

    def run(self, inputs: Sequence[Buffer], targets: Sequence[Buffer] = ()) -> list[Buffer]:
        values = {node: buffer.array for node, buffer in zip(self._graph.inputs, inputs, strict=True)}
        for node in self._order:
            if node.buffer:
                values[node] = node.buffer.array
            elif node not in values:
                try:
                    if node.nbytes >= 1 << 63:  # for which NumPy would raise a ValueError
                        raise MemoryError(f"{node} has more bytes than there are addresses")
                    values[node] = _compute(node, [values[x] for x in node.inputs])
                except MemoryError as error:
                    raise OutOfMemoryError(f"the reference device does not spill: {error}") from None
                for source in node.inputs:
                    if self._last_reader.get(source) is node:
                        values.pop(source, None)
        outputs = [Buffer.copy_of(values[node]) for node in self._graph.outputs]
        homes = dict(enumerate(targets)) | {n: inputs[source] for n, source in self._graph.overwrites.items()}
        for output, home in homes.items():
            home.array[...] = outputs[output].array
            outputs[output] = home
        return outputs

    def report(self, inputs: Sequence[Buffer] | None = None) -> list[StepReport]:
        raise UnsupportedError("the reference device makes no plan to explain or profile; use device='cpu'")


def _compute(node: Node, operands: list[Any]) -> Any:
    """The value of a loop is the list of its results."""
    loop = node.operation
    if isinstance(loop, Result):
        return operands[0][loop.number]
    if not isinstance(loop, Loop):
        return compute(node.operation, operands, node.dtype)
    inputs = loop.stand_ins(node.inputs)
    body = Interpreter(Graph(inputs, loop.body.replay(inputs), {n: n for n in range(loop.carried)}))
    buffers = list(map(Buffer.copy_of, operands))
    made = [Buffer.empty((loop.turns, *shape), dtype) for shape, dtype in loop.rows]
    for given, rows in turns(loop, loop.turns, buffers, made):
        for row, value in zip(rows, body.run(given)[loop.carried :], strict=True):
            row.array[...] = value.array
    return [x.array for x in buffers[: loop.carried] + made]


class Unplanned:
    guards = ()

    def __init__(self, graph: Graph) -> None:
        self._graph = graph

    def bind(self, sizes: tuple[int, ...]) -> Interpreter:
        graph = self._graph
        return Interpreter(Graph(*resolved_nodes(graph.inputs, graph.outputs, sizes), graph.overwrites))


build = Unplanned
