"""Optimizer steps, which scripts call with `out=weight`. The states change in place.

`lazy_update` concerns only sparse gradients.
"""

from treadle import Tensor
from treadle.compat.mxnet import _rules
from treadle.compat.mxnet._operators.table import operator


def _stored(updated: _rules.Updated, *states: Tensor) -> Tensor:
    weight, *values = updated
    for state, value in zip(states, values, strict=True):
        state._rebind(value)
    return weight


@operator("sgd_update")
def sgd(
    weight: Tensor,
    grad: Tensor,
    *,
    lr: float,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
) -> Tensor:
    return _stored(_rules.sgd(_rules.Step(weight, grad * rescale_grad, lr, wd, clip_gradient)))


@operator("sgd_mom_update", states=["mom"])
def sgd_with_momentum(
    weight: Tensor,
    grad: Tensor,
    mom: Tensor,
    *,
    lr: float,
    momentum: float = 0,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
) -> Tensor:
    step = _rules.Step(weight, grad * rescale_grad, lr, wd, clip_gradient)
    return _stored(_rules.sgd(step, mom, momentum=momentum), mom)


@operator("adam_update", states=["mean", "var"])
def adam(
    weight: Tensor,
    grad: Tensor,
    mean: Tensor,
    var: Tensor,
    *,
    lr: float,
    beta1: float = 0.9,
    beta2: float = 0.999,
    epsilon: float = 1e-8,
    wd: float = 0,
    rescale_grad: float = 1,
    clip_gradient: float = -1,
    lazy_update: bool = True,
) -> Tensor:
    """The caller folds the bias corrections into `lr`."""
    step = _rules.Step(weight, grad * rescale_grad, lr, wd, clip_gradient)
    return _stored(_rules.adam(step, mean, var, beta1=beta1, beta2=beta2, epsilon=epsilon), mean, var)
