"""Recurrent cells, and running one over time.

A cell's weights stack one block of rows for each gate; `order` names the blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from treadle._graph.dtypes import float32
from treadle._graph.loops import Recurrent
from treadle._tensor import dispatch, tracing
from treadle._tensor import functions as xp
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.functions.primitives import widened
from treadle._tensor.loops import loop
from treadle._tensor.neural import sequence
from treadle._tensor.neural.activation import relu, sigmoid
from treadle._tensor.neural.linear import linear
from treadle._tensor.tensor import Tensor

Activation = Callable[[Tensor], Tensor]
Weights = tuple[Tensor, Tensor, Tensor | None, Tensor | None]
State = tuple[Tensor, ...]
"""Each part is `[batch, features]`. The first is also the cell's output."""
Standard = tuple[str, Sequence[int], Mapping[str, Hashable]]
"""An ONNX operator, the blocks in its order, and its attributes."""


@dataclass(frozen=True)
class Cell:
    input_weight: Tensor
    hidden_weight: Tensor
    input_bias: Tensor | None
    hidden_bias: Tensor | None

    def widened(self) -> Self:
        """With half types as float32, in which every step is carried and their gradients add up."""
        return replace(self, **{name: widened(x) for name, x in vars(self).items() if isinstance(x, Tensor)})

    def project(self, x: Tensor) -> Tensor:
        """All that does not depend on the state, so that every step's share is one product."""
        y = linear(x, self.input_weight, self.input_bias)
        return y if self.hidden_bias is None else y + self.hidden_bias

    def step(self, projected: Tensor, state: State) -> State:
        raise NotImplementedError

    def standard(self) -> Standard | None:
        """How ONNX spells a cell as the layers make it, if it can."""
        raise NotImplementedError


@dataclass(frozen=True)
class Elman(Cell):
    activation: Activation = xp.tanh

    def step(self, projected: Tensor, state: State) -> State:
        return (self.activation(linear(state[0], self.hidden_weight) + projected),)

    def standard(self) -> Standard:
        return "RNN", [0], {"activations": ("Relu",)} if self.activation is relu else {}


@dataclass(frozen=True)
class GRU(Cell):
    order: str = "rzn"
    """Reset, update and new."""
    gate: Activation = sigmoid
    candidate: Activation = xp.tanh
    reset_first: bool = False
    """Whether the reset gate acts on the state, rather than on its product with the weight."""

    def project(self, x: Tensor) -> Tensor:
        return linear(x, self.input_weight, self.input_bias)

    def step(self, projected: Tensor, state: State) -> State:
        (hidden,) = state
        given = blocks(projected, self.order)
        recalled = self._recall(hidden, self.order[:2] if self.reset_first else self.order)
        reset, update = (self.gate(given[name] + recalled[name]) for name in "rz")
        memory = self._recall(hidden * reset, "n")["n"] if self.reset_first else recalled["n"] * reset
        new = self.candidate(given["n"] + memory)
        return (new + update * (hidden - new),)

    def _recall(self, x: Tensor, names: str) -> dict[str, Tensor]:
        """Some neighbouring blocks of the product with the hidden weight."""
        weight, bias = self.hidden_weight, self.hidden_bias
        if names != self.order:
            start = self.order.index(names) * x.shape[-1]
            rows = slice(start, start + len(names) * x.shape[-1])
            weight, bias = weight[rows], None if bias is None else bias[rows]
        return blocks(linear(x, weight, bias), names)

    def standard(self) -> Standard:
        return "GRU", [*map(self.order.index, "zrn")], {"linear_before_reset": int(not self.reset_first)}


@dataclass(frozen=True)
class LSTM(Cell):
    order: str = "ifco"
    """Input, forget, candidate and output."""
    gate: Activation = sigmoid
    candidate: Activation = xp.tanh
    output: Activation = xp.tanh
    peepholes: dict[str, Tensor] | None = None
    """For each gate, the weights with which it sees the memory."""
    coupled: bool = False
    """Whether the cell forgets exactly as much as it takes in."""
    projection: Tensor | None = None

    def recall(self, hidden: Tensor) -> Tensor:
        return linear(hidden, self.hidden_weight)

    def step(self, projected: Tensor, state: State) -> State:
        hidden, memory = state
        sums = blocks(self.recall(hidden) + projected, self.order)

        def opening(name: str, seen: Tensor) -> Tensor:
            return self.gate(sums[name] + seen * self.peepholes[name] if self.peepholes else sums[name])

        taken = opening("i", memory)
        kept = 1 - taken if self.coupled else opening("f", memory)
        memory = kept * memory + taken * self.candidate(sums["c"])
        hidden = opening("o", memory) * self.output(memory)
        return hidden if self.projection is None else linear(hidden, self.projection), memory

    def standard(self) -> Standard | None:
        return ("LSTM", [*map(self.order.index, "iofc")], {}) if self.projection is None else None


