"""The ready-made layers. Each states its formula, and autograd supplies its backward pass."""

import abc
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import ArgumentError, Array, Shape, ShapeError, normalization
from treadle.compat.layers._arrays import array, arrays, eps, fraction, he_initializer, tensor, whole
from treadle.compat.layers._base import Layer, Optimizer, UsageError, name_of
from treadle.compat.layers._convolution import flipped_conv

InputShape = Sequence[int] | None
IMAGE = ("channels", "height", "width")


class Formula(Layer):
    """A layer that is a function of its input and its parameters."""

    _parameters: ClassVar[tuple[str, ...]] = ()
    _axes: ClassVar[tuple[str, ...] | None] = None
    """The axes of one sample, if their number is fixed."""

    @abc.abstractmethod
    def _compute(self, x: Tensor, *parameters: Tensor) -> Tensor: ...

    def _prepare(self, shape: Shape) -> Shape:
        """Make the parameters for this input shape, and return the output shape."""
        return shape

    def build(self, optimizer: Optimizer, prev_layer: Layer | None = None) -> None:
        super().build(optimizer, prev_layer)
        self.output_shape = self._prepare(self._checked(self.input_shape or ()))

    def _checked(self, shape: Shape) -> Shape:
        if self._axes and len(shape) != len(self._axes):
            raise ShapeError(f"{name_of(self)} takes samples of shape ({', '.join(self._axes)}), not {shape}")
        return shape

    def _operands(self, inputs: Array) -> list[Tensor]:
        if self._parameters and self._optimizer is None:
            raise UsageError(f"{name_of(self)} has no parameters yet; add it to a Model, or call build")
        self._checked(np.shape(inputs)[1:])
        return [tensor(inputs), *(tensor(getattr(self, name)) for name in self._parameters)]

    def forward_impl(self, inputs: Array) -> Array:
        return array(self._compute(*self._operands(inputs)))

    def backward_impl(self, grad_outputs: Array) -> Array:
        if self.forward_inputs is None:
            raise UsageError(f"{name_of(self)}: each call of backward needs a call of forward before it")
        cotangent = tensor(grad_outputs)

        # Tensors are lazy, so of this second forward pass only what the gradients read is computed.
        def weighted(operands: list[Tensor]) -> Tensor:
            outputs = self._compute(*operands)
            if outputs.shape != cotangent.shape:
                raise ShapeError(
                    f"{name_of(self)}: gradient {cotangent.shape} does not fit outputs {outputs.shape}"
                )
            return tr.sum(outputs * cotangent)

        grad_inputs, *gradients = arrays(*tr.grad(weighted)(self._operands(self.forward_inputs)))
        for name, gradient in zip(self._parameters, gradients, strict=True):
            setattr(self, f"{name}_grad", gradient)
        return grad_inputs


class ReLU(Formula):
    """Its slope at zero is 1."""

    def _compute(self, x: Tensor, *parameters: Tensor) -> Tensor:
        return tr.where(x < 0, 0, x)


class Softmax(Formula):
    _axes = ("classes",)

    def _compute(self, x: Tensor, *parameters: Tensor) -> Tensor:
        return F.softmax(x, 1)


class Flatten(Formula):
    def _prepare(self, shape: Shape) -> Shape:
        return (math.prod(shape),)

    def _compute(self, x: Tensor, *parameters: Tensor) -> Tensor:
        return x.reshape(len(x), math.prod(x.shape[1:]))


class Dense(Formula):
    """`x @ weights + biases`."""

    _parameters = ("weights", "biases")
    _axes = ("features",)

    def __init__(self, units: int, input_shape: InputShape = None) -> None:
        super().__init__(input_shape)
        self.units = whole("Dense", "units", units)

    def _prepare(self, shape: Shape) -> Shape:
        initializer = he_initializer(shape[0])
        self.weights, self.weights_grad = self.add_parameter("weights", (*shape, self.units), initializer)
        self.biases, self.biases_grad = self.add_parameter("biases", (self.units,), np.zeros)
        return (self.units,)

    def _compute(self, x: Tensor, *parameters: Tensor) -> Tensor:
        weights, biases = parameters
        return x @ weights + biases


