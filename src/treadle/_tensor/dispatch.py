"""The one way in which a call on tensors becomes a node, and an entry on the tape."""

from __future__ import annotations

import numpy as np

from treadle import _settings
from treadle._backends.reference import QUIET, compute
from treadle._graph.dtypes import is_inexact
from treadle._graph.elementwise import ADD, DIVIDE, MULTIPLY, SUBTRACT
from treadle._graph.node import SIZED, SMALL, STORED, Node, Operation
from treadle._storage import Buffer
from treadle._tensor import pending, shape_arithmetic
from treadle._tensor.devices import ANY, LOOSE, meet
from treadle._tensor.entries import Entry, record
from treadle._tensor.modes import RECORDING, TRACE
from treadle._tensor.tensor import Tensor

ARITHMETIC: dict[Operation, np.ufunc] = {
    ADD: np.add,
    SUBTRACT: np.subtract,
    MULTIPLY: np.multiply,
    DIVIDE: np.divide,
}


def apply(operation: Operation, *operands: Tensor) -> Tensor:
    if TRACE.get() is not None:
        operands = tuple([x._local() for x in operands])
    node = operation(*[x._node if x._place is None else x._fresh()._node for x in operands])
    settings = _settings.current()
    device: str = LOOSE[settings.device]
    taped = False
    for x in operands:
        if x._device is not device and x._device is not ANY:
            device = x._device if device is ANY else meet(device, x._device)
        taped = taped or x._requires_grad or x._entry is not None
    entry = None
    if taped and RECORDING.get() and is_inexact(node.dtype):
        entry = record([x._source() for x in operands], node)
    if node.backlog >= SIZED:
        node = node if node.fed else shape_arithmetic.folded(node)
    elif node.backlog <= 1 and node.operation.exact and settings.compile == "auto" and node.size <= SMALL:
        _compute_now(node)
    return lazy(node, device, entry)


def at_once(operation: Operation, x: Tensor, other: object) -> Tensor | None:
    """A short cut through `apply` for the commonest small call: arithmetic on stored floats, off the tape.

    It gives None where it does not hold.
    """
    function, buffer = ARITHMETIC.get(operation), x._node.buffer
    if function is None or buffer is None or x._requires_grad or x._entry is not None or TRACE.get():
        return None
    if x._device == "cuda" or not buffer.on_host:
        return None
    array, settings = buffer.array, _settings.current()
    if type(other) is Tensor:
        if other._node.buffer is None or other._requires_grad or other._entry or other._device != x._device:
            return None
        other = other._node.buffer.array
        if other.shape != array.shape or other.dtype is not array.dtype:
            return None
    elif type(other) is not float:
        return None
    if (
        array.size > SMALL
        or array.dtype.char not in "fd"
        or settings.compile != "auto"
        or settings.device != x._device
    ):
        return None
    result = np.asarray(QUIET.copy().run(function, array, other))
    return Tensor(Node(STORED, (), result.shape, array.dtype, Buffer(result)), x._device)


def _compute_now(node: Node) -> None:
    arrays = [source.buffer.array for source in node.inputs if source.buffer and source.buffer.on_host]
    if len(arrays) == len(node.inputs) and not (node.operation.costly and arrays[0].size > SMALL):
        node.settle(Buffer(np.array(compute(node.operation, arrays, node.dtype), order="C")))


def lazy(node: Node, device: str, entry: Entry | None = None) -> Tensor:
    """A tensor for a new node, which is evaluated now if too much hangs on it."""
    pending.admit(node, device)
    return Tensor(node, device, entry)
