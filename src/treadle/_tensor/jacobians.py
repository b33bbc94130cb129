"""Whole derivatives, and the forward mode. Both come from the rules of the reverse mode.

A pullback is linear in its cotangent, so its own pullback is the derivative, applied to a tangent.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from treadle._errors import ArgumentError, DTypeError, GradientError, ShapeError
from treadle._graph.dtypes import is_float, is_inexact
from treadle._tensor import trees
from treadle._tensor.autograd import Linearized, filled_like
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.functions.arguments import check_functions
from treadle._tensor.functions.primitives import iota, moved, narrowed, reshaped
from treadle._tensor.hooks import as_gradient
from treadle._tensor.mapping import Mapped
from treadle._tensor.tensor import Tensor

FORWARD_FROM = 4
"""With this many times more results than variables, a Jacobian is made by columns."""

Linear = Callable[[Sequence[Tensor]], list[Tensor]]


def _results(call: Linearized) -> list[Tensor]:
    return [asarray(x)._local() for x in trees.flatten(call.value)[0] if x is not None]


def _like_results(call: Linearized, items: Iterable[Any]) -> Any:
    """None stays None, as where attention gives no weights."""
    rest = iter(items)
    return trees.map_leaves(lambda x: None if x is None else next(rest), call.value)


def _pushed(call: Linearized, results: Sequence[Tensor], tangents: Sequence[Tensor]) -> list[Tensor]:
    floats = [x for x in results if is_inexact(x.dtype)]
    zeros = [filled_like(x, 0) for x in floats]
    back = Linearized("jvp", lambda *seeds: call.pull(floats, seeds), range(len(zeros)), zeros, {}, call)
    found = iter(back.pull(back.value, tangents))
    return [next(found) if is_inexact(x.dtype) else filled_like(x, 0) for x in results]


def jvp(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`function(*primals)`, and its derivative in the direction of `tangents`, which are nested alike."""
    check_functions("jvp", function=function)
    if not (isinstance(primals, tuple | list) and isinstance(tangents, tuple | list)):
        raise ArgumentError("jvp: primals and tangents are tuples with an item for each argument, as in (x,)")
    call = Linearized("jvp", function, range(len(primals)), primals, {})
    if (given := trees.in_order(tangents, call.outline)) is None:
        raise ArgumentError("jvp: tangents must be nested like primals")
    directions = [as_gradient(t, x) for t, x in zip(given, call.variables, strict=True)]
    for t, x in zip(directions, call.variables, strict=True):
        if t.shape != x.shape:
            raise ShapeError(f"jvp: a tangent has shape {t.shape}, but its primal has {x.shape}")
    results = _results(call)
    changes = _pushed(call, results, directions)
    return _like_results(call, call.released(results)), _like_results(call, changes)


def _matrix(trace: Mapped, linear: Linear, domain: Sequence[Tensor]) -> list[list[Tensor]]:
    """For each tensor of the domain and each result: the results for all of that tensor's unit vectors."""
    edges = list(itertools.accumulate([x._node.size for x in domain], initial=0))
    count = trace.batching.count = edges[-1]
    rows = reshaped(iota(count), (count, 1))
    units = [
        trace.enter(reshaped(as_gradient(rows == iota(x._node.size) + start, x), (count, *x._node.shape)))
        for x, start in zip(domain, edges, strict=False)
    ]
    with trace.tracing():
        results = linear(units)
    stacks = trace.leave(results)
    return [
        [reshaped(narrowed(y, 0, start, stop), x._node.shape + y.shape[1:]) for y in stacks]
        for x, (start, stop) in zip(domain, itertools.pairwise(edges), strict=True)
    ]


def _blocks(trace: Mapped, call: Linearized, results: Sequence[Tensor]) -> list[list[Tensor]]:
    """For each result, its derivative in each variable."""
    heights, widths = ([x._node.size for x in side] for side in (results, call.variables))
    if sum(heights) >= FORWARD_FROM * sum(widths) and all(is_float(x._node.dtype) for x in call.variables):
        with contextlib.suppress(GradientError):  # a custom gradient may have no derivative of its own
            columns = _matrix(trace, functools.partial(_pushed, call, results), call.variables)
            return [
                [
                    cast(moved(column[n], range(x.ndim), y.ndim), x._node.dtype)
                    for x, column in zip(call.variables, columns, strict=True)
                ]
                for n, y in enumerate(results)
            ]
    return _matrix(trace, functools.partial(call.pull, results), results)


def jacobian(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The derivative of every element of the result in every element of the arguments `argnums`.

    It has the result's axes, and then the argument's. Containers nest in that order too.
    """
    check_functions("jacobian", function=function)

    @functools.wraps(function, updated=())
    def derivative(*args: Any, **kwargs: Any) -> Any:
        trace = Mapped(1)  # the function's graph does not vary, so it is computed once for all rows
        with trace.tracing():
            call = Linearized("jacobian", function, argnums, args, kwargs)
            results = _results(call)
            if wrong := [x.dtype for x in results if not is_float(x.dtype)]:
                raise DTypeError(
                    f"jacobian: the function must return floats, not {wrong[0]}; "
                    "for complex values, here or in hessian, work on the real and imaginary parts"
                )
        return _like_results(call, map(call.nested, _blocks(trace, call, results)))

    return derivative


def hessian(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """The second derivatives: the `jacobian` of the `jacobian`."""
    return jacobian(jacobian(function, argnums), argnums)
