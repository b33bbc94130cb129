"""Optimizer steps, which scripts call with `out=weight`. The states change in place.

`lazy_update` concerns only sparse gradients. An `mp_` form also keeps the weight in float32, in `weight32`.
"""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

import treadle as tr
from treadle import Tensor
from treadle.compat.mxnet import _rules
from treadle.compat.mxnet._operators.table import operator, require

_COMMON = {"lr": None, "wd": 0.0, "rescale_grad": 1.0, "clip_gradient": -1.0}


def _keywords(defaults: dict[str, Any]) -> list[Parameter]:
    """A default of None stands for a number that must be given."""
    return [
        Parameter(
            name,
            Parameter.KEYWORD_ONLY,
            default=Parameter.empty if x is None else x,
            annotation=bool if isinstance(x, bool) else float,
        )
        for name, x in defaults.items()
    ]


def _stepped(
    rule: Any, weight: Tensor, grad: Tensor, states: list[Tensor], master: Tensor | None, given: Any
) -> Tensor:
    value = weight if master is None else master
    gradient = tr.astype(grad, value.dtype, copy=False) * given["rescale_grad"]
    limit = given.get("clip_grad", given.get("clip_gradient"))
    step = _rules.Step(value, gradient, given.get("lr"), given["wd"], limit, given.get("t", 0))
    result, *values = rule(
        step, *states, **{k: x for k, x in given.items() if k in (rule.__kwdefaults__ or ())}
    )
    for state, new in zip(states, values, strict=True):
        state._rebind(new)
    if rule is _rules.lamb_direction:
        return result  # type: ignore[no-any-return]
    if master is not None:
        master._rebind(result)
    return tr.astype(result, weight.dtype, copy=False)


def _enter(name: str, rule: Callable[..., Any], states: list[str], **options: Any) -> None:
    """The attributes are `lr`, the `options` and the rest of `_COMMON`. An option of `...` is left out."""
    written = states + ["weight32"] * name.startswith("mp_")

    def update(weight: Tensor, grad: Tensor, *rest: Tensor, **given: Any) -> Tensor:
        given |= {"centered": len(states) == 3}
        return _stepped(rule, weight, grad, list(rest[: len(states)]), [*rest, None][len(states)], given)

    inputs = [Parameter(x, Parameter.POSITIONAL_OR_KEYWORD) for x in ("weight", "grad", *written)]
    defaults = {"lr": None, **options} | _COMMON | options
    attributes = _keywords({key: x for key, x in defaults.items() if x is not ...})
    vars(update)["__signature__"] = Signature([*inputs, *attributes])
    operator(name, states=written, mixed=name.startswith("mp_"))(update)


_MOMENTS = {"beta1": 0.9, "beta2": 0.999}
for _mp in ("", "mp_"):
    _enter(f"{_mp}sgd_update", _rules.sgd, [], lazy_update=True)
    _enter(f"{_mp}sgd_mom_update", _rules.sgd, ["mom"], momentum=0.0, lazy_update=True)
    _enter(f"{_mp}nag_mom_update", _rules.nag, ["mom"], momentum=0.0)
    _enter(
        f"{_mp}lamb_update_phase1",
        _rules.lamb_direction,
        ["mean", "var"],
        lr=...,
        **_MOMENTS,
        epsilon=1e-6,
        t=None,
        bias_correction=True,
    )
# The caller folds Adam's bias corrections into `lr`.
_enter("adam_update", _rules.adam, ["mean", "var"], **_MOMENTS, epsilon=1e-8, lazy_update=True)
_enter("signsgd_update", _rules.signum, [])
_enter("signum_update", _rules.signum, ["mom"], momentum=0.0, wd_lh=0.0)
_enter("rmsprop_update", _rules.rmsprop, ["n"], gamma1=0.95, epsilon=1e-8, clip_weights=-1.0)
_enter(
    "rmspropalex_update",
    _rules.rmsprop,
    ["n", "g", "delta"],
    gamma1=0.95,
    gamma2=0.9,
    epsilon=1e-8,
    clip_weights=-1.0,
)
_enter("ftrl_update", _rules.ftrl, ["z", "n"], lamda1=0.01, beta=1.0)
_enter(
    "ftml_update",
    _rules.ftml,
    ["d", "v", "z"],
    beta1=0.6,
    beta2=0.999,
    epsilon=1e-8,
    t=None,
    clip_grad=-1.0,
    clip_gradient=...,
)


@operator("lamb_update_phase2")
def lamb_step(
    weight: Tensor,
    g: Tensor,
    r1: Tensor,
    r2: Tensor,
    *,
    lr: float,
    lower_bound: float = -1,
    upper_bound: float = -1,
) -> Tensor:
    return weight - lr * _rules.lamb_ratio(r1, r2, lower_bound, upper_bound) * g


@operator("mp_lamb_update_phase2", states=["weight32"], mixed=True)
def precise_lamb_step(
    weight: Tensor,
    g: Tensor,
    r1: Tensor,
    r2: Tensor,
    weight32: Tensor,
    *,
    lr: float,
    lower_bound: float = -1,
    upper_bound: float = -1,
) -> Tensor:
    weight32._rebind(lamb_step(weight32, g, r1, r2, lr=lr, lower_bound=lower_bound, upper_bound=upper_bound))
    return tr.astype(weight32, weight.dtype)


@operator("multi_sum_sq", mixed=True)
def sums_of_squares(*data: Tensor, num_arrays: int) -> Tensor:
    return tr.stack([tr.sum(tr.square(tr.astype(x, tr.float32))) for x in data])


@operator("multi_all_finite", "all_finite", mixed=True)
def all_finite(*data: Tensor, num_arrays: int = 1, init_output: bool = True) -> Tensor:
    require(init_output, "init_output=False is not implemented")
    return tr.astype(tr.all(tr.stack([tr.all(tr.isfinite(x)) for x in data])), tr.float32)


@operator("reset_arrays", mixed=True)
def reset_arrays(*data: Tensor, num_arrays: int) -> list[Tensor]:
    for x in data:
        x._rebind(tr.zeros_like(x))
    return []
