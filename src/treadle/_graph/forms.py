"""A graph of fixed sizes as a *form* and its *numbers*, so that graphs of one form can share a plan."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from treadle._graph.convolution import ConvTranspose
from treadle._graph.graph import Graph, constant_key
from treadle._graph.host import HostCall
from treadle._graph.indexing import CheckIndex
from treadle._graph.loops import Loop
from treadle._graph.movement import Append, Broadcast, Iota, Reshape, Slice, Update
from treadle._graph.node import LABEL, Node, Operation, labelled, placeholder
from treadle._graph.sizes import Symbols, counted
from treadle._graph.walk import topological

Split = tuple[Hashable, Sequence[int]]


def _region(operation: Slice | Update) -> Split:
    region = operation.region
    numbers = [span.start if span else 0 for span in region] + [*map(len, region)]
    return (type(operation).__name__, *[span.step for span in region]), numbers


def _with_region(operation: Any, numbers: Sequence[int]) -> Operation:
    steps = [span.step for span in operation.region]
    return type(operation)(tuple(map(counted, numbers, numbers[len(steps) :], steps)))  # type: ignore[no-any-return]


def _split(operation: Operation) -> Split:
    rule = _SPLIT.get(type(operation))
    return rule(operation) if rule else (operation, ())


def _join(operation: Operation, numbers: Iterator[int]) -> Operation:
    own = tuple([next(numbers) for _ in _split(operation)[1]])
    return _JOIN[type(operation)](operation, own) if type(operation) in _JOIN else operation


def _loop(loop: Loop) -> Split:
    parts = [_split(operation) for operation, _ in loop.body.steps]
    steps = tuple([(form, sources) for (form, _), (_, sources) in zip(parts, loop.body.steps, strict=True)])
    rows = tuple([(len(shape), dtype) for shape, dtype in loop.rows])
    form = steps, loop.body.outputs, loop.carried, loop.scanned, rows, loop.reverse, loop.conditional
    return form, [
        loop.turns,
        *[n for shape, _ in loop.rows for n in shape],
        *[n for _, more in parts for n in more],
    ]


def _with_loop(loop: Loop, numbers: Sequence[int]) -> Operation:
    turns = next(rest := iter(numbers))
    rows = tuple([(tuple([next(rest) for _ in shape]), dtype) for shape, dtype in loop.rows])
    steps = tuple([(_join(operation, rest), sources) for operation, sources in loop.body.steps])
    return dataclasses.replace(loop, body=loop.body._replace(steps=steps), rows=rows, turns=turns)


_SPLIT: dict[type, Callable[[Any], Split]] = {
    Reshape: lambda x: ((Reshape, len(x.shape)), x.shape),
    Broadcast: lambda x: ((Broadcast, len(x.shape)), x.shape),
    Slice: _region,
    Update: _region,
    Append: _region,
    Iota: lambda x: (Iota, [x.size]),
    CheckIndex: lambda x: ((CheckIndex, x.wrap), [x.extent]),
    ConvTranspose: lambda x: ((ConvTranspose, x.conv), x.spatial),
    HostCall: lambda x: ((x.function, len(x.shape), x.dtype, x.pointwise), x.shape),
    Loop: _loop,
}
_JOIN: dict[type, Callable[[Any, Any], Operation]] = {
    Reshape: lambda _, numbers: Reshape(numbers),
    Broadcast: lambda _, numbers: Broadcast(numbers),
    Slice: _with_region,
    Update: _with_region,
    Append: _with_region,
    Iota: lambda _, numbers: Iota(*numbers),
    CheckIndex: lambda x, numbers: CheckIndex(numbers[0], x.wrap),
    ConvTranspose: lambda x, numbers: ConvTranspose(x.conv, numbers),
    HostCall: lambda x, numbers: dataclasses.replace(x, shape=numbers),
    Loop: _with_loop,
}


def split(graph: Graph, order: Sequence[Node] = ()) -> tuple[Hashable, tuple[int, ...]]:
    """The form, and the numbers: the sizes of the inputs, and then those in the operations.

    `order` spares the walk, for a caller who has made it.
    """
    places = {node: place for place, node in enumerate(graph.inputs)}
    numbers = [size for node in graph.inputs for size in node.shape]
    form: list[Hashable] = [(len(node.shape), node.dtype) for node in graph.inputs]
    for node in order or topological(graph.outputs, set(places)):
        if node not in places:
            places[node] = len(places)
            operation: Hashable = node.operation
            if node.buffer:
                operation = constant_key(node)
            elif rule := _SPLIT.get(type(operation)):
                operation, more = rule(operation)
                numbers += more
            form.append((operation, *[places[source] for source in node.inputs]))
    return (*form, tuple([places[node] for node in graph.outputs]), *graph.overwrites.items()), tuple(numbers)


def with_numbers(graph: Graph, numbers: Iterator[int], symbols: Symbols) -> Graph:
    """A graph of the same form. The shape rules run again, and so find how the symbols are related."""

    def take(count: int) -> tuple[int, ...]:
        return tuple([next(numbers) for _ in range(count)])

    new: dict[Node, Node] = {node: placeholder(take(node.ndim), node.dtype) for node in graph.inputs}
    with labelled(""):
        for node in topological(graph.outputs, set(new)):
            if node not in new:
                LABEL.set(node.label)
                operation = _join(node.operation, numbers)
                new[node] = node if node.buffer else operation(*[new[x] for x in node.inputs])
    return Graph([new[x] for x in graph.inputs], [new[x] for x in graph.outputs], graph.overwrites, symbols)
