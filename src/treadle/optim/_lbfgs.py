"""L-BFGS. Python decides when to stop, and plans that serve any length of history do the rest."""

from __future__ import annotations

import functools
import math
import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any

import treadle as tr
from treadle._errors import ArgumentError, ArgumentTypeError, TraceError
from treadle._graph.dtypes import DType, accumulator, is_complex, real_of
from treadle._tensor import tracing
from treadle._tensor.conversion import cast
from treadle._tensor.functions.calls import explained
from treadle._tensor.modes import RECORDING, changed
from treadle._tensor.neural.common import as_pairs, from_pairs
from treadle._tensor.tensor import Tensor
from treadle.nn._state import checked_value
from treadle.optim._line_search import LineSearch, Point
from treadle.optim._optimizer import Group, Optimizer, Parameters

LEAST_CURVATURE = 1e-10
"""A move along which the gradient grew by less teaches nothing."""
RESOLUTION = 1e-9
"""A line search ends when its points differ by less in every element."""


class LBFGS(Optimizer):
    """A quasi-Newton method for full batches. It keeps two vectors for each of `history_size` moves.

    `step` takes a closure, and decides by the losses how often to call it. So jit the closure, not `step`.
    """

    _fed = ("lr",)

    @explained
    def __init__(
        self,
        params: Parameters,
        lr: float | Tensor = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        if max_eval is None and isinstance(max_iter, numbers.Integral):
            max_eval = max_iter * 5 // 4
        limits = {"max_iter": max_iter, "max_eval": max_eval, "history_size": history_size}
        tolerances = {"tolerance_grad": tolerance_grad, "tolerance_change": tolerance_change}
        super().__init__(params, {"lr": lr, **limits, **tolerances, "line_search_fn": line_search_fn})

    def add_param_group(self, param_group: Group) -> None:
        if self.param_groups:
            raise ArgumentError("LBFGS: it moves all parameters as one vector, so it takes only one group")
        super().add_param_group(param_group)

    def _check(self, group: Group) -> None:
        def require(name: str, fits: bool, wanted: str) -> None:
            if not fits:
                raise ArgumentError(f"LBFGS: {name} must be {wanted}, not {group[name]!r}")

        for name in ("max_iter", "max_eval", "history_size"):
            require(
                name, isinstance(group[name], numbers.Integral) and group[name] >= 1, "a positive integer"
            )
        for name in ("lr", "tolerance_grad", "tolerance_change"):
            require(name, isinstance(group[name], numbers.Real | Tensor), "a number")
        require("lr", 0 <= float(group["lr"]) < math.inf, "a number from 0 up")
        require("line_search_fn", group["line_search_fn"] in (None, "strong_wolfe"), "None or 'strong_wolfe'")

    @tr.no_grad()
    @explained
    def step(self, closure: Callable[[], Any]) -> Any:  # type: ignore[override]
        """Take up to `max_iter` moves, and give the loss before the first.

        `closure` clears the gradients, computes the loss, calls its `backward` and returns it.
        """
        if tracing.is_tracing():
            raise TraceError(
                "LBFGS: step reads each loss to decide what to try next, so it cannot be traced; "
                "jit the closure, and call step(closure) outside"
            )
        group = self.param_groups[0]
        objective = _Objective(group["params"], closure)
        first = objective.evaluate()
        loss, gradient = float(first), objective.gradient()
        state = {"func_evals": 0, "n_iter": 0} | self.state.get(group["params"][0], {})
        for left in reversed(range(group["max_iter"])):
            if _largest(gradient) <= group["tolerance_grad"]:
                break
            direction, distance = _propose(state, gradient, group), float(group["lr"])
            if state["n_iter"] == 1:  # nothing is known of the curvature, so be careful
                distance /= max(1.0, float(abs(gradient).sum()))
            here = Point(0, loss, float(gradient @ direction), gradient)
            state.update(d=direction, t=distance, prev_flat_grad=gradient, prev_loss=loss)
            if here.slope > -group["tolerance_change"]:
                break
            origin, reach = objective.position(), _largest(direction)
            if group["line_search_fn"]:
                probe = functools.partial(objective.probe, origin, direction)
                search = LineSearch(probe, here, group["max_eval"] - objective.evaluations + 1)
                distance, loss, _, gradient = search.run(distance, RESOLUTION / reach if reach else 0)
                state["t"] = distance
            objective.move(origin, direction, distance)
            self.state[group["params"][0]] = dict(state)  # the closure may fail, or be interrupted
            if left and not group["line_search_fn"]:
                loss, gradient = float(objective.evaluate()), objective.gradient()
            tolerance = group["tolerance_change"]
            stalled = reach * distance <= tolerance or abs(loss - here.loss) < tolerance
            if stalled or objective.evaluations >= group["max_eval"]:
                break
        state["func_evals"] += objective.evaluations
        self.state[group["params"][0]] = state
        return first

    def _loaded_state(self, key: object, saved: Mapping[str, Any], parameter: Tensor, group: Group) -> Group:
        """PyTorch keeps the history in lists, and some numbers in tensors."""
        size, dtype = sum(map(_width, group["params"])), _dtype(group["params"])

        def entry(name: str, *shape: int) -> Tensor:
            if (value := saved.get(name)) is None:
                raise ArgumentError(f"load_state_dict: missing 'state.{key}.{name}'")
            if isinstance(value, list):
                value = tr.stack(value) if value else tr.zeros((0, *shape[1:]))
            return checked_value(
                f"state.{key}.{name}", value, tr.zeros(shape, dtype, device=parameter.device)
            )

        def number(name: str) -> Any:
            return saved[name] if isinstance(saved.get(name), float | int) else entry(name).item()

        state: Group = {name: int(number(name)) for name in ("func_evals", "n_iter")}
        if state["n_iter"]:
            count = operator.length_hint(saved.get("ro"))
            state |= {name: float(number(name)) for name in ("t", "H_diag", "prev_loss")}
            state |= {name: entry(name, size) for name in ("d", "prev_flat_grad")}
            state |= {name: entry(name, count, size) for name in ("old_dirs", "old_stps")}
            state["ro"] = entry("ro", count)
        return state


def _dtype(parameters: list[Tensor]) -> DType:
    return tr.result_type(*[real_of(accumulator(x.dtype)) for x in parameters])


def _width(x: Tensor) -> int:
    """How many real numbers it holds. The parts of a complex one lie side by side."""
    return x.size * (1 + is_complex(x.dtype))


class _Objective:
    """The loss as a function of one vector, which holds all the parameters."""

    def __init__(self, parameters: list[Tensor], closure: Callable[[], Any]) -> None:
        self._parameters, self._closure, self._dtype = parameters, closure, _dtype(parameters)
        self.evaluations = 0

    def evaluate(self) -> Any:
        self.evaluations += 1
        with changed(RECORDING, True):
            loss = self._closure() if callable(self._closure) else None
        if not isinstance(loss, Tensor | numbers.Real):
            raise ArgumentTypeError("LBFGS: step needs a closure that calls backward, and returns the loss")
        return loss

    def _joined(self, parts: list[Tensor]) -> Tensor:
        tr.eval(vector := tr.concat([cast(as_pairs(x.ravel()), self._dtype).T.ravel() for x in parts]))
        return vector

    def position(self) -> Tensor:
        return self._joined(self._parameters)

    def gradient(self) -> Tensor:
        return self._joined([tr.zeros_like(x) if x.grad is None else x.grad for x in self._parameters])

    def move(self, origin: Tensor, direction: Tensor, distance: float) -> None:
        self._place(origin + direction * distance if distance else origin)

    def _place(self, vector: Tensor) -> None:
        start = 0
        for x in self._parameters:
            part, start = vector[start : start + _width(x)], start + _width(x)
            x._rebind(
                from_pairs(part.reshape(x.size, 2).T if is_complex(x.dtype) else part, x.dtype).reshape(
                    x.shape
                )
            )
        tr.eval(self._parameters)

    def probe(self, origin: Tensor, direction: Tensor, distance: float) -> Point:
        try:
            self.move(origin, direction, distance)
            loss, gradient = float(self.evaluate()), self.gradient()
        except BaseException:  # a trial is no place to be left at
            self._place(origin)
            raise
        return Point(distance, loss, float(gradient @ direction), gradient)


def _largest(vector: Tensor) -> float:
    return float(abs(vector).max()) if vector.size else 0.0


def _propose(state: Group, gradient: Tensor, group: Group) -> Tensor:
    """Learn from the last move, and give the direction of the next."""
    state["n_iter"] += 1
    if state["n_iter"] == 1:
        rows = tr.zeros((0, gradient.size), gradient.dtype, device=gradient.device)
        state.update(old_dirs=rows, old_stps=rows.copy(), ro=rows.sum(axis=1), H_diag=1.0)
        return -gradient
    change, move = gradient - state["prev_flat_grad"], state["d"] * state["t"]
    if float(curvature := change @ move) > LEAST_CURVATURE:
        dropped = max(len(state["ro"]) + 1 - group["history_size"], 0)
        for name, row in (("old_dirs", change), ("old_stps", move), ("ro", 1 / curvature)):
            state[name] = tr.concat([state[name][dropped:], row[None]])
        state["H_diag"] = float(curvature / (change @ change))
    direction: Tensor = _newton(gradient, state["old_dirs"], state["old_stps"], state["ro"], state["H_diag"])
    return direction


@tr.jit
def _newton(gradient: Tensor, changes: Tensor, moves: Tensor, weights: Tensor, scale: float) -> Tensor:
    """Minus the gradient times the inverse Hessian that the history implies: the two-loop recursion."""

    def take_out(vector: Tensor, row: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        change, move, weight = row
        share = (move * vector).sum() * weight
        return vector - change * share, share

    def put_back(vector: Tensor, row: tuple[Tensor, ...]) -> tuple[Tensor, None]:
        change, move, weight, share = row
        return vector + move * (share - (change * vector).sum() * weight), None

    rest, shares = tr.scan(take_out, -gradient, (changes, moves, weights), reverse=True)
    direction: Tensor = tr.scan(put_back, rest * scale, (changes, moves, weights, shares))[0]
    return direction
