"""From a lowered graph to steps. Movement turns into strides, and each stored value gets a layout."""

import math
from collections.abc import Callable, Sequence
from functools import singledispatchmethod
from typing import TYPE_CHECKING

from treadle._compiler.emitter import Emitter, allocate
from treadle._compiler.inlining import must_store
from treadle._compiler.layouts import around, as_matrices, as_panels, folds_as_if_row_major, order_for_reshape
from treadle._compiler.loops import Repeat
from treadle._compiler.operations import (
    Contiguous,
    Contract,
    Merge,
    Pack,
    Slide,
    TransformTaps,
    TransformTiles,
    Winograd,
)
from treadle._compiler.steps import Step, Store
from treadle._compiler.terms import (
    Term,
    address,
    coordinates,
    gathered,
    leading_view,
    load,
    moved,
    number,
    views_of,
)
from treadle._compiler.views import NeedsCopy, Storage, View, dense, is_whole, memory_order
from treadle._graph.dtypes import int64, is_float
from treadle._graph.elementwise import TABLE, Cast, Pointwise
from treadle._graph.forest import Forest
from treadle._graph.graph import Graph
from treadle._graph.host import HostCall
from treadle._graph.indexing import CheckIndex, Gather, Scatter
from treadle._graph.loops import Loop, Result
from treadle._graph.matmul import Matmul
from treadle._graph.movement import (
    After,
    Append,
    Broadcast,
    Concat,
    Iota,
    Reshape,
    Slice,
    Transpose,
    Update,
    along,
    whole,
)
from treadle._graph.node import LABEL, LARGE, SMALL, Node, Operation, Shape, Sizes, Stored, labelled
from treadle._graph.reduction import ArgSort, Reduce, Scan, Sort
from treadle._graph.shapes import with_rank
from treadle._graph.sizes import counted, least, same, unguarded
from treadle._graph.walk import consumers, in_working_order
from treadle._graph.windows import Unfold

if TYPE_CHECKING:
    from treadle._compiler.plan import Plan


