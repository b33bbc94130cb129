"""A hand-written layer as a differentiable function of tensors: to train it with `nn`, and to check it."""

import copy
import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import treadle as tr
from treadle import Tensor, nn, random
from treadle.compat._dtypes import FLOATS
from treadle.compat._engine import (
    ArgumentError,
    ArgumentTypeError,
    Array,
    GradientError,
    Shape,
    ShapeError,
    operand,
)
from treadle.compat.layers._arrays import tensor
from treadle.compat.layers._base import Layer, name_of, require_shape
from treadle.compat.layers._optimizers import SGD
from treadle.testing import check_gradients

Slots = dict[str, tuple[Layer, str]]
"""For each path such as "layers.0.weights", the layer and the attribute that hold the array."""


def _within(layer: Layer, prefix: str = "") -> Iterator[tuple[str, Layer]]:
    yield prefix, layer
    for name, value in vars(layer).items():
        items = dict(enumerate(value)) if isinstance(value, list | tuple) else {None: value}
        for number, item in items.items():
            if isinstance(item, Layer):
                yield from _within(item, f"{prefix}{name}." + ("" if number is None else f"{number}."))


def _slots(root: Layer) -> tuple[Slots, Slots]:
    """Where the parameters are, and where the running statistics are."""
    parameters: Slots = {}
    statistics: Slots = {}
    for prefix, layer in _within(root):
        parameters |= {prefix + name: (layer, name) for name in layer._updaters}
        for name, value in vars(layer).items():
            if name.startswith("running_") and isinstance(value, np.ndarray):
                statistics[prefix + name] = layer, name
    return parameters, statistics


def _remembered(root: Layer) -> dict[str, Any]:
    """Each attribute that is a number or an array, and the length of each list."""
    return {
        prefix + name: len(value) if isinstance(value, list) else np.array(value).tobytes()
        for prefix, layer in _within(root)
        for name, value in vars(layer).items()
        if isinstance(value, int | float | np.generic | np.ndarray | list)
    }


@contextmanager
def _numpy_seeded(seed: int) -> Iterator[None]:
    state = np.random.get_state()
    np.random.seed(seed)
    try:
        yield
    finally:
        np.random.set_state(state)


@tr.custom_gradient
def _final(gradients: list[Tensor], *origins: Any) -> tuple[list[Tensor], Callable[..., Any]]:
    """Gradients that refuse to be differentiated in their `origins`, rather than pass for constants."""

    def refuse(cotangents: Any) -> Any:
        raise GradientError("a layer with a hand-written backward pass has no second derivative")

    return gradients, refuse


class _Function:
    """A layer made pure, so that a plan may run it at any time, and a model may use it more than once.

    Each host step works on a new copy of the layer. The backward step first repeats the forward pass, with
    the same random draws, to restore whatever that pass leaves in the layer.
    """

    def __init__(self, call: str, layer: Layer, unchecked_modes: Collection[bool] = ()) -> None:
        if not isinstance(layer, Layer):
            raise ArgumentTypeError(f"{call}: expected an instance of Layer, not {layer!r}")
        self.layer, self._unchecked_modes = copy.deepcopy(layer), set(unchecked_modes)
        if self.layer._optimizer is None:
            self.layer.build(SGD(0))
        self.parameters, self.statistics = (
            {path: getattr(*slot) for path, slot in slots.items()} for slots in _slots(self.layer)
        )

    def __call__(self, training: bool, x: Tensor, *state: Tensor) -> list[Tensor]:
        """From the inputs, parameters and statistics to the outputs and the next statistics."""
        if not x.ndim or x.shape[1:] != self.layer.input_shape:
            raise ShapeError(
                f"{name_of(self.layer)} takes a batch of {self.layer.input_shape}, not {x.shape}"
            )
        parameters, statistics = state[: len(self.parameters)], state[len(self.parameters) :]
        mode = [random.integers(0, 1 << 32), operand(training)]

        @tr.custom_gradient
        def differentiable(*variables: Tensor) -> tuple[list[Tensor], Callable[..., Any]]:
            operands = [*mode, *(tensor(value).detach().copy() for value in (*variables, *statistics))]

            def pull_back(cotangents: Sequence[Tensor]) -> Any:
                shapes = [variable.shape for variable in variables]
                gradients = _on_host(self._backward, [cotangents[0], *operands], shapes)
                gradients = _final(gradients, cotangents[0], variables)
                return gradients if parameters else gradients[0]

            shapes = [(len(x), *(self.layer.output_shape or ())), *(value.shape for value in statistics)]
            return _on_host(self._forward, operands, shapes), pull_back

        results: list[Tensor] = differentiable(x, *parameters)
        return results

    @contextmanager
    def _after_forward(
        self, layer: Layer, seed: Array, training: Array, x: Array, *state: Array
    ) -> Iterator[Layer]:
        parameters, statistics = _slots(layer)
        for slot, value in zip((parameters | statistics).values(), state, strict=True):
            setattr(*slot, value.copy())
        layer.is_training = bool(training)
        with _numpy_seeded(int(seed)):
            outputs = layer.forward(x)
            require_shape(f"the output of {name_of(layer)}", outputs, (len(x), *(layer.output_shape or ())))
            yield layer

    def _refuse_hidden_state(self, *operands: Array) -> None:
        """What a pass saves for `backward` comes out the same when it is repeated. State does not."""
        with self._after_forward(copy.deepcopy(self.layer), *operands) as layer:
            first = _remembered(layer)
        with self._after_forward(layer, *operands):
            moved = [path for path, value in _remembered(layer).items() if first.get(path) != value]
        if moved:
            raise ArgumentError(
                f"LayerModule: {name_of(layer)} carries state from call to call, which would be lost "
                f"({', '.join(moved)} changed); keep it in arrays named running_*, and draw from np.random"
            )

    def _forward(self, seed: Array, training: Array, *operands: Array) -> Array:
        if bool(training) in self._unchecked_modes:
            self._refuse_hidden_state(seed, training, *operands)
            self._unchecked_modes.discard(bool(training))
        with self._after_forward(copy.deepcopy(self.layer), seed, training, *operands) as layer:
            slots = _slots(layer)[1]
            return _packed(layer.forward_outputs, *(getattr(*slots[path]) for path in self.statistics))

    def _backward(self, cotangent: Array, seed: Array, training: Array, x: Array, *state: Array) -> Array:
        with self._after_forward(copy.deepcopy(self.layer), seed, training, x, *state) as layer:
            gradients = [layer.backward(cotangent)]
            require_shape(f"the gradient from {name_of(layer)}", gradients[0], x.shape)
            for path, (owner, name) in _slots(layer)[0].items():
                gradients.append(getattr(owner, f"{name}_grad"))
                require_shape(f"{path}_grad", gradients[-1], self.parameters[path].shape)
            return _packed(*gradients)


