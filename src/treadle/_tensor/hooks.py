"""Functions that see a tensor's gradient as it goes by, and may replace it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from treadle._errors import ArgumentTypeError, GradientError, ShapeError, TraceError
from treadle._tensor import conversion
from treadle._tensor.handles import alias
from treadle._tensor.modes import TRACE
from treadle._tensor.tensor import Tensor

Hook = Callable[[Tensor], Any]


@dataclass(eq=False)
class Handle:
    """`remove` takes its hook away, as does the end of a `with` block."""

    hooks: dict[Handle, Hook]

    def remove(self) -> None:
        self.hooks.pop(self, None)

    def __enter__(self) -> Handle:
        return self

    def __exit__(self, *_: object) -> None:
        self.remove()


Hooks = dict[Handle, Hook]


def register(x: Tensor, hook: Hook) -> Handle:
    if not callable(hook):
        raise ArgumentTypeError(f"register_hook: the hook must be a function, not {type(hook).__name__}")
    x = x._local()
    if x._entry is not None:
        hooks = x._entry.hooks = x._entry.hooks or {}
    elif not x._requires_grad:
        raise GradientError("register_hook: this tensor is not on the tape, so it will get no gradient")
    elif TRACE.get() is not None:
        raise TraceError(
            "register_hook: a leaf keeps its hooks, so register them outside the traced function"
        )
    else:
        hooks = x._hooks = x._hooks or {}
    hooks[handle := Handle(hooks)] = hook
    return handle


def run(hooks: Hooks, gradient: Tensor) -> Tensor:
    if hooks and (trace := TRACE.get()):
        trace.obstacle = "it runs a gradient hook"
    for hook in list(hooks.values()):
        # A copy, since other tensors may be getting this very gradient.
        answer = hook(given := alias(gradient))
        result = given if answer is None else conversion.asarray(answer, gradient.dtype)
        if result.shape != gradient.shape:
            raise ShapeError(f"a hook gave shape {result.shape} for a gradient of shape {gradient.shape}")
        gradient = result
    return gradient
