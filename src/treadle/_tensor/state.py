"""Values that pass from one call of a staged function to the next, in buffers with room to append."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from treadle._graph.elementwise import Pointwise
from treadle._graph.movement import Append, Concat, Movement, Slice, along, whole
from treadle._graph.node import Node, Shape, labelled, placeholder
from treadle._graph.shapes import with_axis
from treadle._graph.sizes import between, late
from treadle._storage import Array, Buffer, address_of


class State(NamedTuple):
    """Each value lies in the leading corner of its buffer. A run may write beside it, but never into it."""

    buffers: Sequence[Buffer]
    shapes: Sequence[Shape]

    def copy(self) -> State:
        """A buffer that has no room is never written, and so is shared."""
        pairs = zip(self.buffers, self.shapes, strict=True)
        buffers = [x if x.signature[0] == n else relaid(x, n, x.signature[0], type(x)) for x, n in pairs]
        return State(buffers, self.shapes)

    def on_host(self) -> State:
        """A copy of just the values."""
        pairs = zip(self.buffers, self.shapes, strict=True)
        return State([Buffer.copy_of(x.array[tuple(map(slice, shape))]) for x, shape in pairs], self.shapes)


NO_STATE = State((), ())


class _Lasting(Buffer):
    """A token's work empties the processor's caches, so each look at a hundred arrays would be slow."""

    __slots__ = ("address", "signature")

    def __init__(self, array: Array) -> None:
        super().__init__(array)
        self.address, self.signature = address_of(self.array), (array.shape, array.dtype)  # type: ignore[misc]


def relaid(buffer: Buffer, shape: Shape, room: Shape, kind: type[Buffer]) -> Buffer:
    """A buffer of shape `room`, with the same value of `shape` in its corner."""
    new, corner = Buffer.empty(room, buffer.signature[1]), tuple(map(slice, shape))
    new.array[corner] = buffer.array[corner]
    return _Lasting(new.array) if kind.on_host else kind.like(new)


@late
def capacity(length: int) -> int:
    """More than the length and less than twice that. A plan would tell the other cases apart."""
    return (1 << (length - 1).bit_length()) + 1


def folded_whole(order: Sequence[Node]) -> set[Node]:
    """The values that are summed along several axes at once. Gaps would change the order of such a sum."""
    found: set[Node] = set()
    for node in reversed(order):
        if isinstance(operation := node.operation, Pointwise | Movement):
            found.update(node.inputs if node in found else ())
        elif len(getattr(operation, "axes", ())) > 1:
            found.update(node.inputs)
    return found


def append_in_place(join: Node) -> Node:
    """Make a concatenation onto a placeholder, and that placeholder too, slices of a roomier one.

    Their values stay the same. This gives the write, whose first input is the new placeholder.
    """
    assert isinstance(join.operation, Concat)
    axis, (past, *parts) = join.operation.axis, join.inputs
    with labelled(join.label):
        room = placeholder(with_axis(join.shape, axis, capacity(join.shape[axis])), join.dtype)
        region = along(join.shape, axis, between(past.shape[axis], join.shape[axis]))
        write = Append(region)(room, parts[0] if len(parts) == 1 else join.operation(*parts))
    past.operation, past.inputs = Slice(whole(past.shape)), (room,)
    join.operation, join.inputs = Slice(whole(join.shape)), (write,)
    return write
