"""Running a graph of small operations one at a time, where planning it would cost more than it could save.

The bits are those of a plan: the compiler orders small sums and products alike however they are fused.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from treadle import _settings
from treadle._backends import Executable, Plans
from treadle._backends.reference import QUIET, rule_for
from treadle._graph.convolution import Conv, ConvTranspose, ConvWeightGradient
from treadle._graph.graph import Graph
from treadle._graph.host import HostCall
from treadle._graph.loops import Loop
from treadle._graph.node import SMALL, Node, placeholder
from treadle._recent import Recent
from treadle._storage import Array, Buffer

SIGHTINGS = 3
GAP = 64
"""A form is worth a plan once it has come SIGHTINGS times, with at most so many other graphs between."""

_PLANNED = Conv, ConvTranspose, ConvWeightGradient, HostCall, Loop


class Stepper:
    def __init__(self, plans: Plans) -> None:
        self._plans = plans
        self._steps: Recent[Hashable, Executable] = Recent(1024)
        self._turn = 0
        self._sightings: Recent[int, tuple[int, int]] = Recent(GAP)
        """By the hash of a form: its latest turn, and its count."""

    def tick(self) -> None:
        """Note that a graph was evaluated, in whatever way."""
        self._turn += 1

    def suits(self, order: Sequence[Node], form: Hashable) -> bool:
        """Whether a graph that has no plan should go without."""
        for node in order:
            if node.buffer is None and not _is_small(node):
                return False
        turn, count = self._sightings.get(key := hash(form)) or (self._turn, 0)
        self._sightings.put(key, (self._turn, count := count + 1 if self._turn - turn <= GAP else 1))
        return count < SIGHTINGS

    def run(self, order: Sequence[Node], outputs: Sequence[Node]) -> list[Buffer]:
        values: dict[Node, Array] = {}
        quietly = QUIET.copy().run
        for node in order:
            if node.buffer is not None:
                values[node] = node.buffer.array
                continue
            operation, operands = node.operation, [values[x] for x in node.inputs]
            if operation.exact:
                values[node] = np.asarray(
                    quietly(rule_for(type(operation)), operation, *operands), node.dtype
                )
            else:
                buffers = [Buffer(np.asarray(x, order="C"), False) for x in operands]
                values[node] = self._step(node).run(buffers)[0].array
        return [Buffer(np.array(values[node], order="C")) for node in outputs]

    def _step(self, node: Node) -> Executable:
        key = node.operation, _settings.current().fast_algorithms, *[(x.shape, x.dtype) for x in node.inputs]
        if (step := self._steps.get(key)) is None:
            inputs = [placeholder(x.shape, x.dtype) for x in node.inputs]
            self._steps.put(
                key, step := self._plans.get(Graph(inputs, [node.with_inputs(inputs)]), "cpu").at()
            )
        return step


def _is_small(node: Node) -> bool:
    operation = node.operation
    if node.size > SMALL or isinstance(operation, _PLANNED):
        return False
    return not operation.costly or all(x.size <= SMALL for x in node.inputs)
