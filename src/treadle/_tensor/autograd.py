"""Gradients, as users ask for them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, overload

from treadle._context_variables import Change
from treadle._errors import ArgumentError, DTypeError, GradientError, ShapeError
from treadle._graph.dtypes import is_float
from treadle._graph.movement import full
from treadle._graph.walk import topological
from treadle._tensor import conversion, tape, trees, views
from treadle._tensor.evaluation import evaluate
from treadle._tensor.modes import INSIDE_GRAD, RECORDING, TRACE, changed
from treadle._tensor.scopes import within
from treadle._tensor.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])


@overload
def no_grad() -> _NoGrad: ...
@overload
def no_grad(function: Function) -> Function: ...
def no_grad(function: Callable[..., Any] | None = None) -> Any:
    """Keep calls off the tape, within a `with` block or a decorated function, generator or coroutine."""
    return _NoGrad() if function is None else _NoGrad()(function)


class _NoGrad(Change[bool]):
    def __init__(self) -> None:
        super().__init__(RECORDING, False)

    def __call__(self, function: Function) -> Function:
        return within(_NoGrad, function)


def _filled(like: Tensor, value: float) -> Tensor:
    return Tensor(full(like.shape, value, like.dtype), like.device)


def backward(result: Tensor, gradient: Any, retain_graph: bool) -> None:
    root = result._local()._source()
    if root is None:
        raise GradientError(
            "backward: this tensor is not on the tape; set requires_grad on a tensor "
            "before computing from it, and compute outside no_grad"
        )
    if gradient is None and result.size != 1:
        raise ShapeError(f"backward: shape {result.shape} is not one element; reduce it, or pass a gradient")
    with no_grad():
        seed = (
            _filled(result, 1) if gradient is None else conversion.asarray(gradient, result.dtype, copy=True)
        )
        if seed.shape != result.shape:
            raise ShapeError(
                f"backward: the gradient has shape {seed.shape}, but the tensor has {result.shape}"
            )
        order = topological([root])
        totals = {
            leaf: conversion.detached(tape.add(leaf.grad, part))
            for leaf, part in tape.gradients({root: seed}, order).items()
        }
    if not retain_graph:
        for entry in order:
            entry.free()
    if TRACE.get() is None:
        # Left pending, an unread loss or a sum of gradients would keep each batch's activations alive.
        loss = [result] if result.size == 1 else []
        evaluate([x._node for x in (*loss, *totals.values())], result.device)
    for leaf, total in totals.items():
        write_gradient(leaf, total)


def write_gradient(leaf: Tensor, value: Tensor) -> None:
    """Into the `grad` that is there, if any, since the user may hold it or a view of it."""
    if (gradient := leaf.grad) is None or views.refuses_writes(gradient):
        leaf.grad = value
    else:
        with no_grad():
            gradient._rebind(conversion.cast(value, gradient.dtype))


def value_and_grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Like `grad`, but the new function returns `(value, gradient)`."""
    numbers = [argnums] if isinstance(argnums, int) else list(argnums)

    @functools.wraps(function)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise ArgumentError(
                f"grad: argnums is {argnums}, but the call has {len(args)} positional arguments"
            )
        arguments = list(args)
        for number in {number % len(args) for number in numbers}:
            arguments[number] = trees.map_leaves(_variable, args[number])
        variables, outline = trees.flatten(tuple(arguments[number] for number in numbers))
        targets = [x._entry for x in variables]  # before the function can rebind them
        with changed(RECORDING, True), changed(INSIDE_GRAD, True):
            value = function(*arguments, **kwargs)
        value, found = _differentiate(value, set(targets))
        parts = [
            conversion.asarray(found[t], copy=True) if t in found else _filled(x, 0)
            for t, x in zip(targets, variables, strict=True)
        ]
        gradients = trees.unflatten(outline, parts)
        return value, gradients[0] if isinstance(argnums, int) else gradients

    return differentiated


