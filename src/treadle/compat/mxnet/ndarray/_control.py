"""Loops and conditions of arrays. Plain code takes Python's turns; a hybridized block takes the engine's."""

from collections.abc import Callable, Sequence
from typing import Any

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import ArgumentError, tracing, trees
from treadle.compat.mxnet._modes import taping
from treadle.compat.mxnet._operators import control
from treadle.compat.mxnet._operators.control import Tensors
from treadle.compat.mxnet.base import as_list
from treadle.compat.mxnet.ndarray._array import NDArray
from treadle.compat.mxnet.ndarray._calls import require_array


class _Nest:
    """Remembers how the latest arrays that it took apart were nested."""

    def __init__(self, subject: str) -> None:
        self._subject, self._outline = subject, trees.flatten([])[1]

    def tensors(self, arrays: Any) -> Tensors:
        leaves, self._outline = trees.flatten([] if arrays is None else listed(arrays))
        return [require_array(self._subject, x)._recordable() for x in leaves]

    def arrays(self, tensors: Sequence[Tensor]) -> Any:
        return trees.unflatten(self._outline, [NDArray(x.copy()) for x in tensors])


def listed(nested: Any) -> Any:
    """With lists for its tuples."""
    return list(map(listed, nested)) if isinstance(nested, list | tuple) else nested


def most_turns(max_iterations: Any, loop_vars: Any) -> int:
    if max_iterations is None or not len(as_list(loop_vars)):
        raise ArgumentError("while_loop: needs max_iterations, and at least one loop variable")
    return int(max_iterations.asscalar() if isinstance(max_iterations, NDArray) else max_iterations)


def foreach(body: Callable[[Any, Any], Any], data: Any, init_states: Any, name: str = "foreach") -> Any:
    """Run `outputs, states = body(row, states)` for each row. Gives stacked outputs and last states."""
    rows, states, outputs = (_Nest("foreach") for _ in range(3))

    def step(row: Tensors, carried: Tensors) -> tuple[Tensors, Tensors]:
        made, after = body(rows.arrays(row), states.arrays(carried))
        return outputs.tensors(made), states.tensors(after)

    loop = control.foreach if tracing.is_tracing() else control.turn_by_turn
    with taping():
        stacks, last = loop(step, rows.tensors(data), states.tensors(init_states))
        return outputs.arrays(stacks), states.arrays(last)


def while_loop(
    cond: Callable[..., Any],
    func: Callable[..., Any],
    loop_vars: Any,
    max_iterations: Any = None,
    name: str = "while_loop",
) -> Any:
    """Run `outputs, loop_vars = func(*loop_vars)` while `cond(*loop_vars)`. Stacks are padded with zeros."""
    most, variables, outputs = most_turns(max_iterations, loop_vars), _Nest("while_loop"), _Nest("while_loop")

    def step(values: Tensors) -> tuple[Tensors, Tensors]:
        made, after = func(*variables.arrays(values))
        if len(as_list(after)) != len(as_list(loop_vars)):
            raise ArgumentError(f"while_loop: func must return {len(as_list(loop_vars))} loop variables")
        return outputs.tensors(made), variables.tensors(as_list(after))

    with taping():
        values, rows = variables.tensors(as_list(loop_vars)), list[Tensors]()
        if tracing.is_tracing():
            stacks, values = control.while_loop(
                lambda values: _as_tensor(cond(*variables.arrays(values))), step, values, most
            )
        else:
            while len(rows) < most and cond(*variables.arrays(values)):
                row, values = step(values)
                rows.append(row)
            stacks = [
                tr.pad(x, [(0, most - len(rows)), *[(0, 0)] * (x.ndim - 1)])
                for x in map(tr.stack, zip(*rows, strict=True))
            ]
        last = variables.arrays(values)
        return outputs.arrays(stacks), last[0] if isinstance(loop_vars, NDArray) else last


def cond(pred: Any, then_func: Callable[[], Any], else_func: Callable[[], Any], name: str = "cond") -> Any:
    if not (tracing.is_tracing() and isinstance(pred, NDArray)):
        return then_func() if pred else else_func()
    outputs = _Nest("cond")
    with taping():
        sides = (lambda: outputs.tensors(then_func())), (lambda: outputs.tensors(else_func()))
        return outputs.arrays(control.cond(pred._tensor, *sides))


def _as_tensor(verdict: Any) -> Tensor:
    return verdict._tensor if isinstance(verdict, NDArray) else tr.asarray(bool(verdict))
