"""Rewriting the graph of one example into that of a batch, by each operation's `batch` rule."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from treadle._graph.composite import Composite
from treadle._graph.convolution import ConvWeightGradient
from treadle._graph.dtypes import is_float
from treadle._graph.elementwise import ADD, Cast, cast, where, widen
from treadle._graph.indexing import Scatter
from treadle._graph.loops import Draft, Loop, Result
from treadle._graph.matmul import Matmul
from treadle._graph.movement import (
    Movement,
    Update,
    aligned,
    broadcast,
    is_zeros,
    merged,
    move_axis,
    reshape,
)
from treadle._graph.node import Node, placeholder
from treadle._graph.reduction import Reduce
from treadle._graph.walk import substitute, topological


class Batching:
    """It remembers what it has rewritten, so that a gradient shares the batch's forward pass."""

    def __init__(self, count: int, given: Mapping[Node, Node], outside: Collection[Node] = ()) -> None:
        self.count, self._outside = count, outside
        self.batches: dict[Node, Node | None] = dict(given)
        """None for a node that depends on no example."""
        self._results: dict[Node, Sequence[Node]] = {}

    def varies(self, root: Node) -> bool:
        """Whether it may differ between the examples."""
        for node in topological([root], self):
            if node not in self:
                varying = any(map(self.batches.get, node.inputs))
                self.batches[node] = self._batch(node) if varying else None
        return self.batches.get(root) is not None

    def __contains__(self, node: object) -> bool:
        return node in self.batches or node in self._outside

    def stacked(self, node: Node) -> Node:
        """Each example's value, along a new first axis."""
        self.varies(node)
        return broadcast(self._operand(node), (self.count, *node.shape))

    def summed(self, root: Node) -> Node:
        """The sum over the examples, as a shared weight's gradient is. It makes none that it can avoid."""
        sums: dict[Node, Node] = {}
        for node in topological([root], ends := _Ends(self)):
            sums[node] = self._sum(node) if node in ends else node.with_inputs([sums[x] for x in node.inputs])
        return sums[root]

    def _sum(self, node: Node) -> Node:
        operation, operands = node.operation, node.inputs
        if is_zeros(node):
            return node
        if self.varies(node):
            if isinstance(operation, Matmul) and node.ndim == 2:
                a, b = map(self.stacked, operands)
                return operation(merged(a, 1), merged(b))
            if isinstance(operation, ConvWeightGradient):
                return operation(*[merged(self.stacked(x)) for x in operands])
            if operation == Scatter("add") and is_zeros(operands[0]):
                rank = operands[1].ndim - node.ndim + len(operands[2:])
                indices = [aligned(self.stacked(x), rank) for x in operands[2:]]
                return operation(operands[0], self.stacked(operands[1]), *indices)
        return cast(reshape(Reduce("add", (0,))(widen(self.stacked(node))), node.shape), node.dtype)

    def _operand(self, node: Node) -> Node:
        return self.batches.get(node) or _shared(node)

    def _batch(self, node: Node) -> Node:
        operation = node.operation
        if isinstance(operation, Result):
            return self._results[node.inputs[0]][operation.number]
        if isinstance(operation, Loop):
            self._results[node] = self._loop(node) or self._one_by_one(node, _results_of(node))
            return node
        if batch := operation.batch(*map(self._operand, node.inputs)):
            return batch
        if not isinstance(operation, Composite):
            return self._one_by_one(node, [node])[0]
        self.varies(expanded := operation.expand(*node.inputs))
        return self._operand(expanded)

    def _one_by_one(self, node: Node, results: Sequence[Node]) -> list[Node]:
        """A loop over the examples, for what takes only one, such as a user's host function."""
        rows = {x: placeholder(x.shape, x.dtype) for x in node.inputs if self.batches.get(x)}
        outputs = substitute(results, {x: x for x in node.inputs} | rows)
        stacks = {row: self.stacked(x) for x, row in rows.items()}
        return Draft({}, stacks, outputs, self.count, outside={*node.inputs} - {*rows}).close()

    def _loop(self, node: Node) -> list[Node] | None:
        draft = Draft.of(node)
        given = {x: batch for x in draft.outside if (batch := self.batches.get(x))}
        varying = [x for x, stack in draft.scanned.items() if self.batches.get(stack)]
        varying += [x for x, (first, _) in draft.carried.items() if self.batches.get(first)]
        while True:  # until no more carried values turn out to vary
            new = {x: placeholder((self.count, *x.shape), x.dtype) for x in varying}
            body = Batching(self.count, given | new, draft.outside)
            more = [x for x, (_, after) in draft.carried.items() if body.varies(after) and x not in new]
            if not more:
                break
            varying += more
        carried = {
            new.get(x, x): (self.stacked(first), body.stacked(after)) if x in new else (first, after)
            for x, (first, after) in draft.carried.items()
        }
        scanned = {
            new.get(x, x): move_axis(self.stacked(stack), 0, 1) if x in new else stack
            for x, stack in draft.scanned.items()
        }
        rows = [body.stacked(x) if body.varies(x) else x for x in draft.rows]
        batched = replace(
            draft, carried=carried, scanned=scanned, rows=rows, outside={*draft.outside, *given.values()}
        )
        if draft.conditional and next(iter(draft.carried)) in new:
            return (
                None
                if _needs_care(node)
                else self._until_all_stop(batched, [x in new for x in draft.carried])
            )
        results, count = batched.close(), len(carried)
        lasts = [last if x in new else _shared(last) for x, last in zip(draft.carried, results, strict=False)]
        pairs = zip(draft.rows, results[count:], strict=True)
        return lasts + [move_axis(stack, 1, 0) if body.varies(x) else _shared(stack) for x, stack in pairs]

    def _until_all_stop(self, draft: Draft, varying: Sequence[bool]) -> list[Node]:
        """An example whose condition has failed keeps what it has."""
        going = next(iter(draft.carried))
        carried: dict[Node, tuple[Node, Node]] = {}
        lasts = []
        for (x, (first, after)), varies in zip(draft.carried.items(), varying, strict=True):
            if not varies:  # it goes on for the others, so each example needs its own last value of it
                carried[x] = first, after
                first = broadcast(first, (self.count, *x.shape))
                x = placeholder(first.shape, first.dtype)
            carried[x] = first, where(aligned(going, x.ndim - 1), after, x)
            lasts.append(len(carried))
        first, after = (reshape(Reduce("maximum", (0,))(x), ()) for x in carried[going])
        results = replace(draft, carried={placeholder((), going.dtype): (first, after), **carried}).close()
        return [results[number] for number in lasts]


def _shared(node: Node) -> Node:
    return reshape(node, (1, *node.shape))


def _results_of(node: Node) -> list[Node]:
    loop = node.operation
    assert isinstance(loop, Loop)
    return [Result(number, loop.risky)(node) for number in range(loop.carried + len(loop.rows))]


def _needs_care(node: Node) -> bool:
    """Whether a turn that an example should not have taken could raise, or never end."""
    loop = node.operation
    assert isinstance(loop, Loop)
    return loop.risky or any(isinstance(x, Loop) and x.conditional for x, _ in loop.body.steps)


class _Ends:
    """The nodes that a sum over the examples cannot pass through."""

    def __init__(self, batching: Batching) -> None:
        self._batching = batching

    def __contains__(self, node: object) -> bool:
        assert isinstance(node, Node)
        operation = node.operation
        linear = isinstance(operation, Movement | Update) or operation is ADD
        linear = linear or (
            isinstance(operation, Cast) and is_float(node.inputs[0].dtype) and is_float(node.dtype)
        )
        return not (linear and self._batching.varies(node))
