"""Tensors that a module takes as its own."""

from __future__ import annotations

from typing import Any

from treadle._tensor import views
from treadle._tensor.devices import Loose, choose_device
from treadle._tensor.functions import asarray
from treadle._tensor.tensor import Tensor


class _Member(Tensor):
    """Unlike other tensors, it takes any attribute."""

    def __init__(self, data: Any) -> None:
        value = asarray(data)
        value = (value.to_device(choose_device(None)) if type(value.device) is Loose else value)._local()
        super().__init__(value._node, value.device)
        if isinstance(data, Tensor) and not views.refuses_writes(value):
            views.share(self, value, (), detach=True)


class Parameter(_Member):
    """A leaf that joins a module's `parameters()` when it is assigned to an attribute.

    It shares the elements of the tensor that it is made from, unless that refuses writes. It takes
    attributes of your own, such as `p.no_decay = True`.
    """

    def __init__(self, data: Any = (), requires_grad: bool = True) -> None:
        super().__init__(data)
        self.requires_grad = requires_grad


class Buffer(_Member):
    """A tensor that joins a module's `buffers()` when it is assigned to an attribute.

    Unless `persistent`, it stays out of the state dict.
    """

    __slots__ = ("persistent",)

    def __init__(self, data: Any = (), *, persistent: bool = True) -> None:
        super().__init__(data)
        self.persistent = persistent