def blocks(x: Tensor, order: str) -> dict[str, Tensor]:
    return dict(zip(order, xp.split(x, len(order), axis=-1), strict=True))


def run_once(cell: Cell, x: Tensor, state: State) -> State:
    cell = cell.widened()
    return tuple(
        cast(part, x.dtype) for part in cell.step(cell.project(widened(x)), tuple(map(widened, state)))
    )


def run(
    cell: Cell, x: Tensor, state: State, lengths: Tensor | None = None, backward: bool = False
) -> tuple[Tensor, State]:
    """The outputs for `x` of `[time, batch, features]`, and the last state, all widened.

    Past the length of a sequence its state stands still and its outputs are zero.
    """
    cell, x, state = cell.widened(), widened(x), tuple(map(widened, state))
    running = None
    if lengths is not None:
        running = sequence.running("recurrent layer", x, lengths)
        x = xp.where(running, x, 0)  # padding that holds NaN must not reach the weights' gradients

    def step(state: Sequence[Tensor], rows: Sequence[Tensor]) -> tuple[State, State]:
        new = cell.step(rows[0], tuple(state))
        if running is not None:
            new = tuple(xp.where(rows[1], part, old) for part, old in zip(new, state, strict=True))
        return new, new[:1]

    stacks = [cell.project(x)] if running is None else [cell.project(x), running]
    last, (y,) = loop(step, state, stacks, x.shape[0], backward)
    return y if running is None else xp.where(running, y, 0), tuple(last)


def run_stack(
    cells: Sequence[Cell],
    directions: int,
    x: Tensor,
    states: State,
    lengths: Tensor | None,
    between: Activation,
) -> tuple[Tensor, State]:
    """Layers of one forward cell, and with two `directions` a backward one, whose outputs are joined.

    The states have a first axis with an entry for each cell. `between` acts on what a layer hands on.
    """
    dtype, x, ends = x.dtype, widened(x), []
    for first in range(0, len(cells), directions):
        layer = slice(first, first + directions)
        x, end = _run_layer(
            cells[layer], between(x) if first else x, [part[layer] for part in states], lengths
        )
        ends.append(end)
    return cast(x, dtype), tuple(cast(xp.concat(parts), dtype) for parts in zip(*ends, strict=True))


def _run_layer(
    cells: Sequence[Cell], x: Tensor, states: Sequence[Tensor], lengths: Tensor | None
) -> tuple[Tensor, Sequence[Tensor]]:
    runs = [run(cell, x, tuple(part[n] for part in states), lengths, n > 0) for n, cell in enumerate(cells)]
    outputs, ends = zip(*runs, strict=True)
    last = [xp.stack(parts) for parts in zip(*ends, strict=True)]
    if not tracing.is_exporting() or not (standard := cells[0].standard()):
        return xp.concat(outputs, axis=-1), last
    operator, order, attributes = standard

    def stacked(*names: str) -> Tensor:
        parts = xp.stack([widened(getattr(cell, name)) for cell in cells for name in names])
        gates = parts.reshape(len(cells), len(names), len(order), -1)
        return xp.take(gates, asarray(order), axis=2).reshape(len(cells), -1, *parts.shape[2:])

    bias = None if cells[0].input_bias is None else stacked("input_bias", "hidden_bias")
    operands = x, stacked("input_weight"), stacked("hidden_weight"), bias, lengths, *states
    if len(cells) > 1:
        both = {name: x * 2 if isinstance(x, tuple) else x for name, x in attributes.items()}
        attributes = {**both, "direction": "bidirectional"}
    y, *last = named(operator, attributes, operands, [xp.stack(outputs, axis=1), *last])
    return xp.moveaxis(y, 1, 2).reshape(*x.shape[:2], y.shape[1] * y.shape[3]), last


def named(
    operator: str,
    attributes: Mapping[str, Hashable],
    operands: Sequence[Tensor | None],
    results: Sequence[Tensor],
) -> Sequence[Tensor]:
    """The `results`, which an export writes as ONNX's own operator. Runtimes have that for float32 only."""
    if not tracing.is_exporting() or results[0].dtype != float32:
        return results
    given = {name: widened(x) for name, x in zip(Recurrent.OPERANDS, operands, strict=False) if x is not None}
    return [
        dispatch.apply(
            Recurrent(operator, (*attributes.items(),), (*given,), number), result, *given.values()
        )
        for number, result in enumerate(results)
    ]
