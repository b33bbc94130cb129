"""The two models that the course asks for. Both take images (n, channels, h, w) and one-hot labels."""

from collections.abc import Sequence

import numpy as np

from treadle.compat._engine import Array, ShapeError
from treadle.compat.layers._base import Layer
from treadle.compat.layers._layers import BatchNorm, Conv2D, Dense, Flatten, Pooling2D, ReLU, Softmax
from treadle.compat.layers._losses import CategoricalCrossentropy
from treadle.compat.layers._model import Model
from treadle.compat.layers._optimizers import SGDMomentum

BATCH_SIZE = 64


def train_mnist_model(x_train: Array, y_train: Array, x_valid: Array, y_valid: Array) -> Model:
    """A perceptron with one hidden layer, trained for five epochs."""
    body = [Flatten(np.shape(x_train)[1:]), Dense(256), ReLU()]
    return _train(body, [0.02] * 3 + [0.004] * 2, x_train, y_train, x_valid, y_valid)


def train_cifar10_model(x_train: Array, y_train: Array, x_valid: Array, y_valid: Array) -> Model:
    """Three convolutions, each of which halves the image, trained for eight epochs."""
    body: list[Layer] = []
    for channels in (32, 64, 128):
        body += [Conv2D(channels), Pooling2D(), BatchNorm(), ReLU()]
    body[0].input_shape = np.shape(x_train)[1:]
    return _train([*body, Flatten()], [0.01] * 6 + [0.001] * 2, x_train, y_train, x_valid, y_valid)


def _train(
    body: Sequence[Layer], rates: Sequence[float], x: Array, y: Array, x_valid: Array, y_valid: Array
) -> Model:
    """One epoch at each of the learning `rates`."""
    if np.ndim(y) != 2:
        raise ShapeError(f"y_train must be one-hot, of shape (n, classes), not {np.shape(y)}")
    optimizer = SGDMomentum(rates[0], momentum=0.9)
    model = Model(CategoricalCrossentropy(), optimizer)
    for layer in (*body, Dense(np.shape(y)[1]), Softmax()):
        model.add(layer)
    for optimizer.lr in rates:
        model.fit(x, y, min(BATCH_SIZE, len(x)), 1, x_valid=x_valid, y_valid=y_valid)
    return model