class Conv2D(Formula):
    """True convolution, with stride 1 and the padding that keeps an image's size."""

    _parameters = ("kernels", "biases")
    _axes = IMAGE

    def __init__(self, output_channels: int, kernel_size: int = 3, input_shape: InputShape = None) -> None:
        super().__init__(input_shape)
        self.output_channels = whole("Conv2D", "output_channels", output_channels)
        self.kernel_size = whole("Conv2D", "kernel_size", kernel_size)
        if kernel_size % 2 == 0:
            raise ArgumentError(f"Conv2D: kernel_size must be odd, not {kernel_size}")

    def _prepare(self, shape: Shape) -> Shape:
        count, size = self.output_channels, self.kernel_size
        initializer = he_initializer(math.prod(shape))  # the whole image, as in the original
        self.kernels, self.kernels_grad = self.add_parameter(
            "kernels", (count, shape[0], size, size), initializer
        )
        self.biases, self.biases_grad = self.add_parameter("biases", (count,), np.zeros)
        return count, *shape[1:]

    def _compute(self, x: Tensor, *parameters: Tensor) -> Tensor:
        kernels, biases = parameters
        return flipped_conv(x, kernels, biases, self.kernel_size // 2)


class Pooling2D(Formula):
    """Over windows that tile the image. Of equal maxima, the first gets the gradient."""

    _axes = IMAGE

    def __init__(self, pool_size: int = 2, pool_mode: str = "max", input_shape: InputShape = None) -> None:
        super().__init__(input_shape)
        if pool_mode not in ("max", "avg"):
            raise ArgumentError(f"Pooling2D: pool_mode is 'max' or 'avg', not {pool_mode!r}")
        self.pool_size, self.pool_mode = whole("Pooling2D", "pool_size", pool_size), pool_mode

    def _prepare(self, shape: Shape) -> Shape:
        if any(side % self.pool_size for side in shape[1:]):
            raise ShapeError(f"Pooling2D: pool_size {self.pool_size} must divide the sides {shape[1:]}")
        return shape[0], *[side // self.pool_size for side in shape[1:]]

    def _compute(self, x: Tensor, *parameters: Tensor) -> Tensor:
        self._prepare(x.shape[1:])
        pool: Any = F.max_pool2d if self.pool_mode == "max" else F.avg_pool2d
        pooled: Tensor = pool(x, self.pool_size)
        return pooled


class BatchNorm(Formula):
    """For images. `momentum` is the share that the running statistics keep; their variance is biased."""

    _parameters = ("gamma", "beta")
    _axes = IMAGE

    def __init__(self, momentum: float = 0.9, input_shape: InputShape = None) -> None:
        super().__init__(input_shape)
        self.momentum = fraction("BatchNorm", "momentum", momentum)

    def _prepare(self, shape: Shape) -> Shape:
        self.gamma, self.gamma_grad = self.add_parameter("gamma", shape[:1], np.ones)
        self.beta, self.beta_grad = self.add_parameter("beta", shape[:1], np.zeros)
        self.running_mean: Array = np.zeros(shape[:1])
        self.running_var: Array = np.ones(shape[:1])
        return shape

    def _running(self) -> tuple[Tensor, Tensor]:
        return tensor(self.running_mean), tensor(self.running_var)

    def _compute(self, x: Tensor, *parameters: Tensor) -> Tensor:
        gamma, beta = parameters
        if self.is_training:
            return normalization.batch_norm(x, gamma, beta, float(eps))
        return normalization.frozen_batch_norm(x, *self._running(), gamma, beta, float(eps))

    def forward_impl(self, inputs: Array) -> Array:
        if not self.is_training:
            return super().forward_impl(inputs)
        x, *parameters = self._operands(inputs)
        outputs = self._compute(x, *parameters)
        pairs = zip(self._running(), normalization.batch_moments(x), strict=True)
        running = [normalization.moving_average(old, new, 1 - self.momentum) for old, new in pairs]
        result, self.running_mean, self.running_var = arrays(outputs, *running)
        return result


class Dropout(Formula):
    """Training zeroes a share `p` of the elements and leaves the rest unscaled; inference scales by 1 - p."""

    def __init__(self, p: float, input_shape: InputShape = None) -> None:
        super().__init__(input_shape)
        self.p = fraction("Dropout", "p", p)
        self._draws: Array | None = None

    def forward_impl(self, inputs: Array) -> Array:
        self._draws = np.random.uniform(size=np.shape(inputs)) if self.is_training else None
        return super().forward_impl(inputs)

    def _compute(self, x: Tensor, *parameters: Tensor) -> Tensor:
        return x * (1 - self.p if self._draws is None else tensor(self._draws) >= self.p)
