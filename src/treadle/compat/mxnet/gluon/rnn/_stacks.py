"""Cells that are made of others."""

from collections.abc import Iterator
from typing import Any

from treadle.compat._engine import UnsupportedError
from treadle.compat.mxnet.gluon.rnn._base import (
    HybridRecurrentCell,
    Info,
    RecurrentCell,
    Unrolling,
    is_merged,
)


def unrolled(cell: RecurrentCell, run: Unrolling, inputs: Any, states: Any, merge: bool | None) -> Any:
    """Through the public method, which a user's cell may override."""
    return cell.unroll(
        run.length,
        inputs,
        begin_state=states,
        layout=run.layout,
        merge_outputs=merge,
        valid_length=run.valid_length,
    )


class Composite(RecurrentCell):
    """Its states are those of its cells, one after another."""

    def state_info(self, batch_size: int = 0) -> Info:
        return [info for cell in self._cells() for info in cell.state_info(batch_size)]

    def begin_state(self, batch_size: int = 0, func: Any = None, **kwargs: Any) -> list[Any]:
        kwargs |= {"batch_size": batch_size} | ({"func": func} if func else {})
        return [state for cell in self._cells() for state in cell.begin_state(**kwargs)]

    def _shares(self, states: list[Any]) -> Iterator[tuple[RecurrentCell, list[Any]]]:
        for cell in self._cells():
            count = len(cell.state_info())
            yield cell, states[:count]
            states = states[count:]


class _Stack(Composite):
    def add(self, cell: RecurrentCell) -> None:
        self.register_child(cell)

    def __len__(self) -> int:
        return len(self._children)

    def __getitem__(self, i: int) -> RecurrentCell:
        return self._cells()[i]

    def _step(self, x: Any, states: list[Any]) -> tuple[Any, list[Any]]:
        following = []
        for cell, own in self._shares(states):
            x, own = cell(x, own)
            following += own
        return x, following

    def _unroll(
        self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None
    ) -> tuple[Any, list[Any]]:
        final = []
        for number, (cell, own) in enumerate(self._shares(states), 1):
            inputs, own = unrolled(cell, run, inputs, own, merge if number == len(self) else None)
            final += own
        return inputs, final


class SequentialRNNCell(_Stack):
    def forward(self, *args: Any) -> Any:
        return self._step(*args)


class HybridSequentialRNNCell(_Stack, HybridRecurrentCell):
    _compiles = False

    def hybrid_forward(self, F: Any, inputs: Any, states: list[Any]) -> Any:
        return self._step(inputs, states)


class BidirectionalCell(Composite, HybridRecurrentCell):
    """The outputs of one cell that reads forward and one that reads backward, side by side."""

    def __init__(self, l_cell: RecurrentCell, r_cell: RecurrentCell, output_prefix: str = "bi_") -> None:
        super().__init__(prefix="")
        self.l_cell, self.r_cell, self._output_prefix = l_cell, r_cell, output_prefix

    def _summary(self) -> str:
        return f"forward={self.l_cell}, backward={self.r_cell}"

    def forward(self, *args: Any) -> Any:
        raise UnsupportedError("a BidirectionalCell needs the whole sequence, so it cannot step; call unroll")

    def _unroll(
        self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None
    ) -> tuple[Any, list[Any]]:
        (_, left_states), (_, right_states) = self._shares(states)
        steps = run.steps(inputs)
        left, left_states = unrolled(self.l_cell, run, steps, left_states, merge)
        right, right_states = unrolled(self.r_cell, run, run.backward(steps), right_states, False)
        right, name = run.shaped(run.backward(right), merged := is_merged(left)), self._output_prefix
        if merged:
            outputs = run.F.concat(left, right, dim=2, name=f"{name}out")
        else:
            pairs = enumerate(zip(left, right, strict=True))
            outputs = [run.F.concat(*pair, dim=1, name=f"{name}t{n}") for n, pair in pairs]
        return run.masked(outputs, merged), [*left_states, *right_states]
