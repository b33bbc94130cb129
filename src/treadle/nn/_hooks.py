"""Functions that are attached to a module, and called around its forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from treadle._errors import ArgumentTypeError, GradientError, ShapeError
from treadle._tensor import trees, views
from treadle._tensor.conversion import asarray
from treadle._tensor.entries import record_results
from treadle._tensor.functions import zeros_like
from treadle._tensor.handles import alias
from treadle._tensor.modes import RECORDING, TRACE
from treadle._tensor.recording import Recording
from treadle._tensor.tensor import Tensor

Function = Callable[..., Any]
Gradients = tuple[Tensor | None, ...]


class Hook(NamedTuple):
    """A function that is attached to a module, until `remove()` or the end of a `with` block."""

    module: Hooked
    registry: str
    function: Function
    with_kwargs: bool = False
    always_call: bool = False

    def remove(self) -> None:
        kept = [hook for hook in getattr(self.module, self.registry) if hook is not self]
        setattr(self.module, self.registry, tuple(kept))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


class Hooked:
    """The hooks of a `Module`. Each registry is a tuple that is replaced, so that a trace sees the change."""

    _forward_pre_hooks: tuple[Hook, ...] = ()
    _forward_hooks: tuple[Hook, ...] = ()
    _backward_pre_hooks: tuple[Hook, ...] = ()
    _backward_hooks: tuple[Hook, ...] = ()
    _load_state_dict_pre_hooks: tuple[Hook, ...] = ()

    def register_forward_pre_hook(
        self, hook: Function, *, prepend: bool = False, with_kwargs: bool = False
    ) -> Hook:
        """Call `hook(module, args)` before `forward`. It may return other arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return the pair of them.
        """
        return _attach(Hook(self, "_forward_pre_hooks", hook, with_kwargs), prepend)

    def register_forward_hook(
        self, hook: Function, *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> Hook:
        """Call `hook(module, args, result)` after `forward`. It may return another result.

        With `with_kwargs`, they come before the result. With `always_call`, a call that fails gives it None.
        """
        return _attach(Hook(self, "_forward_hooks", hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(self, hook: Function, prepend: bool = False) -> Hook:
        """Call `hook(module, grad_output)` with the gradients of the results. It may return others."""
        return _attach(Hook(self, "_backward_pre_hooks", hook), prepend)

    def register_full_backward_hook(self, hook: Function, prepend: bool = False) -> Hook:
        """Call `hook(module, grad_input, grad_output)` once the positional arguments have their gradients.

        Both are tuples, with None for what is no tensor, or an unused result.
        It may return another `grad_input`.
        """
        return _attach(Hook(self, "_backward_hooks", hook), prepend)

    def register_load_state_dict_pre_hook(self, hook: Function) -> Hook:
        """Call `hook(module, state_dict, prefix, ...)` before loading. It may edit or rename the entries.

        The other arguments are `local_metadata, strict, missing_keys, unexpected_keys, error_msgs`.
        """
        return _attach(Hook(self, "_load_state_dict_pre_hooks", hook), False)


def _attach(hook: Hook, prepend: bool) -> Hook:
    if not callable(hook.function):
        raise ArgumentTypeError(f"a hook must be a function, not {type(hook.function).__name__}")
    others = getattr(hook.module, hook.registry)
    setattr(hook.module, hook.registry, (hook, *others) if prepend else (*others, hook))
    return hook


def call(module: Hooked, forward: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def notify(hook: Hook, *result: Any) -> Any:
        return hook.function(module, args, *[kwargs] * hook.with_kwargs, *result)

    result, owed = None, None
    try:
        for hook in module._forward_pre_hooks:
            if (changed := notify(hook)) is None:
                continue
            if not hook.with_kwargs:
                args = changed if isinstance(changed, tuple) else (changed,)
            elif isinstance(changed, tuple) and len(changed) == 2:
                args, kwargs = changed
            else:
                raise ArgumentTypeError("a forward pre-hook with_kwargs must return None or (args, kwargs)")
        backward = _Backward(module)
        args = backward.enter(args)
        result = forward(*args, **kwargs)
        for hook in (owed := iter(module._forward_hooks)):
            if (changed := notify(hook, result)) is not None:
                result = changed
    except Exception:
        for hook in owed or module._forward_hooks:
            if hook.always_call:
                notify(hook, result)
        raise
    return backward.leave(result)


class _Backward:
    """The backward hooks of one call. They sit on the tape, where arguments enter and results leave."""

    def __init__(self, module: Hooked) -> None:
        self._module, self._before, self._after = module, module._backward_pre_hooks, module._backward_hooks
        self._active = RECORDING.get() and bool(self._before or self._after)
        self._taped = False
        """Whether any argument is on the tape. If not, the results' gradients are all that will come."""
        self._zeros: Gradients = ()
        self._grad_output: Gradients = ()

    def enter(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not self._active:
            return args
        self._taped = any(isinstance(x, Tensor) and x.requires_grad for x in args)
        self._zeros = tuple(zeros_like(x) if self._taped and isinstance(x, Tensor) else None for x in args)
        return tuple(_intercepted(args, self._at_arguments))

    def leave(self, result: Any) -> Any:
        if not self._active:
            return result
        items, outline = trees.flatten(result)
        if isinstance(result, tuple):  # one gradient for each item, as in PyTorch
            items, outline = list(result), (type(result), None, [None] * len(result))
        self._grad_output = (None,) * len(items)
        return trees.unflatten(outline, _intercepted(items, self._at_results))

    def _at_results(self, gradients: Gradients) -> Gradients:
        for hook in self._before:
            gradients = _replaced(gradients, hook.function(self._module, gradients))
        self._grad_output = gradients
        if not self._taped:
            self._at_arguments(self._zeros)
        return gradients

    def _at_arguments(self, gradients: Gradients) -> Gradients:
        grad_output, self._grad_output = self._grad_output, (None,) * len(self._grad_output)
        gradients = tuple(zero if x is None else x for x, zero in zip(gradients, self._zeros, strict=True))
        for hook in self._after:
            gradients = _replaced(gradients, hook.function(self._module, gradients, grad_output))
        return gradients


def _intercepted(items: Sequence[Any], edit: Callable[[Gradients], Gradients]) -> list[Any]:
    """The items, of which those on the tape become views whose gradients pass through `edit` together."""
    parents = [x._local()._source() if isinstance(x, Tensor) else None for x in items]

    def pull(found: dict[int, Tensor]) -> Gradients:
        if isinstance(trace := TRACE.get(), Recording) and trace.backward.cotangents:
            # It is preparing for a backward pass from outside, which would run no Python.
            raise GradientError(
                "a module with a backward hook is called under jit, so call backward() there too"
            )
        return edit(tuple(alias(found[n]) if n in found else None for n in range(len(parents))))

    entries = record_results(parents, len(items), pull)
    return [
        x if parent is None else views.share(Tensor(x._local()._node, x.device, entry), x, ())
        for x, parent, entry in zip(items, parents, entries, strict=True)
    ]


def _replaced(old: Gradients, new: Any) -> Gradients:
    """What a backward hook returned, checked."""
    if new is None:
        return old
    if not isinstance(new, tuple | list) or len(new) != len(old):
        raise GradientError(f"a backward hook must return None, or a tuple of {len(old)} gradients")
    pairs = [
        (x, None if x is None or y is None else asarray(y, x.dtype)) for x, y in zip(old, new, strict=True)
    ]
    for x, y in pairs:
        if x is not None and y is not None and x.shape != y.shape:
            raise ShapeError(f"a backward hook gave shape {y.shape} for a gradient of shape {x.shape}")
    return tuple(y for _, y in pairs)
