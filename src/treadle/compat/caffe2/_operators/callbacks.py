"""The `Python` operator. A net names its function by a token, which only this process can have issued."""

import secrets
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentError, Array
from treadle.compat.caffe2._messages import dtype_of
from treadle.compat.caffe2._operators.registry import Call, host_operator

Callback = Callable[..., None]
CALLBACKS: dict[str, tuple[Callback, Callback | None]] = {}


class Slot:
    """A tensor as the function sees it: an array of its own, in `data`."""

    def __init__(self, value: Any) -> None:
        self.feed(value)

    @property
    def shape(self) -> list[int]:
        return list(self.data.shape)

    def feed(self, value: Any) -> None:
        self.data: Array = np.array(value)

    def fetch(self) -> Array:
        return self.data.copy()

    def init(self, dims: Sequence[int], data_type: int) -> None:
        self.data = np.zeros(dims, dtype_of(data_type))

    def reshape(self, dims: Sequence[int]) -> None:
        self.data = np.resize(self.data, dims)


def register(forward: Callback, backward: Callback | None) -> str:
    if not callable(forward) or not (backward is None or callable(backward)):
        raise ArgumentError("Python takes a function, and perhaps one for its gradient")
    CALLBACKS[token := secrets.token_hex(8)] = forward, backward
    return token


class _Blob:
    def __init__(self, run: Any, name: str) -> None:
        self._run, self._name = run, name

    def fetch(self) -> Array:
        return np.array(self._run.read(self._name))

    def feed(self, value: Any) -> None:
        self._run.store({self._name: np.array(value)})


@host_operator("Python", opaque=True)
def call_back(
    *values: Any, token: str, backward: int = 0, pass_workspace: int = 0, call: Call, run: Any
) -> list[Array]:
    """The gradient's function takes the inputs, the outputs and their gradients."""
    if (function := CALLBACKS.get(token, (None, None))[bool(backward)]) is None:
        raise ArgumentError("this process has no such function; make the operator with net.Python(f, grad_f)")
    inputs = dict(zip(call.inputs, map(Slot, values), strict=True))
    outputs = [inputs.get(name) or Slot(np.zeros(0, np.float32)) for name in call.outputs]
    space = [SimpleNamespace(blobs={name: _Blob(run, name) for name in run.blobs})] if pass_workspace else []
    function([inputs[name] for name in call.inputs], outputs, *space)
    return [slot.fetch() for slot in outputs]
