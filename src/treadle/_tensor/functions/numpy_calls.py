"""NumPy's own functions, given tensors. They compute on the values, but never cut a gradient in silence."""

import importlib
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from treadle._errors import GradientError, ReadOnlyError
from treadle._graph.dtypes import bfloat16
from treadle._tensor import trees
from treadle._tensor.conversion import asarray
from treadle._tensor.modes import RECORDING
from treadle._tensor.tensor import Tensor

# fmt: off
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": operator.truediv,
    "floor_divide": operator.floordiv, "remainder": operator.mod, "divmod": divmod, "power": operator.pow,
    "matmul": operator.matmul, "bitwise_and": operator.and_, "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor, "left_shift": operator.lshift, "right_shift": operator.rshift,
    "equal": operator.eq, "not_equal": operator.ne, "less": operator.lt, "less_equal": operator.le,
    "greater": operator.gt, "greater_equal": operator.ge,
}
# fmt: on
_OUR_NAMES = {"absolute": "abs", "fabs": "abs", "power": "pow", "conjugate": "conj", "expit": "sigmoid"}
_OF_SHAPE_ALONE = np.shape, np.ndim, np.size
_OF_TYPE_ALONE = np.zeros_like, np.ones_like, np.empty_like


def call_ufunc(ufunc: np.ufunc, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name = ufunc.__name__
    if method == "__call__" and not kwargs:
        if name in _OPERATORS and isinstance(args[0], np.ndarray | np.generic):  # as in `array + tensor`
            return _OPERATORS[name](asarray(args[0]), args[1])
        if (_is_taped(args) or _is_traced(args)) and (ours := _ours(name)):
            return getattr(importlib.import_module("treadle"), ours)(*args)
    if method == "at" and isinstance(args[0], Tensor):  # NumPy would ignore the read-only mark
        raise ReadOnlyError(f"NumPy's {name}.at cannot write to a tensor; use tr.scatter_add or x[key] = v")
    if _is_taped(args) and _has_floats([kwargs.get("out"), args[0] if method == "at" else None]):
        raise _refusal(f"{name} into an array", "make the target a tensor, or write a = a + x for a += x")
    label = name if method == "__call__" else f"{name}.{method}"
    return _on_values(label, getattr(ufunc, method), args, kwargs)


def call_function(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Left alone, `np.sum` and others would call our methods."""

    def call(*args: Any, **kwargs: Any) -> Any:
        return np.empty(0).__array_function__(function, (np.ndarray,), args, kwargs)

    if function in _OF_SHAPE_ALONE:
        return call(*args, **kwargs)
    if args and isinstance(args[0], Tensor) and function in (*_OF_TYPE_ALONE, np.full_like):
        args = np.broadcast_to(np.zeros((), args[0].dtype), args[0].shape), *args[1:]
        kwargs = kwargs if kwargs.get("order", "K") != "K" or len(args) > 2 else kwargs | {"order": "C"}
    return _on_values(_within_numpy(function), call, args, kwargs)


def _within_numpy(function: Callable[..., Any]) -> str:
    extension = {"numpy.fft": "fft.", "numpy.linalg": "linalg."}.get(function.__module__, "")
    return extension + function.__name__


def _on_values(name: str, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    values, options = trees.map_leaves(lambda x: x.numpy() if isinstance(x, Tensor) else x, (args, kwargs))
    result = function(*values, **options)
    if _is_taped((args, kwargs)) and _has_floats(result):
        ours = _ours(name)
        raise _refusal(
            name, f"use tr.{ours}" if ours else "write it with Treadle's functions or tr.custom_gradient"
        )
    return result


def _tensors(tree: Any) -> list[Tensor]:
    return [x for x in trees.flatten(tree)[0] if isinstance(x, Tensor)]


def _is_taped(tree: Any) -> bool:
    return RECORDING.get() and any(x.requires_grad for x in _tensors(tree))


def _is_traced(tree: Any) -> bool:
    return any(x._local()._node.traced for x in _tensors(tree))


def _has_floats(tree: Any) -> bool:
    """Indices, counts and truth values have no gradient to lose."""
    found = [
        np.result_type(x) for x in trees.flatten(tree)[0] if isinstance(x, float | np.generic | np.ndarray)
    ]
    return any(dtype.kind in "fc" or dtype == bfloat16 for dtype in found)


def _ours(name: str) -> str | None:
    name = _OUR_NAMES.get(name, name.replace("arc", "a", 1) if name.startswith("arc") else name)
    module, _, function = f"treadle.{name}".rpartition(".")
    known = module in ("treadle", "treadle.fft", "treadle.linalg")
    return name if known and function in importlib.import_module(module).__all__ else None


def _refusal(name: str, repair: str) -> GradientError:
    return GradientError(
        f"NumPy's {name} would cut the gradient of a tensor that is on the tape; {repair}. "
        "If you want the value alone, pass x.numpy() or x.detach()"
    )
