"""Messages between a loader and a worker. Arrays go beside the pickle, straight into their final memory."""

from __future__ import annotations

import io
import pickle
import socket
import struct
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle._graph.dtypes import DType
from treadle._graph.node import Shape
from treadle._storage import Array, Buffer
from treadle._system import after_fork
from treadle._tensor.conversion import asarray
from treadle._tensor.tensor import Tensor

Message = list[memoryview]
"""The pickle, and then the bytes of each array."""

_COUNT = struct.Struct("<Q")
_ends: weakref.WeakSet[socket.socket] = weakref.WeakSet()


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        if type(item) is not Tensor:
            return NotImplemented
        data = pickle.PickleBuffer(item.numpy().reshape(-1).view(np.uint8).data)
        return _tensor, (data, item.shape, item.dtype, item.requires_grad)


def _tensor(data: Any, shape: Shape, dtype: DType, requires_grad: bool) -> Tensor:
    """Like any batch, it belongs to no device."""
    x = asarray(np.frombuffer(data, np.uint8).view(dtype).reshape(shape), copy=False)
    x.requires_grad = requires_grad
    return x


def packed(value: Any) -> Message:
    arrays: list[pickle.PickleBuffer] = []
    _Pickler(text := io.BytesIO(), 5, buffer_callback=arrays.append).dump(value)
    # A data set may fill the same array again before this one is sent. A tensor's value never changes.
    parts = [x if x.readonly else memoryview(bytearray(x)) for x in map(pickle.PickleBuffer.raw, arrays)]
    return [text.getbuffer(), *parts]


def unpacked(message: Message) -> Any:
    return pickle.loads(message[0], buffers=message[1:])


class Channel:
    """One end of a pair of sockets. While it waits, it calls `check` every `patience` seconds."""

    def __init__(self, end: socket.socket, patience: float | None = None) -> None:
        self._end = end
        end.settimeout(patience)
        _ends.add(end)

    def send(self, message: Message, check: Callable[[], None] = lambda: None) -> None:
        sizes = struct.pack(f"<{len(message) + 1}Q", len(message), *map(len, message))
        for part in (memoryview(sizes), *message):
            _move(self._end.send, part, check)

    def receive(self, check: Callable[[], None] = lambda: None) -> Message:
        """Raises a ConnectionError when the other end has gone."""

        def take(size: int) -> memoryview:
            data: Array = Buffer.empty((size,), np.dtype(np.uint8)).array
            _move(self._end.recv_into, data.data, check)
            return data.data

        (count,) = _COUNT.unpack(take(_COUNT.size))
        return [take(size) for (size,) in _COUNT.iter_unpack(take(count * _COUNT.size))]

    def close(self) -> None:
        self._end.close()


def _move(transfer: Callable[[memoryview], int], data: memoryview, check: Callable[[], None]) -> None:
    while data.nbytes:
        try:
            if not (moved := transfer(data)):
                raise ConnectionResetError
            data = data[moved:]
        except TimeoutError:
            check()


def _close_inherited() -> None:
    """Each side learns of the other's death when its end closes, so no third process may hold one."""
    for end in _ends:
        end.close()


after_fork(_close_inherited)
