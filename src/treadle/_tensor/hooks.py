"""Functions that see a tensor's gradient as it goes by, and may replace it."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from treadle._errors import ArgumentTypeError, GradientError, ShapeError, TraceError
from treadle._tensor import conversion
from treadle._tensor.devices import Loose
from treadle._tensor.entries import FREED, Entry, relayed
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


class Unnoticed:
    """A trace that hooks do not see: it hands them tensors of its caller."""

    def run_outside(self, waiting: Hooks, gradient: Tensor) -> Tensor:
        raise NotImplementedError


class _Referral(Hooks):
    """No hooks: those for this entry go to another, which gets more of the same tensor's gradient."""

    def __init__(self, hooks: Hooks) -> None:
        self.hooks = hooks


def refer(entry: Entry, whole: Entry) -> None:
    entry.hooks = _Referral(_hooks_of(whole))


def _hooks_of(entry: Entry) -> Hooks:
    if entry is FREED:  # all freed tensors share it, and no gradient gets through
        return {}
    if entry.hooks is None:
        entry.hooks = {}
    return entry.hooks.hooks if isinstance(entry.hooks, _Referral) else entry.hooks


def register(x: Tensor, hook: Hook) -> Handle:
    if not callable(hook):
        raise ArgumentTypeError(f"register_hook: the hook must be a function, not {type(hook).__name__}")
    x = x._local()
    if x._entry is not None:
        hooks = _hooks_of(x._entry)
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


def retain(x: Tensor, keep: Callable[[Tensor, Tensor], None]) -> None:
    """Call `keep` with `x` and what the hooks make of its gradient. Asking again changes nothing."""
    if (local := x._local())._keeper is None:
        keeper = Keeper(weakref.ref(x), keep)
        keeper.handle = register(x, keeper)
        local._keeper = keeper


@dataclass(eq=False)
class Keeper:
    """Other hooks stay with the value that they were put on. This one goes with its tensor, as in PyTorch."""

    holder: weakref.ref[Tensor]
    keep: Callable[[Tensor, Tensor], None]
    handle: Handle | None = None

    def follow(self, x: Tensor) -> None:
        """Call this when a write has given `x` another history."""
        if self.handle is not None:
            if x._entry is not None and _hooks_of(x._entry) is self.handle.hooks:
                return
            self.handle.remove()
        # The entry may also be that of the tensor which was written into `x`.
        if (entry := relayed(x._entry)) is not None:
            x._entry, hooks = entry, _hooks_of(entry)
            self.handle = Handle(hooks)
            hooks[self.handle] = self

    def __call__(self, gradient: Tensor) -> None:
        if (x := self.holder()) is not None:
            self.keep(x, gradient)


def as_gradient(value: Any, of: Tensor) -> Tensor:
    """One that the user gives. A backward pass runs where its gradients are, so a loose one is placed."""
    x = conversion.asarray(value, of._node.dtype)
    return alias(x, of._device if type(x._device) is Loose else None)


def run(hooks: Hooks, gradient: Tensor) -> Tensor:
    if isinstance(trace := TRACE.get(), Unnoticed):
        return trace.run_outside(hooks, gradient)
    if hooks and trace:
        trace.obstacle = "it runs a gradient hook"
    for hook in sorted(hooks.values(), key=lambda hook: isinstance(hook, Keeper)):
        # A copy, since other tensors may be getting this very gradient.
        answer = hook(given := alias(gradient))
        result = given if answer is None else as_gradient(answer, gradient)
        if result.shape != gradient.shape:
            raise ShapeError(f"a hook gave shape {result.shape} for a gradient of shape {gradient.shape}")
        gradient = result
    return gradient
