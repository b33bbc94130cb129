"""Calling an operator on NDArrays, as `nd.NAME(...)` does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from treadle import Tensor
from treadle.compat._engine import ArgumentTypeError, beside, keep_on_tape
from treadle.compat.mxnet._modes import RECORDS, taping
from treadle.compat.mxnet._operators import OPERATORS, Operator
from treadle.compat.mxnet._operators.control import BRANCH, gated
from treadle.compat.mxnet.base import MXNetError, as_list, numeric_types
from treadle.compat.mxnet.context import device_of, usable
from treadle.compat.mxnet.ndarray import _array


def call(operator: Operator, /, *args: Any, out: Any = None, name: Any = None, **attributes: Any) -> Any:
    """Inputs come first, by position or by name. Further positional arguments are attributes, in order."""
    operator = operator.specialized(attributes)
    arrays = take_inputs(operator, args, attributes)
    given = [require_array(operator.name, x) for x in arrays if x is not None or operator.variadic]
    ctx = given[0].context if given else usable(attributes.get("ctx"))
    with taping(), beside([device_of(ctx)]):
        tensors = [None if x is None else x._recordable() for x in arrays]
        if (taken := BRANCH.get()) is not None:
            tensors = [x if x is None else gated(x, taken) for x in tensors]
        results = [x.copy() for x in operator(*tensors, **attributes)]  # no operator gives a view
        for result in results if RECORDS.get() else ():  # MXNet records even what has no derivative
            keep_on_tape(result, [x for x in tensors if x is not None])
    for state in [arrays[position] for position in operator.states]:
        state._write_back()
    if out is not None:
        return _written(operator.name, out, results)
    outputs = [_array.NDArray(x, ctx) for x in results]
    return outputs[0] if len(outputs) == 1 else outputs


def take_inputs(operator: Operator, args: tuple[Any, ...], attributes: dict[str, Any]) -> list[Any]:
    """A call's inputs, with None for those left out. What remains in `attributes` is all by name."""
    count = len(args) if operator.variadic else len(operator.inputs)
    if len(args) > count + len(operator.readers):
        raise ArgumentTypeError(f"{operator.name}: {len(args)} positional arguments are too many")
    attributes.update(zip(operator.readers, args[count:], strict=False))
    return [*args[:count], *[attributes.pop(name, None) for name in operator.inputs[len(args) :]]]


def require_array(subject: str, x: Any) -> _array.NDArray:
    if not isinstance(x, _array.NDArray):
        raise ArgumentTypeError(
            f"{subject}: an input must be an NDArray, not {type(x).__name__}; convert with nd.array"
        )
    return x


def _written(name: str, out: Any, results: list[Tensor]) -> Any:
    targets = as_list(out)
    got, wanted = ([(x.shape, np.dtype(x.dtype).name) for x in side] for side in (targets, results))
    if got != wanted:
        raise MXNetError(f"{name}: the result is {wanted}, which cannot be written to {got}")
    for target, result in zip(targets, results, strict=True):
        target._assign(result)
    return out


def function(name: str) -> Callable[..., Any]:
    """The operator `name`, as a function of NDArrays that can also be a method."""
    operator = OPERATORS[name]

    def called(*args: Any, **kwargs: Any) -> Any:
        return call(operator, *args, **kwargs)

    called.__name__ = called.__qualname__ = name
    called.__doc__ = f"MXNet's operator {name}({', '.join([*operator.inputs, *operator.readers])})."
    return called


def functions(prefix: str) -> dict[str, Callable[..., Any]]:
    """The operators whose names have a prefix such as `_contrib_`, by the rest of their names."""
    found = {name.removeprefix(prefix): name for name in OPERATORS if name.startswith(prefix)}
    return {short: function(name) for short, name in found.items() if not short.startswith("_")}


def binary(name: str, lhs: Any, rhs: Any, out: Any = None) -> Any:
    """`broadcast_NAME`, or its form for a number on one side."""
    if isinstance(rhs, numeric_types):
        return call(OPERATORS[f"_{name}_scalar"], lhs, scalar=rhs, out=out)
    if isinstance(lhs, numeric_types) and name in ("maximum", "minimum"):  # the array wins a tie
        return binary(name, rhs, lhs, out)
    if isinstance(lhs, numeric_types):
        return call(OPERATORS[f"_r{name}_scalar"], rhs, scalar=lhs, out=out)
    return call(OPERATORS[f"broadcast_{name}"], lhs, rhs, out=out)
