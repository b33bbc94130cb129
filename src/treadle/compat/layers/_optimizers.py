"""The ready-made optimizers. Their updaters read `lr` at every step, so it may be changed during training."""

import functools

import numpy as np

from treadle.compat._engine import Array, Shape, updates
from treadle.compat.layers._arrays import array, arrays, tensor
from treadle.compat.layers._base import Optimizer, Updater


class SGD(Optimizer):
    def __init__(self, lr: float) -> None:
        self.lr = lr

    def get_parameter_updater(self, shape: Shape) -> Updater:
        return self._update

    def _update(self, parameter: Array, parameter_grad: Array) -> Array:
        return array(tensor(parameter) - tensor(parameter_grad) * self.lr)


class SGDMomentum(Optimizer):
    """The learning rate scales each gradient as it joins the inertia, and not the inertia itself."""

    def __init__(self, lr: float, momentum: float = 0.0) -> None:
        self.lr, self.momentum = lr, momentum

    def get_parameter_updater(self, shape: Shape) -> Updater:
        return functools.partial(self._update, np.zeros(shape))

    def _update(self, inertia: Array, parameter: Array, parameter_grad: Array) -> Array:
        step, velocity = updates.sgd(
            tensor(parameter_grad), tensor(inertia), rate=self.lr, momentum=self.momentum
        )
        inertia[...], updated = arrays(velocity, tensor(parameter) - step)
        return updated
