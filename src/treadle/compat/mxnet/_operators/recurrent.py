"""The fused RNN operator."""

import itertools
import math
from typing import Literal

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import recurrent
from treadle.compat.mxnet._operators.activations import dropout
from treadle.compat.mxnet._operators.indexing import whole
from treadle.compat.mxnet._operators.table import (
    Arguments,
    Ints,
    ShapeRule,
    operator,
    per_sequence,
    refuse,
    require,
)
from treadle.compat.mxnet.base import MXNetError

GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


def _cells(
    parameters: Tensor, mode: str, features: list[int], size: int, projected: int | None
) -> list[recurrent.Cell]:
    """One cell for each number of input `features`. All the weights come first, and then all the biases."""
    rows, each = GATES[mode] * size, 3 if projected else 2
    shapes: list[tuple[int, ...]] = []
    for count in features:
        shapes += [(rows, count), (rows, projected or size), (projected or 0, size)][:each]
    shapes += [(rows,)] * 2 * len(features)
    *cuts, total = itertools.accumulate(map(math.prod, shapes))
    require(parameters.size == total, lambda: f"these layers have {total} parameters, not {parameters.size}")
    parts = [x.reshape(shape) for x, shape in zip(tr.split(parameters.ravel(), cuts), shapes, strict=True)]
    biases = iter(parts[each * len(features) :])
    cells: list[recurrent.Cell] = []
    for start in range(0, each * len(features), each):
        weights = parts[start], parts[start + 1], next(biases), next(biases)
        if mode == "lstm":
            cells.append(recurrent.LSTM(*weights, projection=parts[start + 2] if projected else None))
        elif mode == "gru":
            cells.append(recurrent.GRU(*weights))
        else:
            cells.append(recurrent.Elman(*weights, F.relu if mode == "rnn_relu" else tr.tanh))
    return cells


def _initial(state: Tensor | None, shape: tuple[int, ...], data: Tensor) -> Tensor:
    """Graphs write an initial state of zeros with 0 for the batch size."""
    if state is not None and not state.size:
        return tr.zeros(shape, data.dtype)
    if state is None or state.shape != shape:
        raise MXNetError(f"needs a state of shape {shape}, but got {None if state is None else state.shape}")
    return state


def _outputs(given: Arguments) -> list[str]:
    states = ["state", "state_cell"] if given["mode"] == "lstm" else ["state"]
    return ["output", *states] if given["state_outputs"] else ["output"]


def _implied(given: Arguments) -> dict[str, ShapeRule]:
    size, directions = given["state_size"], 1 + given["bidirectional"]
    width, cells = given["projection_size"] or size, given["num_layers"] * directions

    def parameters(data: Ints) -> Ints:
        features = data[2] * directions + width * directions * (cells - directions)
        projections = cells * width * size if given["projection_size"] else 0
        return (GATES[given["mode"]] * size * (features + cells * (width + 2)) + projections,)

    rules: dict[str, ShapeRule] = {"parameters": parameters, "state": lambda data: (cells, data[1], width)}
    if given["mode"] == "lstm":
        rules["state_cell"] = lambda data: (cells, data[1], size)
    return rules | per_sequence(given)


@operator("RNN", mixed=True, implied=_implied, outputs=_outputs)
def rnn(
    data: Tensor,
    parameters: Tensor,
    state: Tensor,
    state_cell: Tensor | None = None,
    sequence_length: Tensor | None = None,
    *,
    state_size: int,
    num_layers: int,
    bidirectional: bool = False,
    mode: Literal["rnn_relu", "rnn_tanh", "gru", "lstm"],
    p: float = 0,
    state_outputs: bool = False,
    projection_size: int | None = None,
    lstm_state_clip_min: float | None = None,
    lstm_state_clip_max: float | None = None,
    lstm_state_clip_nan: bool = False,
    use_sequence_length: bool = False,
) -> list[Tensor]:
    """`data` is `[time, batch, features]`, and a state is `[layers * directions, batch, size]`."""
    refuse(
        lstm_state_clip_nan or (lstm_state_clip_min, lstm_state_clip_max) != (None, None), "lstm_state_clip"
    )
    require(data.ndim == 3, lambda: f"shape {data.shape} is not [time, batch, features]")
    require(mode == "lstm" or not projection_size, "only an LSTM has a projection")
    if mode != "lstm" and sequence_length is None:  # the inputs close up where there is no cell state
        sequence_length = state_cell
    require(
        use_sequence_length == (sequence_length is not None),
        "use_sequence_length and sequence_length go together",
    )
    lengths = None if sequence_length is None else whole(sequence_length)
    directions, width = 1 + bidirectional, projection_size or state_size
    features = [data.shape[2]] * directions + [width * directions] * (directions * (num_layers - 1))
    cells = _cells(parameters, mode, features, state_size, projection_size)
    states = [(state, width), (state_cell, state_size)][: 1 + (mode == "lstm")]
    initial = tuple(_initial(given, (len(cells), data.shape[1], size), data) for given, size in states)
    y, final = recurrent.run_stack(cells, directions, data, initial, lengths, lambda x: dropout(x, p=p))
    return [y, *final] if state_outputs else [y]