class Scheduler(Emitter):
    """Gives each node a term over its shape, emitting steps for what has to be stored."""

    def __init__(self, graph: Graph, plan_body: Callable[[Graph], "Plan"]) -> None:
        super().__init__()
        self._plan_body = plan_body
        self._results: dict[Node, list[View]] = {}
        """Of each loop."""
        self.inputs = [Storage(node.dtype, node.size) for node in graph.inputs]
        self._terms = {
            node: load(dense(x, node.shape)) for node, x in zip(graph.inputs, self.inputs, strict=True)
        }
        order = in_working_order(graph.outputs)
        self._readers, self._wanted = consumers(order), set(graph.outputs)
        self._makers: dict[Storage | None, Node] = {}
        stored = must_store(order, graph.outputs)
        self._claimed: set[Storage | None] = set()
        self.appended: set[Storage | None] = set()
        """Outputs that are written only in part, and so must lie in the inputs that they overwrite."""
        results: dict[Node, View] = {}
        with labelled(""):
            for node in order:
                LABEL.set(node.label)
                first = len(self.steps)
                term = self._terms.get(node) or self._term(node.operation, node)
                if node in stored and node not in self._wanted:
                    term = load(self.in_memory(term))
                for step in self.steps[first:]:
                    self._makers.update(dict.fromkeys(step.writes, node))
                if node in self._wanted:
                    results[node] = self._result(term)
                    term = load(results[node])
                self._terms[node] = term
        views = [results.pop(x) if x in results else self._result(self._terms[x]) for x in graph.outputs]
        self.outputs = [x.storage for x in views if x.storage]

    def _result(self, term: Term) -> View:
        """Row-major storage of its own, as each output needs."""
        x = views_of([term])[0]
        fits = term.kind == "load" and is_whole(x) and x == dense(x.storage, x.shape)
        if not fits or x.storage not in self._makers or x.storage in self._claimed:
            x = self.copy(term, range(len(x.shape)))
        self._claimed.add(x.storage)
        return x

    def _spread(self, node: Node, shape: Shape) -> Term:
        term = self._terms[node]
        return term if same(node.shape, shape) else moved(term, lambda x: x.broadcast(shape))

    def _memory(self, node: Node) -> View:
        self._terms[node] = load(x := self.in_memory(self._terms[node]))
        return x

    def _layout(self, node: Node, like: Node) -> Sequence[int]:
        """The order for a node that is assembled from parts: row-major if a reader will insist on that."""
        if node in self._wanted or any(isinstance(x.operation, Contiguous) for x in self._readers[node]):
            return range(node.ndim)
        return memory_order(leading_view(self._terms[like]))

    @singledispatchmethod
    def _term(self, operation: Operation, node: Node) -> Term:
        raise NotImplementedError(operation.name)

    @_term.register
    def _(self, operation: Stored, node: Node) -> Term:
        return load(dense(Storage(node.dtype, node.size, node.buffer), node.shape))

    @_term.register
    def _(self, operation: Iota, node: Node) -> Term:
        return load(dense(None, node.shape))

    @_term.register
    def _(self, operation: Sizes, node: Node) -> Term:
        if node.size == 1:
            return number(operation.values[0], node.shape)
        target = allocate(node.dtype, (node.size,))
        for place, value in enumerate(operation.values):
            self.store(target.crop((counted(place, 1),)), number(value, (1,)))
        return load(target.reshape(node.shape))

    @_term.register
    def _(self, operation: Pointwise, node: Node) -> Term:
        operands = tuple(self._spread(x, node.shape) for x in node.inputs)
        if isinstance(operation, CheckIndex):
            bounds = -operation.extent if operation.wrap else 0, operation.extent
            return Term(
                "check", int64, (*operands, *(number(n, node.shape) for n in bounds)), label=node.label
            )
        return Term("apply", node.dtype, operands, operation=operation, label=node.label)

    @_term.register
    def _(self, operation: Transpose, node: Node) -> Term:
        return moved(self._terms[node.inputs[0]], lambda x: x.transpose(operation.axes))

    @_term.register
    def _(self, operation: After, node: Node) -> Term:
        return self._terms[node.inputs[0]]

    @_term.register
    def _(self, operation: Broadcast, node: Node) -> Term:
        return self._spread(node.inputs[0], node.shape)

    @_term.register
    def _(self, operation: Slice, node: Node) -> Term:
        return moved(self._terms[node.inputs[0]], lambda x: x.crop(operation.region))

    @_term.register
    def _(self, operation: Unfold, node: Node) -> Term:
        return load(self._memory(node.inputs[0]).unfold(operation.window))

    @_term.register
    def _(self, operation: Reshape, node: Node) -> Term:
        term = self._terms[node.inputs[0]]
        try:
            return moved(term, lambda x: x.reshape(node.shape))
        except NeedsCopy:
            if node.nbytes >= LARGE and (
                all(x.storage is None or 64 * x.footprint <= node.size for x in views_of([term]))
                or all(isinstance(x.operation, Gather) for x in self._readers[node])
            ):
                return gathered(term, coordinates(node.inputs[0].shape, node.shape), node.shape, node.label)
            return load(
                self.copy(term, order_for_reshape(leading_view(term), node.shape)).reshape(node.shape)
            )

    @_term.register
    def _(self, operation: Contiguous, node: Node) -> Term:
        return load(self.row_major(self._terms[node.inputs[0]]))

    @_term.register
    def _(self, operation: Concat, node: Node) -> Term:
        target = allocate(node.dtype, node.shape, self._layout(node, max(node.inputs, key=lambda x: x.size)))
        for part, span in zip(node.inputs, operation.spans(node.inputs), strict=True):
            self.store(target.crop(along(node.shape, operation.axis, span)), self._terms[part])
        return load(target)

    def _writable(self, node: Node) -> View | None:
        """The node's storage, if it was made for this node and has no other reader."""
        x = self._terms[node].view
        mine = self._terms[node].kind == "load" and x and self._makers.get(x.storage) is node
        mine = mine and not isinstance(node.operation, Unfold)  # that one stores its input
        return (
            x
            if x and mine and is_whole(x) and len(self._readers[node]) == 1 and node not in self._wanted
            else None
        )

    @_term.register
    def _(self, operation: Update, node: Node) -> Term:
        base, values = node.inputs
        old, new = self._terms[base], self._terms[values]
        target = self._writable(base)
        if target is None:
            leader = leading_view(old)
            in_storage = old.kind == "load" and is_whole(leader)
            if in_storage and any(x.storage is leader.storage for x in views_of([new])):
                new = load(self.copy(new))  # read first, so that the old storage may be taken over
            target = allocate(node.dtype, node.shape, self._layout(node, base if in_storage else values))
            with unguarded():
                for region in [whole(node.shape)] if in_storage else around(operation.region, node.shape):
                    self.store(target.crop(region), moved(old, lambda x: x.crop(region)))  # noqa: B023
        self.store(target.crop(operation.region), new)
        return load(target)

    @_term.register
    def _(self, operation: Append, node: Node) -> Term:
        target = allocate(node.dtype, node.shape)
        self.appended.add(target.storage)
        self.store(target.crop(operation.region), self._terms[node.inputs[1]])
        return load(target)

    def _indices(self, indices: Sequence[Node], shape: Shape, trailing: int) -> list[Term]:
        """Index terms over a `shape` whose `trailing` axes they do not span."""

        def spread(x: View) -> View:
            return x.reshape(with_rank(x.shape, len(shape) - trailing) + (1,) * trailing).broadcast(shape)

        return [moved(self._terms[index], spread) for index in indices]

    @_term.register
    def _(self, operation: Gather, node: Node) -> Term:
        source, *indices = node.inputs
        terms = self._indices(indices, node.shape, source.ndim - len(indices))
        return gathered(self._terms[source], terms, node.shape, node.label)

    @_term.register
    def _(self, operation: Scatter, node: Node) -> Term:
        base, values, *indices = node.inputs
        layout, trailing = dense(None, node.shape), node.shape[len(indices) :]
        turns = values.shape[: values.ndim - len(trailing)]
        offset = address(self._indices(indices, turns, 0), layout.strides) or number(0, turns)
        offsets = self.row_major(offset).reshape((math.prod(turns),))
        rows = self.row_major(self._terms[values]).reshape((math.prod(turns), math.prod(trailing)))
        target = self._writable(base)
        if target is None or target.strides != layout.strides:
            target = self.copy(self._terms[base], range(node.ndim))
        return load(self.core("scatter", operation, [offsets, rows], target))

    @_term.register
    def _(self, operation: Reduce, node: Node) -> Term:
        term, source = self._terms[node.inputs[0]], node.inputs[0]
        rounds = operation.kind in ("add", "multiply") and is_float(node.dtype)
        # Whether or not a small operand is stored first, as by single steps, its bits must be the same.
        if rounds and not folds_as_if_row_major(term, operation.axes) and source.size <= SMALL:
            term = load(self.row_major(term))
        return load(self.reduce(TABLE[operation.kind], term, operation.axes))

    @_term.register
    def _(self, operation: Scan, node: Node) -> Term:
        source = self.row_major(self._terms[node.inputs[0]])
        return load(self.core("scan", operation, [source], allocate(node.dtype, node.shape)))

    @_term.register
    def _(self, operation: Forest, node: Node) -> Term:
        operands = [self.row_major(self._terms[x]) for x in node.inputs]
        return load(self.core("forest", operation, operands, allocate(node.dtype, node.shape)))

    @_term.register
    def _(self, operation: Sort | ArgSort, node: Node) -> Term:
        source = node.inputs[0]
        order = [*(axis for axis in range(node.ndim) if axis != operation.axis), operation.axis]
        return load(
            self.core("host", operation, [self._memory(source)], allocate(node.dtype, node.shape, order))
        )

    @_term.register
    def _(self, operation: HostCall, node: Node) -> Term:
        operands = [self._memory(x) for x in node.inputs]
        return load(self.core("host", operation, operands, allocate(node.dtype, node.shape)))

    @_term.register
    def _(self, operation: Loop, node: Node) -> Term:
        terms, count = [self._terms[x] for x in node.inputs], operation.carried
        carried = [
            self.copy(term, range(x.ndim)) for term, x in zip(terms[:count], node.inputs, strict=False)
        ]
        stacks = [allocate(dtype, (operation.turns, *shape)) for shape, dtype in operation.rows]
        inputs = operation.stand_ins(node.inputs)
        body = self._plan_body(Graph(inputs, operation.body.replay(inputs), {n: n for n in range(count)}))
        repeat, self._results[node] = Repeat(operation, body), carried + stacks
        core = Term("core", node.dtype, operation=repeat, label=node.label)
        operands = (*carried, *map(self.row_major, terms[count:]))
        stores, flops = (
            tuple(Store(x, core) for x in carried + stacks),
            sum(x.flops for x in body.placement.steps),
        )
        shape = (1 if operation.conditional else operation.turns,)
        self.steps.append(Step("loop", shape, stores, repeat, operands, flops=flops * shape[0]))
        return number(0, ())

    @_term.register
    def _(self, operation: Result, node: Node) -> Term:
        return load(self._results[node.inputs[0]][operation.number])

    @_term.register
    def _(self, operation: Pack, node: Node) -> Term:
        with unguarded():
            return self._packed(operation, node)

    def _packed(self, operation: Pack, node: Node) -> Term:
        source, width = node.inputs[0], operation.width
        term, columns, batch = self._terms[source], source.shape[-1], node.ndim - 3
        if term.kind == "load" and term.view and (in_place := as_panels(term.view, operation, node.shape)):
            return load(in_place)
        target = allocate(node.dtype, node.shape)
        # Filled through a view of [*batch, *depth, panels, width].
        spread = target.reshape((*node.shape[: batch + 1], *source.shape[batch:-1], width))
        spread = spread.transpose([*range(batch), *range(batch + 1, source.ndim), batch, source.ndim])
        count, rest = divmod(columns, width)
        lead = whole(source.shape[:-1])
        # Tiles read whole vectors, and stray subnormals would slow them.
        if ragged := columns % operation.lanes:
            last_vector = counted(rest - ragged, least(ragged, 1) * operation.lanes)
            edge = spread.crop((*lead, counted(count, 1), last_vector))
            self.store(edge, Term("apply", node.dtype, (number(0, edge.shape),), operation=Cast(node.dtype)))
        for first, panels, size in (0, count, width), (count, 1, rest):
            if panels * size:
                span = counted(first * width, panels * size)
                part = spread.crop((*lead, counted(first, panels), counted(0, size)))
                self.store(part, moved(term, lambda x: x.crop((*lead, span)).reshape(part.shape)))  # noqa: B023
        return load(target)

    @_term.register
    def _(self, operation: Contract, node: Node) -> Term:
        a, packed = (self._memory(x) for x in node.inputs)
        rows, depth = node.shape[:-1], a.shape[node.ndim - 1 :]
        operands = a.broadcast(rows + depth), packed.broadcast(rows + packed.shape[-3:])
        target = allocate(node.dtype, node.shape)
        return load(self.core("gemm", operation, operands, target, 2 * node.size * math.prod(depth)))

    @_term.register
    def _(self, operation: Matmul, node: Node) -> Term:
        def matrices(term: Term) -> View:
            readable = term.kind == "load" and term.view and as_matrices(term.view)
            return self.in_memory(term) if readable else self.copy(term, range(3))

        a, b = (matrices(self._terms[x]) for x in node.inputs)
        target = allocate(node.dtype, node.shape)
        return load(self.core("blas", operation, [a, b], target, 2 * node.size * a.shape[2]))

    @_term.register
    def _(self, operation: Merge, node: Node) -> Term:
        operands = [self.row_major(self._terms[x]) for x in node.inputs]
        return load(self.core("merge", operation, operands, allocate(node.dtype, node.shape)))

    @_term.register
    def _(self, operation: TransformTiles, node: Node) -> Term:
        points, tiles, channels = node.shape
        # An odd number of tiles in a plane keeps the points from falling in the same cache sets.
        target = allocate(node.dtype, (points, tiles // 2 * 2 + 1, channels)).crop(whole(node.shape))
        return load(self.core("tiles", operation, [self._memory(node.inputs[0])], target))

    @_term.register
    def _(self, operation: TransformTaps, node: Node) -> Term:
        operands = [self._memory(x) for x in node.inputs]
        return load(self.core("taps", operation, operands, allocate(node.dtype, node.shape)))

    @_term.register(Slide)
    @_term.register(Winograd)
    def _(self, operation: Slide | Winograd, node: Node) -> Term:
        operands, target = [self._memory(x) for x in node.inputs], allocate(node.dtype, node.shape)
        flops = 2 * node.size * math.prod(operation.window.size)
        if isinstance(operation, Winograd):
            return load(self.core("winograd", operation, operands, target, flops * operands[0].shape[-1]))
        return load(self.core("window", operation, operands, target, flops))
