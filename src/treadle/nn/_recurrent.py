"""Recurrent layers, and their cells for one step."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, ClassVar

import treadle as tr
from treadle._errors import ArgumentError, ArgumentTypeError, ShapeError
from treadle._tensor.functions.arguments import check_option
from treadle._tensor.neural import activation, recurrent
from treadle._tensor.tensor import Tensor
from treadle.nn import functional, init
from treadle.nn._layer import Layer
from treadle.nn._packed import PackedSequence
from treadle.nn.functional._arguments import check_fraction, like_weight

_NONLINEARITIES: dict[str, recurrent.Activation] = {"tanh": tr.tanh, "relu": activation.relu}


class _Recurrent(Layer):
    """Holds the parameters of one cell for each suffix of their names."""

    _gates: ClassVar[int]

    def __init__(self, input_size: int, hidden_size: int, **options: Any) -> None:
        super().__init__(input_size=input_size, hidden_size=hidden_size, **options)
        if hidden_size < 1:
            raise ArgumentError(f"{type(self).__name__}: hidden_size must be positive, not {hidden_size}")

    @property
    def _state_sizes(self) -> tuple[int, ...]:
        return (self.hidden_size,)

    def _add_cell(self, suffix: str, inputs: int, device: str | None, dtype: Any) -> None:
        rows, outputs = self._gates * self.hidden_size, self._state_sizes[0]
        shapes: dict[str, tuple[int, ...]] = {"weight_ih": (rows, inputs), "weight_hh": (rows, outputs)}
        if self.bias:
            shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)}
        if outputs != self.hidden_size:
            shapes["weight_hr"] = (outputs, self.hidden_size)
        for name, shape in shapes.items():
            self._add_parameter(name + suffix, shape, device, dtype)

    def reset_parameters(self) -> None:
        for parameter in self.parameters():
            init.uniform_(parameter, -(self.hidden_size**-0.5), self.hidden_size**-0.5)

    def _weights(self, suffix: str) -> recurrent.Weights:
        weight_ih, weight_hh, bias_ih, bias_hh = (
            getattr(self, name + suffix, None) for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        assert weight_ih is not None and weight_hh is not None
        return weight_ih, weight_hh, bias_ih, bias_hh

    def _cell(self, suffix: str) -> recurrent.Cell:
        raise NotImplementedError

    def _input(self, input: Any, cell: recurrent.Cell, rank: int) -> Tensor:
        name = type(self).__name__
        x = like_weight(name, input, cell.input_weight)
        if x.ndim not in (rank, rank + 1) or x.shape[-1] != self.input_size:
            raise ShapeError(
                f"{name}: expected {rank + 1} axes ({rank} without a batch), the last of size "
                f"{self.input_size}, but got shape {x.shape}"
            )
        return x

    def _initial_state(self, hx: Any, lead: tuple[int, ...], x: Tensor) -> recurrent.State:
        name, shapes = type(self).__name__, [(*lead, size) for size in self._state_sizes]
        if hx is None:
            return tuple(tr.zeros(shape, dtype=x.dtype, device=x.device) for shape in shapes)
        if len(shapes) > 1 and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise ArgumentTypeError(f"{name}: the state is a pair (h, c), not a {type(hx).__name__}")
        state = tuple(like_weight(name, part, x) for part in (hx if len(shapes) > 1 else [hx]))
        for part, shape in zip(state, shapes, strict=True):
            if part.shape != shape:
                raise ShapeError(f"{name}: this input needs a state of shape {shape}, not {part.shape}")
        return state


def _public(state: Sequence[Tensor]) -> Any:
    return tuple(state) if len(state) > 1 else state[0]


class _Elman(_Recurrent):
    _gates = 1

    def _choose(self, nonlinearity: str) -> None:
        check_option(type(self).__name__, "nonlinearity", nonlinearity, [*_NONLINEARITIES])
        self.nonlinearity = nonlinearity
        self._options += ("nonlinearity",)

    def _cell(self, suffix: str) -> recurrent.Cell:
        return recurrent.Elman(*self._weights(suffix), _NONLINEARITIES[self.nonlinearity])


class _GRU(_Recurrent):
    _gates = 3

    def _cell(self, suffix: str) -> recurrent.Cell:
        return recurrent.GRU(*self._weights(suffix))


class _LSTM(_Recurrent):
    _gates = 4

    @property
    def _state_sizes(self) -> tuple[int, ...]:
        return getattr(self, "proj_size", 0) or self.hidden_size, self.hidden_size

    def _cell(self, suffix: str) -> recurrent.Cell:
        return recurrent.LSTM(*self._weights(suffix), projection=getattr(self, "weight_hr" + suffix, None))


class _Step(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias=bias)
        self._add_cell("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        """The next state, for an input of `[batch, input_size]` or `[input_size]`."""
        x = self._input(input, cell := self._cell(""), 1)
        return _public(recurrent.run_once(cell, x, self._initial_state(hx, x.shape[:-1], x)))


class RNNCell(_Elman, _Step):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self._choose(nonlinearity)


class GRUCell(_GRU, _Step):
    """One step of `GRU`."""


class LSTMCell(_LSTM, _Step):
    """One step of `LSTM`. Its state is the pair (h, c)."""


class _Stack(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        name = type(self).__name__
        check_fraction(name, "dropout", dropout)
        if num_layers < 1:
            raise ArgumentError(f"{name}: num_layers must be positive, not {num_layers}")
        if proj_size and not (isinstance(self, _LSTM) and 0 < proj_size < hidden_size):
            raise ArgumentError(
                f"{name}: only an LSTM takes a proj_size, and it must be less than hidden_size"
            )
        super().__init__(
            input_size,
            hidden_size,
            num_layers=num_layers,
            bias=bias,
            batch_first=batch_first,
            dropout=dropout,
            bidirectional=bidirectional,
            proj_size=proj_size,
        )
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            for suffix in suffixes:
                self._add_cell(
                    suffix, self._state_sizes[0] * len(suffixes) if layer else input_size, device, dtype
                )
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def flatten_parameters(self) -> None:
        """Does nothing, as in PyTorch without cuDNN."""

    def forward(
        self, input: Tensor | PackedSequence, hx: Any = None, *, lengths: Any = None
    ) -> tuple[Any, Any]:
        """The last layer's outputs, and the last state of every layer and direction.

        With `lengths`, or in a `PackedSequence`, each sequence stops at its own, with zeros after it.
        """
        if not isinstance(input, PackedSequence):
            return self._run(input, hx, lengths, self.batch_first)
        if lengths is not None or input._padded.ndim != 3:
            raise ArgumentError(
                f"{type(self).__name__}: a PackedSequence has its own lengths, and its steps must be vectors"
            )
        outputs, state = self._run(input._padded, hx, input._lengths, batch_first=False)
        return input._with_padded(outputs), state

    def _run(self, input: Tensor, hx: Any, lengths: Any, batch_first: bool) -> tuple[Tensor, Any]:
        cells = [self._cell(suffix) for layer in range(self.num_layers) for suffix in self._suffixes(layer)]
        x = self._input(input, cells[0], 2)
        batched, swapped = x.ndim == 3, x.ndim == 3 and batch_first
        if swapped:
            x = tr.moveaxis(x, 0, 1)
        starts = self._initial_state(hx, (self.num_layers * len(self._suffixes(0)), *x.shape[1:-1]), x)
        if not batched:
            x, starts = x[:, None], tuple(part[:, None] for part in starts)
        lengths = None if lengths is None else tr.ravel(lengths)
        between = functools.partial(functional.dropout, p=self.dropout, training=self.training)
        x, state = recurrent.run_stack(cells, 1 + bool(self.bidirectional), x, starts, lengths, between)
        if not batched:
            x, state = x[:, 0], tuple(part[:, 0] for part in state)
        return tr.moveaxis(x, 0, 1) if swapped else x, _public(state)


class RNN(_Elman, _Stack):
    """Elman's network, over `[time, batch, input_size]`. Its nonlinearity is "tanh" or "relu"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        )
        self._choose(nonlinearity)


class GRU(_GRU, _Stack):
    """Gated recurrent units, over `[time, batch, input_size]`."""


class LSTM(_LSTM, _Stack):
    """Long short-term memory, over `[time, batch, input_size]`. Its state is the pair (h, c)."""
