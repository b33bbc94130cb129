"""Optimizer steps, which scripts call with `out=weight`. The states change in place."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

import treadle as tr
from treadle import Tensor
from treadle.compat.mxnet import _rules
from treadle.compat.mxnet._operators.table import FIRST, operator


def _enter(
    name: str, rule: Callable[..., _rules.Updated], states: str, fixed: Any = None, **defaults: Any
) -> None:
    """`defaults` names the options after `lr`, in order. A state `weight32` is the weight in float32."""
    kept = states.split()

    def update(weight: Tensor, grad: Tensor, *values: Tensor, **options: Any) -> Tensor:
        master = values[-1:] if "weight32" in kept else ()
        options.pop("lazy_update", None)  # it concerns only sparse gradients
        gradient = (_rules.wide(grad) if master else grad) * options.pop("rescale_grad")
        limit = options.pop("clip_grad" if "t" in options else "clip_gradient")
        step = _rules.Step(
            (*master, weight)[0], gradient, options.pop("lr"), options.pop("wd"), limit, options.pop("t", 0)
        )
        new, *following = rule(step, *values[: len(values) - len(master)], **options, **(fixed or {}))
        for state, value in zip(values, following + [new] * len(master), strict=True):
            state._rebind(value)
        return tr.astype(new, weight.dtype, copy=False)

    inputs = [Parameter(x, Parameter.POSITIONAL_OR_KEYWORD) for x in ("weight", "grad", *kept)]
    attributes = [
        Parameter(
            key, Parameter.KEYWORD_ONLY, default=x, annotation={"t": int, "lazy_update": bool}.get(key, float)
        )
        for key, x in {"lr": Parameter.empty, **defaults}.items()
    ]
    vars(update)["__signature__"] = inspect.Signature([*inputs, *attributes])
    operator(f"{name}_update", states=kept, mixed="weight32" in kept, alike=FIRST)(update)


_USUAL: dict[str, Any] = {"wd": 0, "rescale_grad": 1, "clip_gradient": -1}
_LAZY: dict[str, Any] = _USUAL | {"lazy_update": True}

for _prefix, _master in (("", ""), ("mp_", " weight32")):
    _enter(f"{_prefix}sgd", _rules.sgd, _master, **_LAZY)
    _enter(f"{_prefix}sgd_mom", _rules.sgd, f"mom{_master}", momentum=0, **_LAZY)
    _enter(f"{_prefix}nag_mom", _rules.nag, f"mom{_master}", momentum=0, **_USUAL)
_enter("signsgd", _rules.signum, "", **_USUAL)
_enter("signum", _rules.signum, "mom", momentum=0, **_USUAL, wd_lh=0)
# Its caller folds the bias corrections into `lr`.
_enter("adam", _rules.adam, "mean var", beta1=0.9, beta2=0.999, epsilon=1e-8, **_LAZY)
_enter("ftrl", _rules.ftrl, "z n", lamda1=0.01, beta=1, **_USUAL)
_enter(
    "ftml",
    _rules.ftml,
    "d v z",
    beta1=0.6,
    beta2=0.999,
    epsilon=1e-8,
    t=Parameter.empty,
    wd=0,
    rescale_grad=1,
    clip_grad=-1,
)
_enter("rmsprop", _rules.rmsprop, "n", gamma1=0.95, epsilon=1e-8, **_USUAL, clip_weights=-1)
_enter(
    "rmspropalex",
    _rules.rmsprop,
    "n g delta",
    {"centered": True},
    gamma1=0.95,
    gamma2=0.9,
    epsilon=1e-8,
    **_USUAL,
    clip_weights=-1,
)
