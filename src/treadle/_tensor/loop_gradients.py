"""The gradient of a loop is a loop the other way, which carries the cotangents."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from treadle._graph.dtypes import is_inexact
from treadle._graph.elementwise import ADD, cast, widen
from treadle._graph.indexing import Scatter
from treadle._graph.matmul import Matmul, swap
from treadle._graph.movement import Reshape, Transpose, Update, full, is_zeros
from treadle._graph.node import Node, placeholder
from treadle._graph.sizes import same
from treadle._graph.walk import topological
from treadle._tensor import conversion, dispatch, tape
from treadle._tensor.entries import Entry
from treadle._tensor.modes import RECORDING, TRACE, changed
from treadle._tensor.tensor import Tensor

if TYPE_CHECKING:
    from treadle._tensor.loops import Traced


class Backward:
    def __init__(self, forward: Traced, found: Mapping[int, Tensor]) -> None:
        self._forward, self._found, trace = forward, found, forward.trace
        outputs, count = [*forward.after, *forward.made], len(forward.after)
        self._floats = [n for n in range(count) if is_inexact(outputs[n]._node.dtype)]
        self._rows = [n for n in sorted(found) if n >= count]
        self._seeds = {
            n: placeholder(outputs[n]._node.shape, outputs[n]._node.dtype) for n in self._floats + self._rows
        }
        trace.outer = TRACE.get()
        with changed(TRACE, trace), changed(RECORDING, False):  # on the tape, so that custom gradients count
            seeds: dict[Entry, Tensor] = {}
            for number, node in self._seeds.items():
                if (entry := outputs[number]._entry) is not None:
                    seeds[entry] = tape.add(seeds.get(entry), Tensor(node, forward.device))
            gradients = tape.gradients(seeds, topological(seeds))
        trace.let_go()
        self._gradients = {node: gradients[x]._node for node, x in trace.leaves.items() if x in gradients}

    def run(self, history: Mapping[Node, Tensor]) -> list[Tensor | None]:
        forward, gradients, device = self._forward, self._gradients, self._forward.device
        carried = [forward.carried[n] for n in self._floats]
        scanned = [x for x in forward.scanned if x in gradients]
        # A weight's gradient is one long product after the loop, and not a sum of many thin ones.
        products: dict[Node, list[tuple[Node, Node]]] = {}
        sums: list[tuple[Node, Node]] = []
        for parameter in filter(gradients.__contains__, forward.trace.parameters):
            products[parameter], others = _products(_terms(gradients[parameter]))
            dense = [x for x in others if not _is_scatter(_unmoved(x))]
            terms = [x for x in others if x not in dense] + ([_total(dense)] if dense else [])
            sums += [(parameter, term) for term in terms]
        totals = [placeholder(_unmoved(term).shape, widen(term).dtype) for _, term in sums]
        nexts = [
            _total(_terms(gradients[x])) if x in gradients else full(x.shape, 0, x.dtype) for x in carried
        ]
        grown = [_total([total, _unmoved(term)]) for total, (_, term) in zip(totals, sums, strict=True)]
        factors = [x for pairs in products.values() for pair in pairs for x in pair]
        outputs = [*nexts, *grown, *[gradients[x] for x in scanned], *factors]
        history = {**history, **{self._seeds[n]: self._found[n] for n in self._rows}}

        def zeros(like: Node) -> Tensor:
            return Tensor(full(like.shape, 0, like.dtype), device)

        first = [self._found[n] if n in self._found else zeros(forward.carried[n]) for n in self._floats]
        variables = [*[self._seeds[n] for n in self._floats], *totals]
        last, stacks = forward.backward(
            dict(zip(variables, [*first, *map(zeros, totals)], strict=True)), history, outputs
        )
        results = dict(zip([*carried, *scanned], [*last[: len(carried)], *stacks], strict=False))
        for (parameter, term), total in zip(sums, last[len(carried) :], strict=True):
            results[parameter] = tape.add(results.get(parameter), _moved_like(term, total))
        matrices = iter(stacks[len(scanned) :])
        for parameter, pairs in products.items():
            for _ in pairs:
                left, right = _flattened(next(matrices)), _flattened(next(matrices))
                product = dispatch.apply(Matmul(), dispatch.apply(Transpose((1, 0)), left), right)
                results[parameter] = tape.add(results.get(parameter), product)
        return [results.get(x) for x in (*forward.carried, *forward.scanned, *forward.trace.parameters)]


def _terms(gradient: Node) -> list[Node]:
    terms, waiting = [], [gradient]
    while waiting:
        term = waiting.pop()
        if term.operation is ADD and all(same(x.shape, term.shape) for x in term.inputs):
            waiting += reversed(term.inputs)
        else:
            terms.append(term)
    return terms


def _products(terms: Sequence[Node]) -> tuple[list[tuple[Node, Node]], list[Node]]:
    """The terms that are `left.T @ right`, as pairs, and the others."""
    pairs, others = [], []
    for term in terms:
        turned = term.operation == Transpose((1, 0))
        product = term.inputs[0] if turned else term
        if product.operation == Matmul() and product.ndim == 2:
            a, b = product.inputs
            left = a.inputs[0] if a.operation == Transpose((1, 0)) else swap(a)
            pairs.append((b, left) if turned else (left, b))
        else:
            others.append(term)
    return pairs, others


def _total(terms: Sequence[Node]) -> Node:
    """A gather's gradient goes straight into the sum, so that reading one row costs no pass over them all."""
    total, *others = sorted(terms, key=_is_scatter)
    for term in others:
        if _is_scatter(term):
            _, values, *indices = term.inputs
            total = term.operation(total, cast(values, total.dtype), *indices)
        else:
            total = total + cast(term, total.dtype)
    return total


def _is_scatter(term: Node) -> bool:
    return term.operation == Scatter("add") and is_zeros(term.inputs[0])


def _unmoved(term: Node) -> Node:
    """What is only rearranged or padded to make a term. That is done once, to the sum over all turns."""
    while isinstance(term.operation, Reshape | Transpose) or (
        isinstance(term.operation, Update) and is_zeros(term.inputs[0])
    ):
        term = term.inputs[-1]
    return term


def _moved_like(term: Node, total: Tensor) -> Tensor:
    if term is _unmoved(term):
        return conversion.cast(total, term.dtype)
    zeros = [Tensor(full(x.shape, 0, x.dtype), total._device) for x in term.inputs[:-1]]
    return dispatch.apply(term.operation, *zeros, _moved_like(term.inputs[-1], total))


def _flattened(stack: Tensor) -> Tensor:
    turns, rows, columns = stack.shape
    return dispatch.apply(Reshape((turns * rows, columns)), stack)
