"""Contexts. `gpu(0)` is Treadle's CUDA device; the others are whatever its `device` setting says."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Self

import treadle as tr
from treadle import DeviceError, Tensor
from treadle.compat._engine import choose_device
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet.base import MXNetError

__all__ = ["Context", "cpu", "cpu_pinned", "current_context", "gpu", "num_gpus"]

_KINDS = {"cpu": 1, "gpu": 2, "cpu_pinned": 3, "cpu_shared": 5}


class Context(Partial):
    """A device and its number. Within a `with` block, it is the default for new arrays."""

    def __init__(self, device_type: str | Context, device_id: int = 0) -> None:
        if isinstance(device_type, Context):
            device_id, device_type = device_type.device_id, device_type.device_type
        if device_type not in _KINDS:
            raise MXNetError(f"Context: the device type is one of {', '.join(_KINDS)}, not {device_type!r}")
        self.device_type: str = device_type
        self.device_id: int = device_id
        self.device_typeid = _KINDS[device_type]

    def __repr__(self) -> str:
        return f"{self.device_type}({self.device_id})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Context) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __enter__(self) -> Self:
        _ENTERED.set((*_ENTERED.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _ENTERED.set(_ENTERED.get()[:-1])


_ENTERED: ContextVar[tuple[Context, ...]] = ContextVar("mxnet.contexts", default=(Context("cpu"),))


def cpu(device_id: int = 0) -> Context:
    return Context("cpu", device_id)


def cpu_pinned(device_id: int = 0) -> Context:
    return Context("cpu_pinned", device_id)


def gpu(device_id: int = 0) -> Context:
    """This can be named on any machine. Without a GPU, putting an array there raises."""
    return Context("gpu", device_id)


def num_gpus() -> int:
    return int("cuda" in tr.__array_namespace_info__().devices())


def current_context() -> Context:
    return _ENTERED.get()[-1]


def usable(ctx: Context | None) -> Context:
    """The context for a new array. Scripts find out whether there is a GPU by catching this error."""
    ctx = current_context() if ctx is None else ctx
    if not isinstance(ctx, Context):
        raise MXNetError(f"cannot put an array on {ctx!r}, which is not a context such as mx.cpu()")
    device_of(ctx)
    return ctx


def device_of(ctx: Context) -> str:
    if ctx.device_type != "gpu":
        return choose_device(None)
    try:
        return choose_device(f"cuda:{ctx.device_id}")
    except DeviceError as error:
        raise MXNetError(
            f"cannot put an array on {ctx!r}, as that GPU is not enabled; use mx.cpu(). {error}"
        ) from None


def context_of(x: Tensor) -> Context:
    return gpu() if x.device == "cuda" != choose_device(None) else current_context()


def placed(x: Tensor, ctx: Context) -> Tensor:
    """The tensor itself, unless it has to go to or from the GPU."""
    device = device_of(ctx)
    return x if (x.device == "cuda") == (device == "cuda") else tr.asarray(x, device=device)


explain_module(__name__)
