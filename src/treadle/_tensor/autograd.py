"""Gradients, as users ask for them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar, overload

from treadle._context_variables import Change
from treadle._errors import ArgumentError, DTypeError, GradientError, ShapeError
from treadle._graph.dtypes import is_float, is_inexact
from treadle._graph.movement import full, is_zeros
from treadle._graph.walk import topological
from treadle._tensor import conversion, hooks, tape, trees, views
from treadle._tensor.entries import Entry, record_results
from treadle._tensor.evaluation import evaluate
from treadle._tensor.handles import alias, detached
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


def filled_like(like: Tensor, value: float) -> Tensor:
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
    if gradient is None and not is_float(result.dtype):
        raise DTypeError(f"backward: a loss is real, not {result.dtype}; take tr.abs or tr.real of it")
    with no_grad():
        seed = filled_like(result, 1) if gradient is None else hooks.as_gradient(gradient, result)
        if seed.shape != result.shape:
            raise ShapeError(
                f"backward: the gradient has shape {seed.shape}, but the tensor has {result.shape}"
            )
        order = topological([root])
        totals = {
            leaf: detached(tape.add(leaf.grad, hooks.run(leaf._hooks, part) if leaf._hooks else part))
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


def retain_gradient(x: Tensor) -> None:
    if not x._local()._requires_grad:
        hooks.retain(x, _add_to_grad)


def _add_to_grad(x: Tensor, gradient: Tensor) -> None:
    x.grad = detached(tape.add(x.grad, gradient))


def write_gradient(leaf: Tensor, value: Tensor) -> None:
    """Into the `grad` that is there, if any, since the user may hold it or a view of it."""
    if (gradient := leaf.grad) is None or views.refuses_writes(gradient):
        leaf.grad = value
    else:
        with no_grad():
            gradient._rebind(conversion.cast(value, gradient.dtype))


class Linearized:
    """A call whose arguments `argnums` are variables, and the gradients in those of whatever it made."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        argnums: int | Sequence[int],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        within: Linearized | None = None,
    ) -> None:
        """No one else will want a derivative in the variables of the call that this is `within`."""
        self._several, numbers = (
            not isinstance(argnums, int),
            [argnums] if isinstance(argnums, int) else argnums,
        )
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise ArgumentError(
                f"{name}: argnums is {argnums}, but the call has {len(args)} positional arguments"
            )
        arguments = list(args)
        for number in {number % len(args) for number in numbers}:
            arguments[number] = trees.map_leaves(functools.partial(_variable, name), args[number])
        variables, self.outline = trees.flatten(tuple(arguments[number] for number in numbers))
        self.variables = list(map(detached, variables))
        self._targets: list[Any] = [x._entry for x in variables]  # before the function can rebind them
        self._own: set[Entry] = {*self._targets, *(within._targets if within else ())}
        with changed(RECORDING, True), changed(INSIDE_GRAD, True):
            self.value = function(*arguments, **kwargs)

    def _concerns_others(self, order: Sequence[Entry]) -> bool:
        """If anything else on the tape took part, someone may yet differentiate what comes of it."""
        return RECORDING.get() and any(not x.parents and x not in self._own for x in order)

    def pull(self, results: Sequence[Tensor], cotangents: Sequence[Tensor]) -> list[Tensor]:
        pairs = [
            (root, g) for x, g in zip(results, cotangents, strict=True) if (root := x._local()._source())
        ]
        order, reaching = topological([root for root, _ in pairs]), set(self._targets)
        for entry in order:
            if not reaching.isdisjoint(entry.inputs):
                reaching.add(entry)
        seeds: dict[Entry, Tensor] = {}
        taped = RECORDING.get() and any(g.requires_grad for g in cotangents)
        with changed(RECORDING, taped or self._concerns_others(order)):
            for root, g in pairs:
                seeds[root] = tape.add(seeds.get(root), g)
            found = tape.propagate(seeds, [x for x in order if x in reaching], set(self._targets))
            return [
                alias(found[target]) if target in found else filled_like(x, 0)
                for target, x in zip(self._targets, self.variables, strict=True)
            ]

    def released(self, results: Sequence[Tensor]) -> list[Tensor]:
        """Off the tape, unless that is of use to others."""
        order = topological([root for x in results if (root := x._local()._source())])
        return list(results if self._concerns_others(order) else map(detached, results))

    def nested(self, gradients: Sequence[Tensor]) -> Any:
        tree = trees.unflatten(self.outline, gradients)
        return tree if self._several else tree[0]


def _variable(name: str, argument: Any) -> Tensor:
    x = conversion.asarray(argument)._local()
    if not is_inexact(x.dtype):
        advice = "bind it with functools.partial" if name == "jvp" else "change argnums"
        raise DTypeError(f"{name}: only floats have gradients, not {x.dtype}; cast it, or {advice}")
    source = x._source() if RECORDING.get() else None
    return Tensor(x._node, x._device, Entry([source] if source else (), lambda g: [g] if source else ()))


def value_and_grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Like `grad`, but the new function returns `(value, gradient)`."""

    @functools.wraps(function)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        call = Linearized("grad", function, argnums, args, kwargs)
        if not isinstance(value := call.value, Tensor) or value.size != 1 or not is_float(value.dtype):
            got = (
                f"{value.dtype} of shape {value.shape}" if isinstance(value, Tensor) else type(value).__name__
            )
            raise ShapeError(
                f"grad: the function must return one float element, not {got}; reduce it, as by sum or abs"
            )
        return call.released([value])[0], call.nested(call.pull([value], [filled_like(value, 1)]))

    return differentiated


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
        results, pullback = [detached(conversion.asarray(x)) for x in leaves], returned[1]

        def pull(found: dict[int, Tensor]) -> list[Tensor | None]:
            cotangents = [found[i] if i in found else filled_like(x, 0) for i, x in enumerate(results)]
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
            gradients = [_checked(name, part, x) for part, x in zip(parts, operands, strict=True)]
            return [x if x is None else _accounted_for(name, x, cotangents) for x in gradients]

        if not (RECORDING.get() and any(parents)):
            return trees.unflatten(outline, results)
        pairs = zip(results, record_results(parents, len(results), pull), strict=True)
        taped = [Tensor(x._node, x._device, entry if is_inexact(x.dtype) else None) for x, entry in pairs]
        return trees.unflatten(outline, taped)

    return wrapped


def _checked(name: str, part: Any, operand: Tensor | None) -> Tensor | None:
    if part is None or operand is None:
        return None
    gradient = hooks.as_gradient(part, operand)
    if gradient.shape != operand.shape:
        raise ShapeError(
            f"{name}: the pullback gave shape {gradient.shape} for an argument of {operand.shape}"
        )
    return gradient


def _accounted_for(name: str, gradient: Tensor, cotangents: Sequence[Tensor]) -> Tensor:
    """A pullback that left the tape, as by NumPy, must not pass for one whose derivative is zero."""
    sources, gradient = [g._local()._source() for g in cotangents], gradient._local()
    if not (RECORDING.get() and any(sources)) or gradient.requires_grad or is_zeros(gradient._node):
        return gradient

    def refuse(_: Tensor) -> NoReturn:
        raise GradientError(
            f"{name}: the pullback leaves the tape, so it has no derivative of its own, which jvp and "
            "higher derivatives need; write it with tensors, or give it a custom gradient too"
        )

    return Tensor(gradient._node, gradient._device, Entry(sources, refuse))
