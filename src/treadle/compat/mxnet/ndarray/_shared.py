"""Arrays that share memory with NumPy. Nodes are immutable, so changes are carried both ways."""

from __future__ import annotations

from typing import Any

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import Array, operand, tracing
from treadle.compat.mxnet.ndarray._array import NDArray, _entries

_SLOT = vars(NDArray)["_tensor"]


class SharedArray(NDArray):
    """Each use first looks for writes that came through NumPy, in the part that it uses."""

    __slots__ = ()
    _memory: Array
    _seen: Array

    @staticmethod
    def over(array: NDArray, memory: Array, seen: Array) -> NDArray:
        """`seen` is a copy of `memory` as it was last looked at."""
        array.__class__ = SharedArray
        array._memory, array._seen = memory, seen
        return array

    def _plain(self) -> NDArray:
        return NDArray(_SLOT.__get__(self), self.context)

    def _catch_up(self, key: tuple[Any, ...] = (...,)) -> None:
        if tracing.is_tracing():
            return
        places, bits = _places(key), f"u{self._memory.itemsize}"
        if not np.array_equal(self._memory.view(bits)[places], self._seen.view(bits)[places]):
            self._seen[places] = self._memory[places]
            with tr.no_grad():
                _SLOT.__get__(self)[key] = operand(np.array(self._seen[places]))

    @property
    def _tensor(self) -> Tensor:
        self._catch_up()
        return _SLOT.__get__(self)  # type: ignore[no-any-return]

    @_tensor.setter
    def _tensor(self, value: Tensor) -> None:
        _SLOT.__set__(self, value)

    shape = property(lambda self: self._memory.shape)
    ndim = property(lambda self: self._memory.ndim)
    size = property(lambda self: self._memory.size)
    dtype = property(lambda self: self._memory.dtype.type)

    def _write_back(self, key: tuple[Any, ...] = (...,)) -> None:
        if not tracing.is_tracing():
            self._memory[_places(key)] = self._seen[_places(key)] = _SLOT.__get__(self).detach()[key].numpy()

    def _sharing(self, view: NDArray, key: tuple[Any, ...] = (...,)) -> NDArray:
        if tracing.is_tracing():
            return view
        return self.over(view, *[x[key].reshape(view.shape) for x in (self._memory, self._seen)])

    def __getitem__(self, key: Any) -> NDArray:
        part, entries = self._plain()._selected(key)
        if entries is not None:
            return self._sharing(part, entries)
        self._catch_up(_entries(key))
        return self._plain()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._plain()[key] = value
        self._write_back(_entries(key))


def _places(key: tuple[Any, ...]) -> tuple[Any, ...]:
    return tuple(x.numpy() if isinstance(x, Tensor) else x for x in key)
