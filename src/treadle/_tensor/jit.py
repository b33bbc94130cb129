"""`jit`, `eval`, `explain` and `host_call`: control over when and how work is done."""

from __future__ import annotations

import functools
import operator
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from treadle import _settings
from treadle._backends import Plans
from treadle._compiler.report import Explanation
from treadle._errors import ArgumentTypeError, ShapeError
from treadle._graph.dtypes import as_dtype, float64
from treadle._graph.host import HostCall
from treadle._graph.node import constant
from treadle._recent import Recent
from treadle._tensor import trees
from treadle._tensor.conversion import asarray, detached
from treadle._tensor.devices import ANY
from treadle._tensor.dispatch import apply
from treadle._tensor.evaluation import evaluate
from treadle._tensor.modes import INSIDE_GRAD, RECORDING, TRACE
from treadle._tensor.recording import Recording, outside_of
from treadle._tensor.replay import Replay
from treadle._tensor.tensor import Number, Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

SIGNATURES = 64
VARIANTS = 8
"""Recordings kept for one signature, which differ in their guards."""


class Call:
    """The arguments of one call: the distinct tensors among them, and a key for everything else."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._outline: trees.Outline
        plain = not kwargs and all(type(x) is Tensor for x in args)  # the usual call needs no walk
        leaves, self._outline = (args, None) if plain else trees.flatten((args, kwargs))
        self._leaves = list(map(_as_argument, leaves))
        self._numbers: dict[Tensor, int] = {}
        parts: list[Any] = []
        for x in self._leaves:
            if isinstance(x, Tensor):
                parts.append(
                    (self._numbers.setdefault(x, len(self._numbers)), type(x) is Number, outside_of(x))
                )
            else:
                # An object is known by identity, which says nothing of the tensors that it holds now.
                held = () if callable(x) else getattr(x, "__dict__", {}).values()
                parts.append((type(x), x, *[id(item) for item in held if isinstance(item, Tensor)]))
        settings = _settings.current()
        self.tensors = list(self._numbers)
        self.key = (self._outline, RECORDING.get(), settings.device, settings.fast_algorithms, *parts)

    def record(self, function: Callable[..., Any]) -> Recording:
        def call(stand_ins: list[Tensor]) -> Any:
            leaves = [stand_ins[self._numbers[x]] if isinstance(x, Tensor) else x for x in self._leaves]
            args, kwargs = trees.unflatten(self._outline, leaves) if self._outline else (leaves, {})
            return function(*args, **kwargs)

        recording = Recording(self.tensors)
        recording.record(call)
        return recording


def _as_argument(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.floating):
        return asarray(leaf)
    return Number(constant(leaf, float64), ANY) if isinstance(leaf, float) else leaf


def jit(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Trace `function` once for each kind of call, and from then on run it as one plan.

    Tensors that it reads or writes are found by themselves, and float arguments may change freely.
    Other arguments choose the trace. Other Python state is frozen as it was when traced.
    """
    name = getattr(function, "__name__", type(function).__name__)
    replays: Recent[Hashable, list[Replay]] = Recent(SIGNATURES)
    plans = Plans(SIGNATURES)
    escaped: Recent[Hashable, bool] = Recent(SIGNATURES)

    @functools.wraps(function, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        if TRACE.get() is not None or INSIDE_GRAD.get():  # it becomes part of the larger graph
            args, kwargs = trees.map_leaves(
                lambda x: asarray(x) if isinstance(x, np.ndarray) else x, (args, kwargs)
            )
            return function(*args, **kwargs)
        call = Call(args, kwargs)
        try:
            variants = replays.get(call.key) or []
        except TypeError as error:
            raise ArgumentTypeError(
                f"jit: arguments of {name} must be tensors or hashable: {error}"
            ) from None
        for replay in variants:
            if (owners := replay.owners_for(call.tensors)) is not None:
                return replay.run(owners)
        recording = call.record(function)
        replay = Replay(recording, plans)
        # A tensor that the function left behind may be new state, which only the next trace can find.
        if not recording.escapes:
            replays.put(call.key, [replay, *variants][:VARIANTS])
        elif escaped.get(call.key):
            warnings.warn(
                f"jit: {name} leaves new tensors behind on every call, so it is traced every time; "
                "return them, or write into a tensor that lasts, as in `state[...] = new`",
                stacklevel=2,
            )
        escaped.put(call.key, bool(recording.escapes))
        return replay.run_first()

    return jitted


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Explanation:
    """The steps that `jit(function)` would run for these arguments. No tensor is changed."""
    recording = Call(args, kwargs).record(function)
    return Explanation(tuple(Replay(recording, Plans(1)).executable.report()))


def eval(*tensors: Any) -> None:
    """Compute tensors now, together, so that they share work. They may be nested in lists and dicts."""
    found = [x._local() for x in trees.flatten(tensors)[0] if isinstance(x, Tensor)]
    for device in {x._device for x in found}:
        evaluate([x._node for x in found if x._device == device and not x._node.traced], device)


def host_call(function: Callable[..., Any], *tensors: Any, shape: Sequence[int], dtype: Any) -> Tensor:
    """Make a Python function on NumPy arrays a step of the graph. It has no gradient.

    It runs when the result is needed, on read-only arrays that last only for the call.
    """
    sizes = tuple(map(operator.index, shape))
    if min(sizes, default=0) < 0:
        raise ShapeError(f"host_call: shape {sizes} has a negative size")
    return apply(HostCall(function, sizes, as_dtype(dtype)), *[detached(asarray(x)) for x in tensors])
