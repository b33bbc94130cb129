"""The ready-made loss."""

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import Array, ShapeError
from treadle.compat.layers._arrays import array, eps, tensor
from treadle.compat.layers._base import Loss


def _cross_entropy(probabilities: Tensor, truth: Tensor) -> Tensor:
    if truth.shape != probabilities.shape or not truth.ndim:
        raise ShapeError(
            f"CategoricalCrossentropy: y_gt {truth.shape} and y_pred {probabilities.shape} "
            "must both be (n, classes); give the labels one-hot"
        )
    return (-tr.sum(truth * tr.log(probabilities)) / len(truth)).reshape(1)


def _clipped(y_pred: Array) -> Tensor:
    return tr.maximum(tensor(y_pred), float(eps))


class CategoricalCrossentropy(Loss):
    """Of probabilities, which count as at least `eps`. The gradient passes through that clipping."""

    def value_impl(self, y_gt: Array, y_pred: Array) -> Array:
        return array(_cross_entropy(_clipped(y_pred), tensor(y_gt)))

    def gradient_impl(self, y_gt: Array, y_pred: Array) -> Array:
        return array(tr.grad(_cross_entropy)(_clipped(y_pred), tensor(y_gt)))
