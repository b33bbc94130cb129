"""Cells that are made of others."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from treadle.compat.mxnet import symbol as sym
from treadle.compat.mxnet.rnn._base import BaseRNNCell, RNNParams, Weights, formed, merged, steps_of
from treadle.compat.mxnet.symbol import Symbol

Step = tuple[Symbol, list[Symbol]]


class _Several(BaseRNNCell):
    """Its states and weights are those of its cells, in order."""

    def __init__(self, cells: Sequence[BaseRNNCell], params: RNNParams | None = None) -> None:
        super().__init__("", params)
        self._cells: list[BaseRNNCell] = []
        for cell in cells:
            self._adopt(cell)

    def _adopt(self, cell: BaseRNNCell) -> None:
        self._cells.append(cell)
        self._params._params.update(cell.params._params)

    def reset(self) -> None:
        super().reset()
        for cell in self._cells:
            cell.reset()

    @property
    def state_info(self) -> list[Any]:
        return [info for cell in self._cells for info in cell.state_info]

    def begin_state(self, func: Any = None, **kwargs: Any) -> list[Symbol]:
        kwargs |= {} if func is None else {"func": func}
        return [state for cell in self._cells for state in cell.begin_state(**kwargs)]

    def _with_states(self, states: Sequence[Symbol]) -> Iterator[tuple[BaseRNNCell, list[Symbol]]]:
        rest = iter(states)
        return ((cell, [next(rest) for _ in cell.state_info]) for cell in self._cells)

    def unpack_weights(self, args: Mapping[str, Any]) -> Weights:
        for cell in self._cells:
            args = cell.unpack_weights(args)
        return dict(args)

    def pack_weights(self, args: Mapping[str, Any]) -> Weights:
        for cell in self._cells:
            args = cell.pack_weights(args)
        return dict(args)


class SequentialRNNCell(_Several):
    def __init__(self, params: RNNParams | None = None) -> None:
        super().__init__([], params)

    def add(self, cell: BaseRNNCell) -> None:
        self._adopt(cell)

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        following = []
        for cell, own in self._with_states(states):
            inputs, own = cell(inputs, own)
            following += own
        return inputs, following

    def _unrolled(
        self, length: int, inputs: Any, states: Any, layout: str, merge: bool | None
    ) -> tuple[Any, Any]:
        last = []
        for cell, own in self._with_states(states):
            inputs, own = cell.unroll(length, inputs, own, layout, merge if cell is self._cells[-1] else None)
            last += own
        return inputs, last


class BidirectionalCell(_Several):
    def __init__(
        self,
        l_cell: BaseRNNCell,
        r_cell: BaseRNNCell,
        params: RNNParams | None = None,
        output_prefix: str = "bi_",
    ) -> None:
        super().__init__([l_cell, r_cell], params)
        self._output_prefix = output_prefix

    def _unrolled(
        self, length: int, inputs: Any, states: Any, layout: str, merge: bool | None
    ) -> tuple[Any, Any]:
        steps = steps_of(inputs, length, layout)
        (onward, left), (backward, right) = (
            cell.unroll(length, steps[::order], own, layout, merge)
            for order, (cell, own) in zip((1, -1), self._with_states(states), strict=True)
        )
        if isinstance(onward, Symbol) and isinstance(backward, Symbol):
            backward = sym.reverse(backward, axis=layout.find("T"))
            return sym.concat(onward, backward, dim=2, name=f"{self._output_prefix}out"), [left, right]
        pairs = zip(steps_of(onward, length, layout), steps_of(backward, length, layout)[::-1], strict=True)
        return [sym.concat(*x, dim=1, name=f"{self._output_prefix}t{n}") for n, x in enumerate(pairs)], [
            left,
            right,
        ]


class DropoutCell(BaseRNNCell):
    def __init__(self, dropout: float, prefix: str = "dropout_", params: RNNParams | None = None) -> None:
        super().__init__(prefix, params)
        self.dropout = dropout

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        return sym.Dropout(inputs, p=self.dropout) if self.dropout else inputs, states

    def _unrolled(
        self, length: int, inputs: Any, states: Any, layout: str, merge: bool | None
    ) -> tuple[Any, Any]:
        """One operator covers all the steps, which keeps the loops around it whole."""
        outputs = self(merged(inputs, layout), states)[0] if self.dropout else inputs
        return formed(outputs, length, layout, isinstance(inputs, Symbol) if merge is None else merge), states


class ModifierCell(_Several):
    """Subclass it and define `__call__` in terms of `base_cell`."""

    def __init__(self, base_cell: BaseRNNCell) -> None:
        super().__init__([base_cell], base_cell.params)
        self.base_cell = base_cell


class ZoneoutCell(ModifierCell):
    """In training, each element keeps its former value with some probability."""

    def __init__(
        self, base_cell: BaseRNNCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states
        self.prev_output: Symbol | None = None

    def reset(self) -> None:
        super().reset()
        self.prev_output = None

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        def mixed(chance: float, new: Symbol, old: Symbol) -> Any:
            return sym.where(sym.Dropout(sym.ones_like(new), p=chance), new, old) if chance else new

        output, following = self.base_cell(inputs, states)
        before = sym.zeros_like(output) if self.prev_output is None else self.prev_output
        self.prev_output = output = mixed(self.zoneout_outputs, output, before)
        return output, [mixed(self.zoneout_states, *pair) for pair in zip(following, states, strict=True)]


def _plus_residual(output: Symbol, inputs: Symbol) -> Any:
    return sym.elemwise_add(output, inputs, name=f"{output.name}_plus_residual")


class ResidualCell(ModifierCell):
    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        output, states = self.base_cell(inputs, states)
        return _plus_residual(output, inputs), states

    def _unrolled(
        self, length: int, inputs: Any, states: Any, layout: str, merge: bool | None
    ) -> tuple[Any, Any]:
        outputs, states = self.base_cell.unroll(length, inputs, states, layout, merge)
        if isinstance(outputs, Symbol):
            return _plus_residual(outputs, merged(inputs, layout)), states
        return list(map(_plus_residual, outputs, steps_of(inputs, length, layout))), states
