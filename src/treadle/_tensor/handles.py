"""New handles to a value that is there, and copies of it in a device's memory."""

from treadle._backends import buffer_class
from treadle._graph.node import SMALL, Node, stored
from treadle._storage import Buffer
from treadle._tensor.modes import RECORDING
from treadle._tensor.tensor import Tensor


def in_memory_of(device: str, buffer: Buffer) -> Buffer:
    home = buffer_class(device)
    return buffer if type(buffer) is home else home.like(buffer)


def uploaded(node: Node) -> Node:
    """For a tensor on the GPU. A small value stays with the host, where shapes are worked out."""
    if node.buffer and node.buffer.on_host and node.size > SMALL:
        return stored(in_memory_of("cuda", node.buffer))
    return node


def alias(x: Tensor, device: str | None = None) -> Tensor:
    """A new handle to the same value and history. Nodes are immutable, so this is as good as a copy."""
    x = x._local()
    return Tensor(x._node, device or x._device, x._source() if RECORDING.get() else None)


def detached(x: Tensor) -> Tensor:
    """A copy that is off the tape."""
    x = x._local()
    return Tensor(x._node, x._device)
