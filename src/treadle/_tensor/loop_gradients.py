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
from treadle._graph.walk import substitute, topological
from treadle._tensor import conversion, dispatch, tape
from treadle._tensor.entries import Entry
from treadle._tensor.modes import RECORDING, TRACE, changed
from treadle._tensor.tensor import Tensor

if TYPE_CHECKING:
    from treadle._tensor.loops import Traced


class Backward:
    """The body is differentiated on its tape, so that custom gradients and `detach` count."""

    def __init__(self, forward: Traced, found: Mapping[int, Tensor]) -> None:
        self._forward, trace = forward, forward.trace
        outputs, count = [*forward.after, *forward.made], len(forward.after)
        floats = [n for n in range(count) if is_inexact(outputs[n]._node.dtype)]
        rows = [n for n in sorted(found) if n >= count]
        seeds = {n: placeholder(outputs[n]._node.shape, outputs[n]._node.dtype) for n in floats + rows}
        self._first = {seeds[n]: found[n] if n in found else self._zeros(seeds[n]) for n in floats}
        self._cotangents = {seeds[n]: found[n] for n in rows}
        trace.outer = TRACE.get()
        with changed(TRACE, trace):
            starts: dict[Entry, Tensor] = {}
            for number, node in seeds.items():
                if (entry := outputs[number]._entry) is not None:
                    starts[entry] = tape.add(starts.get(entry), self._variable(node))
            gradients = tape.gradients(starts, topological(starts))
        trace.let_go()
        self._gradients = {node: gradients[x] for node, x in trace.leaves.items() if x in gradients}
        self._carried = [forward.carried[n] for n in floats]
        self._scanned = [x for x in forward.scanned if x in self._gradients]
        self._parameters = [x for x in trace.parameters if x in self._gradients]

    def _variable(self, node: Node) -> Tensor:
        return self._forward.trace.variable(node, self._forward.device, RECORDING.get())

    def _zeros(self, like: Node) -> Tensor:
        return Tensor(full(like.shape, 0, like.dtype), self._forward.device)

    def run(self, history: Mapping[Node, Tensor]) -> list[Tensor | None]:
        forward, stacks = self._forward, {**history, **self._cotangents}
        results = self._on_the_tape(stacks) if RECORDING.get() else self._rearranged(stacks)
        return [results.get(x) for x in (*forward.carried, *forward.scanned, *forward.trace.parameters)]

    def _on_the_tape(self, stacks: Mapping[Node, Tensor]) -> dict[Node, Tensor]:
        """For a higher derivative. Each turn adds to the weights' gradients."""
        gradients, totals = self._gradients, [placeholder(x.shape, widen(x).dtype) for x in self._parameters]
        with changed(TRACE, self._forward.trace):
            outputs = [gradients[x] if x in gradients else self._zeros(x) for x in self._carried]
            pairs = zip(totals, self._parameters, strict=True)
            outputs += [tape.add(self._variable(total), gradients[x]) for total, x in pairs]
        first = self._first | {x: self._zeros(x) for x in totals}
        last, made = self._forward.backward(first, stacks, outputs + [gradients[x] for x in self._scanned])
        keys = *self._carried, *self._parameters, *self._scanned
        return {x: conversion.cast(y, x.dtype) for x, y in zip(keys, [*last, *made], strict=True)}

    def _rearranged(self, stacks: Mapping[Node, Tensor]) -> dict[Node, Tensor]:
        """A weight's gradient is one long product after the loop, and not a sum of many thin ones."""
        forward, carried, scanned = self._forward, self._carried, self._scanned
        gradients = {node: x._node for node, x in self._gradients.items()}
        products: dict[Node, list[tuple[Node, Node]]] = {}
        sums: list[tuple[Node, Node]] = []
        for parameter in self._parameters:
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
        saved = {x: placeholder(x.shape, x.dtype) for x in stacks if x.inputs}
        outputs = substitute(outputs, {x: x for x in forward.trace.outside} | saved)
        last, made = forward.backward(
            self._first | {x: self._zeros(x) for x in totals},
            {saved.get(x, x): stack for x, stack in stacks.items()},
            [Tensor(x, forward.device) for x in outputs],
        )
        results = dict(zip([*carried, *scanned], [*last[: len(carried)], *made], strict=False))
        for (parameter, term), total in zip(sums, last[len(carried) :], strict=True):
            results[parameter] = tape.add(results.get(parameter), _moved_like(term, total))
        matrices = iter(made[len(scanned) :])
        for parameter, pairs in products.items():
            for _ in pairs:
                left, right = _flattened(next(matrices)), _flattened(next(matrices))
                product = dispatch.apply(Matmul(), dispatch.apply(Transpose((1, 0)), left), right)
                results[parameter] = tape.add(results.get(parameter), product)
        return results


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
