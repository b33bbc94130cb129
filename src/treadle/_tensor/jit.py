"""`jit`, `eval`, `explain` and `host_call`: control over when and how work is done."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, ParamSpec, TypeVar

import numpy as np

from treadle._compiler.report import Explanation
from treadle._errors import ShapeError
from treadle._graph.dtypes import as_dtype
from treadle._graph.host import HostCall
from treadle._graph.sizes import CURRENT, as_size, show, show_limits, show_sizes
from treadle._tensor import trees
from treadle._tensor.call import Call
from treadle._tensor.constants import Planner
from treadle._tensor.conversion import asarray
from treadle._tensor.dispatch import apply
from treadle._tensor.evaluation import evaluate
from treadle._tensor.handles import detached
from treadle._tensor.modes import INSIDE_GRAD, TRACE
from treadle._tensor.replay import Replay
from treadle._tensor.retracing import Traces
from treadle._tensor.tensor import Tensor

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def jit(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Trace `function` for each kind of call, and from then on run it as one plan.

    It gives what `function` gives. A change to Python state that it reads traces again, and a function with
    effects that a plan cannot repeat is traced on every call.
    """
    traces = Traces(function)

    @functools.wraps(function, updated=())
    def jitted(*args: Any, **kwargs: Any) -> Any:
        if TRACE.get() is not None or INSIDE_GRAD.get():  # it becomes part of the larger graph
            return function(*map(_with_tensors, args), **{key: _with_tensors(x) for key, x in kwargs.items()})
        return traces(args, kwargs)

    vars(jitted).update(_traces=traces, _transformed=function)
    return jitted


def _with_tensors(argument: Any) -> Any:
    """Without arrays it stays the caller's own, so that a write into it is not lost."""
    leaves, outline = trees.flatten(argument)
    if not any(isinstance(x, np.ndarray) for x in leaves):
        return argument
    return trees.unflatten(outline, [asarray(x) if isinstance(x, np.ndarray) else x for x in leaves])


def explain(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Explanation:
    """The steps that `jit(function)` would run for these arguments. No tensor is changed.

    For a function that is jitted already, it also tells which sizes are symbolic, what the plan assumes of
    them, and why the function was traced again.
    """
    call, traces = Call(args, kwargs), getattr(function, "_traces", None) or Traces(function)
    call.generalise(traces.histories)
    recording = call.record(function, write_back=False)
    program, sizes = Replay(recording, Planner(1).get).program, call.sizes
    shapes = [f"[{', '.join(map(show, x.shape))}]" for x in recording.inputs[: recording.arguments]]
    return Explanation(
        tuple(program.planned.at(sizes).report()),
        tuple(traces.reasons),
        f"{', '.join(shapes)}, with {show_sizes(sizes)}" if sizes else "",
        tuple(show_limits([*program.guards, *program.planned.guards_at(sizes)], sizes)),
    )


def eval(*tensors: Any) -> None:
    """Compute tensors now, together, so that they share work. They may be nested in lists and dicts."""
    found = [x._local() for x in trees.flatten(tensors)[0] if isinstance(x, Tensor)]
    for device in {x._device for x in found}:
        evaluate([x._node for x in found if x._device == device and not x._node.traced], device)


def host_call(function: Callable[..., Any], *tensors: Any, shape: Sequence[int], dtype: Any) -> Tensor:
    """Make a Python function on NumPy arrays a step of the graph. It has no gradient.

    It runs when the result is needed, on read-only arrays that last only for the call.
    """
    if (symbols := CURRENT.get()) and not _is_sealed(function):
        symbols.pin_all()  # it may have got hold of a size, which a later run would not renew
    sizes = tuple(map(as_size, shape))
    if any(size < 0 for size in sizes):
        raise ShapeError(f"host_call: shape {sizes} has a negative size")
    return apply(HostCall(function, sizes, as_dtype(dtype)), *[detached(asarray(x)) for x in tensors])


def _is_sealed(function: Callable[..., Any]) -> bool:
    """Whether it has nowhere to keep a size, or only where a plan renews it."""
    if isinstance(function, FunctionType):
        return not (function.__closure__ or function.__defaults__ or function.__kwdefaults__)
    return isinstance(function, np.ufunc) or type(function).__module__.startswith("treadle.")
