"""Cells that drop values, or that change what another cell does."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from treadle.compat.mxnet.gluon._errors import insist
from treadle.compat.mxnet.gluon.rnn._base import (
    HybridRecurrentCell,
    Info,
    RecurrentCell,
    Unrolling,
    is_merged,
)
from treadle.compat.mxnet.gluon.rnn._stacks import BidirectionalCell, Composite, unrolled


class DropoutCell(HybridRecurrentCell):
    def __init__(
        self, rate: float, axes: Sequence[int] = (), prefix: str | None = None, params: Any = None
    ) -> None:
        super().__init__(prefix, params)
        self._rate, self._axes = rate, tuple(axes)

    def _alias(self) -> str:
        return "dropout"

    def _summary(self) -> str:
        return f"rate={self._rate}, axes={self._axes}"

    def state_info(self, batch_size: int = 0) -> Info:
        return []

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        if self._rate > 0:
            inputs = F.Dropout(inputs, p=self._rate, axes=self._axes, name=f"t{self._counter}_fwd")
        return inputs, states

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Any:
        if is_merged(inputs := run.shaped(inputs, merge)):
            return self.hybrid_forward(run.F, inputs, states)
        return super()._unroll(replace(run, valid_length=None), inputs, states, merge)


class ModifierCell(Composite, HybridRecurrentCell):
    """It has the states and the parameters of its `base_cell`, which it calls."""

    _compiles = False

    def __init__(self, base_cell: RecurrentCell) -> None:
        insist(not base_cell._modified, f"{base_cell.name} is already the base of another cell")
        base_cell._modified = True
        super().__init__(prefix=base_cell.prefix + self._alias())
        self.base_cell = base_cell

    @property
    def params(self) -> Any:
        return self.base_cell.params

    def _summary(self) -> str:
        return repr(self.base_cell)


class ResidualCell(ModifierCell):
    """Adds the input to the output."""

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        output, states = self.base_cell(inputs, states)
        return F.elemwise_add(output, inputs, name=f"t{self._counter}_fwd"), states

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Any:
        outputs, states = unrolled(self.base_cell, run, inputs, states, merge)
        inputs, add = run.masked(inputs, merged := is_merged(outputs)), run.F.elemwise_add
        return add(outputs, inputs) if merged else list(map(add, outputs, inputs)), states


class ZoneoutCell(ModifierCell):
    """In training, each element of the output or of a state keeps its last value with some probability."""

    def __init__(
        self, base_cell: RecurrentCell, zoneout_outputs: float = 0.0, zoneout_states: float = 0.0
    ) -> None:
        insist(
            not isinstance(base_cell, BidirectionalCell), "ZoneoutCell: wrap each direction's cell instead"
        )
        super().__init__(base_cell)
        self.zoneout_outputs, self.zoneout_states = zoneout_outputs, zoneout_states

    def _alias(self) -> str:
        return "zoneout"

    def _summary(self) -> str:
        return f"p_out={self.zoneout_outputs}, p_state={self.zoneout_states}, {self.base_cell}"

    def reset(self) -> None:
        super().reset()
        self._prev_output: Any = None

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        def zoned(rate: float, new: Any, old: Any) -> Any:
            return F.where(F.Dropout(F.ones_like(new), p=rate), new, old) if rate else new

        output, following = self.base_cell(inputs, states)
        last = F.zeros_like(output) if self._prev_output is None else self._prev_output
        self._prev_output = zoned(self.zoneout_outputs, output, last)
        return self._prev_output, [
            zoned(self.zoneout_states, *x) for x in zip(following, states, strict=True)
        ]


class VariationalDropoutCell(ModifierCell):
    """Dropout with the same masks at every step, until `reset`."""

    def __init__(
        self,
        base_cell: RecurrentCell,
        drop_inputs: float = 0.0,
        drop_states: float = 0.0,
        drop_outputs: float = 0.0,
    ) -> None:
        steps = not isinstance(base_cell, BidirectionalCell)
        insist(steps or not drop_states, "VariationalDropoutCell: to drop states, wrap each direction's cell")
        super().__init__(base_cell)
        self.drop_inputs, self.drop_states, self.drop_outputs = drop_inputs, drop_states, drop_outputs

    def _alias(self) -> str:
        return "vardrop"

    def _summary(self) -> str:
        return f"p_out = {self.drop_outputs}, p_state = {self.drop_states}"

    def reset(self) -> None:
        super().reset()
        self._masks: dict[str, Any] = {}

    def _dropped(self, F: Any, role: str, x: Any) -> Any:
        if (rate := getattr(self, role)) and role not in self._masks:
            self._masks[role] = F.Dropout(F.ones_like(x), p=rate)
        return x * self._masks[role] if rate else x

    def hybrid_forward(self, F: Any, inputs: Any, states: Any) -> Any:
        states = [*[self._dropped(F, "drop_states", x) for x in states[:1]], *states[1:]]
        output, states = self.base_cell(self._dropped(F, "drop_inputs", inputs), states)
        return self._dropped(F, "drop_outputs", output), states

    def _unroll(self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None) -> Any:
        def dropped(x: Any, rate: float) -> Any:
            return run.F.Dropout(x, p=rate, axes=(run.axis,)) if rate else x

        if self.drop_states:
            return super()._unroll(run, inputs, states, merge)
        inputs = dropped(run.shaped(inputs, True), self.drop_inputs)
        outputs, states = unrolled(self.base_cell, run, inputs, states, True)
        return run.masked(dropped(outputs, self.drop_outputs), merge), states
