"""Optimizer steps, which scripts call with `out=weight`. The states change in place.

`lazy_update` concerns only sparse gradients.
"""

from treadle._tensor import functions as xp
from treadle._tensor.neural import updates
from treadle._tensor.tensor import Tensor
from treadle.compat.mxnet._operators.table import operator


def _clipped(gradient: Tensor, limit: float) -> Tensor:
    return gradient if limit < 0 else xp.clip(gradient, -limit, limit)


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
    return weight * (1 - lr * wd) - lr * _clipped(grad * rescale_grad, clip_gradient)


@operator("sgd_mom_update")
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
    gradient = updates.decayed(_clipped(grad * rescale_grad, clip_gradient), weight, wd)
    change, velocity = updates.accelerate(mom, -lr * gradient, momentum)
    mom._rebind(velocity)
    return weight + change


@operator("adam_update")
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
    gradient = _clipped(updates.decayed(grad * rescale_grad, weight, wd), clip_gradient)
    new_mean, new_square = updates.moments(mean, var, gradient, beta1, beta2)
    mean._rebind(new_mean)
    var._rebind(new_square)
    return weight - updates.over_root(lr * mean, var, epsilon)
