"""RNN, GRU and LSTM."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._tensor.neural import activation, recurrent
from treadle._tensor.neural.common import widen
from treadle._tensor.neural.recurrent import Activation, Cell, Weights
from treadle.onnx._operators.common import cast, check_choice, check_rank
from treadle.onnx._operators.registry import operator

# Each function, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (activation.relu, ()),
    "tanh": (tr.tanh, ()),
    "sigmoid": (activation.sigmoid, ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "leakyrelu": (activation.leaky_relu, (0.01,)),
    "thresholdedrelu": (activation.threshold, (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: tr.tanh(x * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (activation.hard_sigmoid, (0.2, 0.5)),
    "elu": (activation.elu, (1.0,)),
    "softsign": (activation.softsign, ()),
    "softplus": (activation.softplus, ()),
}
_BACKWARD = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
_GATES_AND_ACTIVATIONS = {
    "RNN": (1, ("Tanh",)),
    "GRU": (3, ("Sigmoid", "Tanh")),
    "LSTM": (4, ("Sigmoid", "Tanh", "Tanh")),
}


def _activations(names: Sequence[str], alphas: Sequence[float], betas: Sequence[float]) -> list[Activation]:
    """Alphas and betas go, in order, to those functions that take them."""
    supplies = iter(alphas), iter(betas)

    def bind(name: str) -> Activation:
        check_choice("an activation", name.lower(), _ACTIVATIONS)
        function, defaults = _ACTIVATIONS[name.lower()]
        parameters = [next(supply, default) for supply, default in zip(supplies, defaults, strict=False)]
        return lambda x: function(x, *parameters)

    return [bind(name) for name in names]


def _clipped(function: Activation, limit: float) -> Activation:
    return lambda x: function(tr.clip(x, -limit, limit))


def run_directions(
    make_cell: Callable[[int, Weights, list[Activation]], Cell],
    name: str,
    inputs: tuple[Tensor, Tensor, Tensor, Tensor | None, Tensor | None],
    initial: Sequence[Tensor | None],
    own_attributes: Mapping[str, int],
    peephole: Tensor | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> tuple[Tensor, ...]:
    """All that the three share. `make_cell` takes a direction's index, weights and activations."""
    x, weight, recurrence, bias, lengths = inputs
    gates, default_activations = _GATES_AND_ACTIVATIONS[name]
    check_choice("direction", direction, _BACKWARD)
    check_rank(x, "X", 3)
    check_rank(recurrence, "R", 3)
    if layout:
        x = tr.moveaxis(x, 0, 1)
        initial = [None if part is None else tr.moveaxis(part, 0, 1) for part in initial]
    directions, size = len(_BACKWARD[direction]), hidden_size or recurrence.shape[2]
    state_shape = (directions, x.shape[1], size)
    _check_shape("W", weight, (directions, gates * size, x.shape[2]))
    _check_shape("R", recurrence, (directions, gates * size, size))
    _check_shape("B", bias, (directions, 2 * gates * size))
    _check_shape("P", peephole, (directions, 3 * size))
    for part in initial:
        _check_shape("an initial state", part, state_shape)

    count = len(default_activations)
    functions = _activations(
        activations or default_activations * directions, activation_alpha, activation_beta
    )
    if len(functions) < count * directions:
        raise ArgumentError(f"activations {activations} must name {count} functions for each direction")
    if clip is not None:  # the LSTM's third function reads the memory, which onnxruntime does not clip
        functions = [f if index % count == 2 else _clipped(f, clip) for index, f in enumerate(functions)]

    starts = [tr.zeros(state_shape, dtype=x.dtype) if part is None else part for part in initial]
    outputs, ends = [], []
    for index, backward in enumerate(_BACKWARD[direction]):
        input_bias, hidden_bias = (
            (None, None) if bias is None else tr.unstack(bias[index].reshape(2, gates * size))
        )
        weights = weight[index], recurrence[index], input_bias, hidden_bias
        cell = make_cell(index, weights, functions[index * count : (index + 1) * count])
        y, end = recurrent.run(cell, widen(x), tuple(part[index] for part in starts), lengths, backward)
        outputs.append(y)
        ends.append(end)
    given = {
        "activation_alpha": tuple(activation_alpha),
        "activation_beta": tuple(activation_beta),
        "activations": tuple(activations[: count * directions]),
        "clip": clip,
        "direction": direction,
        **own_attributes,
    }
    y, finals = tr.stack(outputs, axis=1), [tr.stack(parts) for parts in zip(*ends, strict=True)]
    if tr.isdtype(weight.dtype, "real floating"):  # the standard has no name for a quantized layer
        attributes = {key: value for key, value in given.items() if value not in ((), None)}
        y, *finals = recurrent.named(name, attributes, [x, *inputs[1:], *initial, peephole], [y, *finals])
    if lengths is not None:  # in onnxruntime an empty sequence ends in zeros, not in its initial state
        finals = [tr.where(lengths[:, None] > 0, part, 0) for part in finals]
    if layout:
        y, finals = tr.moveaxis(y, 2, 0), [tr.moveaxis(part, 0, 1) for part in finals]
    return tuple(cast(result, x.dtype) for result in (y, *finals))


def _check_shape(name: str, x: Tensor | None, shape: tuple[int, ...]) -> None:
    if x is not None and x.shape != shape:
        raise ShapeError(f"{name} must have shape {shape}, not {x.shape}")


@operator("RNN", forwards=run_directions)
def rnn(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def make_cell(index: int, weights: Weights, functions: list[Activation]) -> Cell:
        return recurrent.Elman(*weights, functions[0])

    return run_directions(
        make_cell, "RNN", (x, weight, recurrence, bias, lengths), [initial_h], {}, **attributes
    )


@operator("GRU", forwards=run_directions)
def gru(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def make_cell(index: int, weights: Weights, functions: list[Activation]) -> Cell:
        gate, candidate = functions
        return recurrent.GRU(*weights, "zrn", gate, candidate, reset_first=not linear_before_reset)

    inputs, own = (x, weight, recurrence, bias, lengths), {"linear_before_reset": linear_before_reset}
    return run_directions(make_cell, "GRU", inputs, [initial_h], own, **attributes)


@operator("LSTM", forwards=run_directions)
def lstm(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None = None,
    lengths: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peephole: Tensor | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    def make_cell(index: int, weights: Weights, functions: list[Activation]) -> Cell:
        gate, candidate, output = functions
        peepholes = None if peephole is None else recurrent.blocks(widen(peephole[index]), "iof")
        return recurrent.LSTM(*weights, "iofc", gate, candidate, output, peepholes, bool(input_forget))

    inputs, own = (x, weight, recurrence, bias, lengths), {"input_forget": input_forget}
    return run_directions(make_cell, "LSTM", inputs, [initial_h, initial_c], own, peephole, **attributes)