def _packed(*results: Any) -> Array:
    return np.concatenate(results, axis=None, dtype=np.float64)


def _on_host(function: Callable[..., Array], operands: list[Tensor], shapes: list[Shape]) -> list[Tensor]:
    """A host step has one result, so `function` packs its several into a vector."""
    ends = list(itertools.accumulate(map(math.prod, shapes)))
    packed = tr.host_call(function, *operands, shape=ends[-1:], dtype=tr.float64)
    return [
        packed[end - math.prod(shape) : end].reshape(shape) for shape, end in zip(shapes, ends, strict=True)
    ]


class LayerModule(nn.Module):
    """A copy of a layer as an `nn.Module`, whose gradients come from the layer's own `backward_impl`.

    The layer is either built or has an `input_shape`. Its arrays named `running_*` become buffers.
    """

    def __init__(self, layer: Layer) -> None:
        super().__init__()
        self._function = _Function("LayerModule", layer, unchecked_modes=(False, True))
        for path, value in self._function.parameters.items():
            self.register_parameter(path, nn.Parameter(value))
        for path, value in self._function.statistics.items():
            self.register_buffer(path, value)

    def forward(self, x: Tensor) -> Tensor:
        parameters = [getattr(self, path) for path in self._function.parameters]
        statistics = [getattr(self, path) for path in self._function.statistics]
        outputs, *moved = self._function(self.training, x, *parameters, *statistics)
        if self.training:
            with tr.no_grad():
                for buffer, value in zip(statistics, moved, strict=True):
                    buffer._rebind(tr.astype(value, buffer.dtype))
        return tr.astype(outputs, x.dtype) if x.dtype in FLOATS else outputs

    def extra_repr(self) -> str:
        return name_of(self._function.layer)


def check_layer(layer: Layer, inputs: Array, **options: Any) -> None:
    """Compare a layer's backward pass with central differences, in its inputs and in each parameter.

    The options are those of `treadle.testing.check_gradients`. The layer itself is left as it was.
    """
    __tracebackhide__ = True
    if isinstance(layer, Layer) and layer.input_shape is None:
        layer = copy.copy(layer)
        layer.input_shape = np.shape(inputs)[1:]
    function = _Function("check_layer", layer)
    variables = {"the inputs": np.asarray(inputs, np.float64)} | function.parameters

    def outputs(name: str, variable: Tensor) -> Tensor:
        operands = variables | function.statistics | {name: variable}
        return function(layer.is_training, *map(tensor, operands.values()))[0]

    for name, value in variables.items():
        try:
            check_gradients(functools.partial(outputs, name), value, **options)
        except AssertionError as error:
            error.add_note(f"check_layer: {name_of(layer)} gives a wrong gradient for {name}")
            raise
