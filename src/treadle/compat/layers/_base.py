"""The classes that users derive from."""

from __future__ import annotations

import abc
from collections.abc import Callable, Sequence

import numpy as np

from treadle import TreadleError
from treadle.compat._engine import ArgumentError, Array, Shape, ShapeError
from treadle.compat.layers._arrays import Initializer, array, read_only, sealed, tensor

Updater = Callable[[Array, Array], Array]


class UsageError(TreadleError, RuntimeError):
    """Parts were put together wrongly, or used in the wrong order."""


def name_of(layer: Layer) -> str:
    return type(layer).__name__


def require_shape(what: str, values: Array, shape: Shape) -> None:
    if np.shape(values) != shape:
        raise ShapeError(f"{what} has shape {np.shape(values)}, but should have {shape}")


def require_valid(what: str, values: Array, shape: Shape) -> None:
    require_shape(what, values, shape)
    if np.isnan(values).any():
        raise ArgumentError(f"{what} holds NaN")


class Optimizer(abc.ABC):
    @abc.abstractmethod
    def get_parameter_updater(self, shape: Shape) -> Updater:
        """A function from a parameter and its gradient to the next value, with its own state."""


class Loss(abc.ABC):
    def value(self, y_gt: Array, y_pred: Array) -> Array:
        return read_only(self.value_impl(read_only(y_gt), read_only(y_pred)))

    def gradient(self, y_gt: Array, y_pred: Array) -> Array:
        return read_only(self.gradient_impl(read_only(y_gt), read_only(y_pred)))

    @abc.abstractmethod
    def value_impl(self, y_gt: Array, y_pred: Array) -> Array:
        """The mean loss of a batch, with shape (1,)."""

    @abc.abstractmethod
    def gradient_impl(self, y_gt: Array, y_pred: Array) -> Array:
        """The gradient of that mean in `y_pred`."""


class Layer(abc.ABC):
    """One step of a model, with an explicit backward pass. Its shapes leave out the batch axis."""

    def __init__(self, input_shape: Sequence[int] | None = None) -> None:
        if not isinstance(input_shape, tuple | list | None):
            raise ArgumentError(
                f"{name_of(self)}: input_shape is a tuple such as (784,), not {input_shape!r}"
            )
        self.input_shape: Shape | None = None if input_shape is None else tuple(input_shape)
        self.output_shape: Shape | None = None
        self.is_training = True
        self.forward_inputs: Array | None = None
        self.forward_outputs: Array | None = None
        self._optimizer: Optimizer | None = None
        self._updaters: dict[str, Updater] = {}

    @abc.abstractmethod
    def forward_impl(self, inputs: Array) -> Array:
        """The outputs for a batch."""

    @abc.abstractmethod
    def backward_impl(self, grad_outputs: Array) -> Array:
        """Set `<name>_grad` for each parameter, and return the gradient of the inputs."""

    def build(self, optimizer: Optimizer, prev_layer: Layer | None = None) -> None:
        """Learn the input shape. Subclasses go on to add parameters and to set `output_shape`."""
        if prev_layer is not None:
            self.input_shape = prev_layer.output_shape
        if self.input_shape is None:
            raise ArgumentError(f"{name_of(self)} follows no built layer, so it needs input_shape=(...)")
        if self.output_shape is None:
            self.output_shape = self.input_shape
        self._optimizer = optimizer

    def add_parameter(self, name: str, shape: Shape, initializer: Initializer) -> tuple[Array, Array]:
        """A first value and a zero gradient, to be stored as the attributes `<name>` and `<name>_grad`."""
        if self._optimizer is None:
            raise UsageError(f"{name_of(self)}: call super().build(...) before add_parameter({name!r}, ...)")
        value, gradient = np.array(initializer(shape), np.float64), np.zeros(shape)
        if value.shape != gradient.shape:
            raise UsageError(
                f"{name_of(self)}: the initializer of {name} gave shape {value.shape}, not {shape}"
            )
        self._updaters[name] = self._optimizer.get_parameter_updater(shape)
        return value, gradient

    def forward(self, inputs: Array) -> Array:
        self.forward_inputs = sealed(inputs)
        self.forward_outputs = sealed(self._returned("forward_impl", self.forward_impl(self.forward_inputs)))
        return self.forward_outputs

    def backward(self, grad_outputs: Array) -> Array:
        grad_inputs = self._returned("backward_impl", self.backward_impl(sealed(grad_outputs)))
        self.forward_inputs = self.forward_outputs = None
        return sealed(grad_inputs)

    def _returned(self, method: str, result: Array | None) -> Array:
        if result is None:
            raise UsageError(f"{name_of(self)}.{method} returned None instead of an array")
        return result

    def update_parameters(self) -> None:
        """Take one step of the optimizer. If any new value is NaN, no parameter of this layer changes."""
        steps = []
        for name, updater in self._updaters.items():
            value, gradient = getattr(self, name), read_only(getattr(self, f"{name}_grad"))
            require_valid(f"{name_of(self)}.{name}_grad", gradient, value.shape)
            updated = np.asarray(updater(read_only(value), gradient))
            require_valid(f"the next value of {name_of(self)}.{name}", updated, value.shape)
            steps.append((value, updated))
        for value, updated in steps:
            value[...] = updated

    def num_parameters(self) -> int:
        return sum(getattr(self, name).size for name in self._updaters)

    def __str__(self) -> str:
        shapes = f"{self.input_shape!s:>16} -> {self.output_shape!s:<16}"
        return f"{name_of(self):<16} {shapes} {self.num_parameters():>12,} parameters"


class SkipConnection(Layer):
    """Adds its input to the result of a list of layers."""

    def __init__(self, layers: Sequence[Layer], input_shape: Sequence[int] | None = None) -> None:
        super().__init__(input_shape)
        if not (isinstance(layers, list | tuple) and layers and all(isinstance(x, Layer) for x in layers)):
            raise ArgumentError(f"SkipConnection takes a list of one or more layers, not {layers!r}")
        self.layers = list(layers)

    def build(self, optimizer: Optimizer, prev_layer: Layer | None = None) -> None:
        self.input_shape = self.input_shape or self.layers[0].input_shape
        super().build(optimizer, prev_layer)
        last: Layer = self  # whose output shape is its input shape
        for layer in self.layers:
            layer.build(optimizer, prev_layer=last)
            last = layer
        if last.output_shape != self.input_shape:
            raise UsageError(
                f"SkipConnection: its layers must keep the shape {self.input_shape}, "
                f"but they give {last.output_shape}"
            )

    def forward_impl(self, inputs: Array) -> Array:
        branch = inputs
        for layer in self.layers:
            layer.is_training = self.is_training
            branch = layer.forward(branch)
        return array(tensor(inputs) + tensor(branch))

    def backward_impl(self, grad_outputs: Array) -> Array:
        branch = grad_outputs
        for layer in reversed(self.layers):
            branch = layer.backward(branch)
        return array(tensor(grad_outputs) + tensor(branch))

    def update_parameters(self) -> None:
        for layer in self.layers:
            layer.update_parameters()

    def num_parameters(self) -> int:
        return sum(layer.num_parameters() for layer in self.layers)