def _variable(argument: Any) -> Tensor:
    x = conversion.asarray(argument)._local()
    if not is_float(x.dtype):
        raise DTypeError(f"grad: only floats have gradients, not {x.dtype}; cast it, or change argnums")
    source = x._source()
    return Tensor(
        x._node, x._device, tape.Entry([source], lambda g: [g]) if source else tape.Entry((), lambda g: ())
    )


def _differentiate(value: Any, targets: set[tape.Entry]) -> tuple[Tensor, dict[tape.Entry, Tensor]]:
    if not isinstance(value, Tensor) or value.size != 1 or not is_float(value.dtype):
        got = f"{value.dtype} of shape {value.shape}" if isinstance(value, Tensor) else type(value).__name__
        raise ShapeError(f"grad: the function must return one float element, not {got}; reduce it, as by sum")
    root = value._local()._source()
    if root is None:
        return value, {}
    order = topological([root])
    reaching = set(targets)
    for entry in order:
        if not reaching.isdisjoint(entry.inputs):
            reaching.add(entry)
    # If anything else on the tape took part, someone may yet differentiate these gradients.
    nested = RECORDING.get() and not reaching.issuperset(order)
    with changed(RECORDING, nested):
        found = tape.propagate({root: _filled(value, 1)}, [x for x in order if x in reaching], targets)
    return value if nested else conversion.detached(value), found


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The gradient of a function that returns one element, in the positional arguments `argnums`.

    Those may be nested lists, tuples and dicts, and their gradients are nested alike. No `.grad` changes.
    """
    both = value_and_grad(function, argnums)

    @functools.wraps(function)
    def gradient(*args: Any, **kwargs: Any) -> Any:
        return both(*args, **kwargs)[1]

    return gradient


def custom_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a function that returns `(result, pullback)` return `result`, with that derivative.

    `pullback` takes a cotangent shaped like `result`, and returns one gradient (or None) for each positional
    argument. Tensors that reach the function in any other way count as constants.
    """
    name = getattr(function, "__name__", "custom_gradient")

    @functools.wraps(function)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        layout = [trees.flatten(argument)[0] for argument in args]
        operands = [x._local() if isinstance(x, Tensor) else None for leaves in layout for x in leaves]
        parents = [None if x is None else x._source() for x in operands]
        returned = function(*args, **kwargs)
        if not (isinstance(returned, tuple) and len(returned) == 2 and callable(returned[1])):
            raise ArgumentError(f"custom_gradient: {name} must return (result, pullback)")
        leaves, outline = trees.flatten(returned[0])
        results, pullback = [conversion.detached(conversion.asarray(x)) for x in leaves], returned[1]

        def pull(found: dict[int, Tensor]) -> list[Tensor | None]:
            cotangents = [found[i] if i in found else _filled(x, 0) for i, x in enumerate(results)]
            answer = pullback(trees.unflatten(outline, cotangents))
            if len(args) > 1 and not (isinstance(answer, tuple | list) and len(answer) == len(args)):
                raise GradientError(
                    f"{name}: the pullback must return {len(args)} gradients, one per argument"
                )
            parts: list[Any] = []
            for item, expected in zip(answer if len(args) > 1 else [answer], layout, strict=True):
                parts += [None] * len(expected) if item is None else trees.flatten(item)[0]
            if len(parts) != len(operands):
                raise GradientError(f"{name}: the pullback's gradients are not nested like the arguments")
            return [_checked(name, part, x) for part, x in zip(parts, operands, strict=True)]

        if not (RECORDING.get() and any(parents)):
            return trees.unflatten(outline, results)
        pairs = zip(results, tape.record_results(parents, len(results), pull), strict=True)
        taped = [Tensor(x._node, x._device, entry if is_float(x.dtype) else None) for x, entry in pairs]
        return trees.unflatten(outline, taped)

    return wrapped


def _checked(name: str, part: Any, operand: Tensor | None) -> Tensor | None:
    if part is None or operand is None:
        return None
    gradient = conversion.asarray(part, operand.dtype)
    if gradient.shape != operand.shape:
        raise ShapeError(
            f"{name}: the pullback gave shape {gradient.shape} for an argument of {operand.shape}"
        )
    return gradient
