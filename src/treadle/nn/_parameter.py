"""Tensors that a module trains."""

from __future__ import annotations

from typing import Any

from treadle._tensor import views
from treadle._tensor.devices import Loose, choose_device
from treadle._tensor.functions import asarray
from treadle._tensor.tensor import Tensor


class Parameter(Tensor):
    """A leaf that joins a module's `parameters()` when it is assigned to an attribute.

    It shares the elements of the tensor that it is made from, unless that refuses writes.
    """

    __slots__ = ()

    def __init__(self, data: Any = (), requires_grad: bool = True) -> None:
        value = asarray(data)
        value = (value.to_device(choose_device(None)) if type(value.device) is Loose else value)._local()
        super().__init__(value._node, value.device)
        self.requires_grad = requires_grad
        if isinstance(data, Tensor) and not views.refuses_writes(value):
            views.share(self, value, (), detach=True)
