"""A sequence of layers, and its training loop."""

import math
import statistics
import time
from collections.abc import Callable

import numpy as np

import treadle as tr
from treadle.compat._engine import ArgumentError, Array, Shape, ShapeError
from treadle.compat.layers._arrays import tensor, whole
from treadle.compat.layers._base import (
    Layer,
    Loss,
    Optimizer,
    UsageError,
    name_of,
    require_shape,
    require_valid,
)

Metrics = tuple[float, float]
"""The loss and the accuracy."""


class Model:
    def __init__(self, loss: Loss, optimizer: Optimizer) -> None:
        _require_instance("Model", loss, Loss)
        _require_instance("Model", optimizer, Optimizer)
        self._loss, self._optimizer = loss, optimizer
        self._layers: list[Layer] = []
        self._predictions: Array | None = None
        self.loss_train_history: list[float] = []
        self.loss_valid_history: list[float] = []
        self.accuracy_train_history: list[float] = []
        self.accuracy_valid_history: list[float] = []

    def add(self, layer: Layer) -> None:
        """Build the layer on the outputs of the last one, and append it."""
        _require_instance("Model.add", layer, Layer)
        layer.build(self._optimizer, prev_layer=self._layers[-1] if self._layers else None)
        self._layers.append(layer)

    def forward(self, x_gt: Array, training: bool = False, verbose: bool = False) -> Array:
        """The predictions for a batch. `verbose` prints the time that each layer takes."""
        if not self._layers:
            raise UsageError("Model.forward: the model has no layers; add some first")
        x, self._predictions = np.asarray(x_gt), None
        batch = x.shape[:1]
        require_valid("the input of the model", x, _batched(batch, self._layers[0].input_shape))
        for number, layer in enumerate(self._layers):
            layer.is_training = training
            x = _run(label := _label(number, layer), layer.forward, x, verbose)
            require_valid(f"the output of {label}", x, _batched(batch, layer.output_shape))
        self._predictions = x
        return x

    def backward(self, y_gt: Array, verbose: bool = False) -> None:
        """Set the gradient of every parameter, given the truth for the last `forward`."""
        if self._predictions is None:
            raise UsageError("Model.backward needs a call of forward before it")
        shape = self._predictions.shape
        require_valid("y_gt", np.asarray(y_gt), shape)
        gradient = self._loss.gradient(y_gt, self._predictions)
        require_valid("the gradient of the loss", gradient, shape)
        for number, layer in reversed(list(enumerate(self._layers))):
            gradient = _run(label := _label(number, layer), layer.backward, gradient, verbose)
            require_valid(f"the gradient from {label}", gradient, _batched(shape[:1], layer.input_shape))

    def fit_batch(self, x_batch: Array, y_batch: Array, verbose: bool = False) -> Metrics:
        """Take one step. The loss and accuracy are those from before it."""
        predictions = self.forward(x_batch, training=True, verbose=verbose)
        self.backward(y_batch, verbose=verbose)
        for layer in reversed(self._layers):
            layer.update_parameters()
        return self.get_metrics(y_batch, predictions)

    def fit(
        self,
        x_train: Array,
        y_train: Array,
        batch_size: int,
        epochs: int,
        shuffle: bool = True,
        verbose: int = True,
        x_valid: Array | None = None,
        y_valid: Array | None = None,
    ) -> None:
        """Train on whole batches, and add to the histories. A `verbose` of 2 also times the layers."""
        count = _count("fit", x_train, y_train)
        if whole("fit", "batch_size", batch_size) > count:
            raise ArgumentError(f"fit: {count} samples do not fill one batch of {batch_size}")
        if (x_valid is None) != (y_valid is None):
            raise ArgumentError("fit: give both x_valid and y_valid, or neither")
        if x_valid is not None and y_valid is not None:
            _count("fit", x_valid, y_valid)  # now, rather than after an epoch's work
        x_train, y_train = np.asarray(x_train), np.asarray(y_train)
        for _ in range(whole("fit", "epochs", epochs, least=0)):
            order = np.random.permutation(count) if shuffle else np.arange(count)
            batches = order[: count - count % batch_size].reshape(-1, batch_size)
            steps = [self.fit_batch(x_train[rows], y_train[rows], verbose > 1) for rows in batches]
            loss, accuracy = map(statistics.fmean, zip(*steps, strict=True))
            line = f"epoch {len(self.loss_train_history) + 1}: loss {loss:.4f}, accuracy {accuracy:.2%}"
            validation = math.nan, math.nan
            if x_valid is not None and y_valid is not None:
                validation = self.evaluate(x_valid, y_valid, batch_size)
                line += f"; validation loss {validation[0]:.4f}, accuracy {validation[1]:.2%}"
            self.loss_train_history.append(loss)
            self.accuracy_train_history.append(accuracy)
            self.loss_valid_history.append(validation[0])
            self.accuracy_valid_history.append(validation[1])
            if verbose:
                print(line, flush=True)

    def evaluate(self, x_gt: Array, y_gt: Array, batch_size: int) -> Metrics:
        """Over all the samples, a partial last batch included."""
        starts = range(0, _count("evaluate", x_gt, y_gt), whole("evaluate", "batch_size", batch_size))
        batches = [self.forward(x_gt[start : start + batch_size]) for start in starts]
        return self.get_metrics(y_gt, np.concatenate(batches))

    def get_metrics(self, y_gt: Array, y_pred: Array) -> Metrics:
        """The loss, and the share of samples whose largest prediction is where the truth is largest."""
        require_shape("y_gt", y_gt, np.shape(y_pred))
        hits = tr.argmax(tensor(y_gt), axis=-1) == tr.argmax(tensor(y_pred), axis=-1)
        loss = tensor(self._loss.value(y_gt, y_pred))
        return np.float64(tr.mean(loss).item()), np.float64(tr.mean(tensor(hits)).item())

    def __str__(self) -> str:
        total = sum(layer.num_parameters() for layer in self._layers)
        return "\n".join([*map(str, self._layers), f"{'Total':<53} {total:>12,} parameters"])


def _require_instance(call: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise UsageError(f"{call}: expected an instance of {kind.__name__}, not {value!r}")


def _count(call: str, x: Array, y: Array) -> int:
    if len(x) != len(y) or not len(x):
        raise ShapeError(
            f"{call}: needs one target for each of one or more samples, not {len(y)} for {len(x)}"
        )
    return len(x)


def _batched(batch: Shape, sample: Shape | None) -> Shape:
    return *batch, *(sample or ())


def _label(number: int, layer: Layer) -> str:
    return f"layer {number} ({name_of(layer)})"


def _run(label: str, method: Callable[[Array], Array], values: Array, verbose: bool) -> Array:
    start = time.perf_counter()
    result = method(values)
    if verbose:
        print(f"{method.__name__} of {label}: {(time.perf_counter() - start) * 1000:.2f} ms")
    return result
