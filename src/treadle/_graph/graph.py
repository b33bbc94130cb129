"""A closed graph: what a back end compiles."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field

from treadle._graph.node import LABEL, Node, labelled, placeholder
from treadle._graph.sizes import Size, Symbols, mapped
from treadle._graph.walk import substitute, topological

SMALL_CONSTANT = 256


@dataclass(frozen=True)
class Graph:
    """Outputs as a function of inputs. Stored nodes that are not inputs are constants."""

    inputs: Sequence[Node]
    outputs: Sequence[Node]
    overwrites: Mapping[int, int] = field(default_factory=dict)
    """Outputs that go into the buffer of an input, by position. A run that fails leaves those intact."""
    symbols: Symbols | None = None
    """Those of its sizes, if any is symbolic."""

    def structure(self) -> Hashable:
        """Equal for graphs that can share a plan."""
        numbers = {node: number for number, node in enumerate(self.inputs)}
        parts: list[Hashable] = [(node.shape, node.dtype) for node in self.inputs]
        for node in topological(self.outputs, set(numbers)):
            if node not in numbers:
                numbers[node] = len(numbers)
                sources = [numbers[source] for source in node.inputs]
                parts.append(constant_key(node) if node.buffer else (node.operation, *sources))
        return tuple(parts), tuple(numbers[node] for node in self.outputs), tuple(self.overwrites.items())

    def detached(self) -> "Graph":
        """A copy whose inputs are placeholders, so that it keeps none of their values alive."""
        inputs = [placeholder(node.shape, node.dtype) for node in self.inputs]
        return Graph(
            inputs, substitute(self.outputs, dict(zip(self.inputs, inputs, strict=True))), self.overwrites
        )

    def at_rest(self) -> "Graph":
        """A copy that outlasts its trace, and compares with others whatever their examples are."""
        return (
            self.over(Symbols(self.symbols.examples, False, self.symbols.smallest)) if self.symbols else self
        )

    def over(self, symbols: Symbols) -> "Graph":
        """A detached copy whose sizes are in their simplest form, and belong to other symbols."""
        assert self.symbols is not None
        simplest = self.symbols.simplest
        with symbols.used():
            inputs, outputs = resized(
                self.inputs, self.outputs, lambda n: symbols.size(simplest(n.expression))
            )
        return Graph(inputs, outputs, self.overwrites, symbols if symbols.memo else None)


def resized(
    inputs: Sequence[Node], outputs: Sequence[Node], change: Callable[[Size], int]
) -> tuple[list[Node], list[Node]]:
    """Copies of the nodes, with each symbolic size changed."""
    new = {node: placeholder(mapped(node.shape, change), node.dtype) for node in inputs}
    with labelled(""):
        for node in topological(outputs, set(inputs)):
            if node not in new and node.buffer is None:
                LABEL.set(node.label)
                operation, shape = mapped((node.operation, node.shape), change)
                new[node] = Node(operation, tuple([new.get(x, x) for x in node.inputs]), shape, node.dtype)
    return [new[node] for node in inputs], [new.get(node, node) for node in outputs]


def resolved_nodes(
    inputs: Sequence[Node], outputs: Sequence[Node], sizes: Sequence[int]
) -> tuple[list[Node], list[Node]]:
    """Copies of the nodes, at these values of their symbols."""
    value_of = Symbols(sizes).value_of
    return resized(inputs, outputs, lambda size: value_of(size.expression))


def constant_key(node: Node) -> Hashable:
    """Small constants are told apart by value, and large ones by their buffer."""
    assert node.buffer is not None
    small = node.nbytes <= SMALL_CONSTANT and node.buffer.on_host
    return (node.shape, node.dtype, node.buffer.array.tobytes()) if small else node.buffer
