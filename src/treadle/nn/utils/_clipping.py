"""Gradient clipping."""

from __future__ import annotations

import math
from collections.abc import Iterable

import treadle as tr
from treadle._errors import ArgumentError, ArgumentTypeError, GradientError
from treadle._graph.dtypes import accumulator, is_complex
from treadle._tensor.conversion import cast
from treadle._tensor.functions.primitives import widened
from treadle._tensor.tensor import Tensor
from treadle.nn._containers import ParameterList
from treadle.nn._module import Module


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    if isinstance(parameters, Module) and not isinstance(parameters, ParameterList):
        raise ArgumentTypeError(f"cannot clip a {type(parameters).__name__}; pass its .parameters()")
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    return [x.grad for x in dict.fromkeys(listed) if x.grad is not None]


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float = 2.0,
    error_if_nonfinite: bool = False,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most `max_norm`. Returns the norm that they had."""
    order, gradients = float(norm_type), _gradients(parameters)
    if not order > 0:
        raise ArgumentError(f"clip_grad_norm_: norm_type must be positive, not {norm_type}")
    with tr.no_grad():
        sizes = [abs(x) if is_complex(x.dtype) else widened(x) for x in gradients if x.size] or [tr.zeros(())]
        if order == math.inf:
            norm = tr.stack([abs(x).max() for x in sizes]).max()
        elif order == 2:
            norm = tr.sqrt(tr.stack([(x * x).sum() for x in sizes]).sum())
        else:
            norm = tr.stack([(abs(x) ** order).sum() for x in sizes]).sum() ** (1 / order)
        if error_if_nonfinite and not tr.isfinite(norm):
            raise GradientError(f"clip_grad_norm_: the norm of the gradients is {norm.item()}")
        scale = tr.minimum(max_norm / (norm + 1e-6), 1.0)
        for x in gradients:
            x._rebind(cast(x * cast(scale, accumulator(x.dtype)), x.dtype))
    return norm


def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Limit each element of the gradients to [-clip_value, clip_value]."""
    with tr.no_grad():
        for x in _gradients(parameters):
            x._rebind(tr.clip(x, -clip_value, clip_value))
