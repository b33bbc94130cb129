"""What every cell has: first states, and unrolling over a sequence."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from treadle.compat._engine import UnsupportedError, tracing
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet import symbol
from treadle.compat.mxnet.gluon._block import Block
from treadle.compat.mxnet.gluon._errors import insist
from treadle.compat.mxnet.gluon._hybrid import HybridBlock

Info = list[dict[str, Any]]


def is_merged(sequence: Any) -> bool:
    """Whether it is one array or symbol, and not a list with one for each step."""
    return not isinstance(sequence, list | tuple)


@dataclass(frozen=True)
class Unrolling:
    """The settings of one `unroll`, and what they do to a sequence in either of its forms."""

    F: Any
    length: int
    layout: str
    valid_length: Any = None

    @classmethod
    def over(cls, inputs: Any, length: int, layout: str, valid_length: Any = None) -> Unrolling:
        insist("T" in layout and "N" in layout, f"unroll: {layout=} needs a T and an N")
        first = inputs if is_merged(inputs) else inputs[0]
        return cls(symbol if isinstance(first, symbol.Symbol) else nd, length, layout, valid_length)

    @property
    def axis(self) -> int:
        return self.layout.index("T")

    def steps(self, sequence: Any) -> list[Any]:
        if is_merged(sequence):
            count = sequence.shape[self.axis] if self.F is nd else self.length
            parts = self.F.split(sequence, axis=self.axis, num_outputs=count, squeeze_axis=True)
            sequence = [parts] if isinstance(parts, nd.NDArray) else parts
        insist(self.length in (None, len(sequence)), f"unroll: got {len(sequence)} steps for {self.length}")
        return list(sequence)

    def shaped(self, sequence: Any, merge: bool | None) -> Any:
        if merge is None or bool(merge) == is_merged(sequence):
            return sequence
        return self.F.stack(*sequence, axis=self.axis) if merge else self.steps(sequence)

    def by_length(self, operator: Callable[..., Any], data: Any, axis: int = 0) -> Any:
        return operator(data, sequence_length=self.valid_length, use_sequence_length=True, axis=axis)

    def masked(self, sequence: Any, merge: bool | None) -> Any:
        """With zeros past each sample's length."""
        if self.valid_length is not None:
            sequence = self.by_length(self.F.SequenceMask, self.shaped(sequence, True), self.axis)
        return self.shaped(sequence, merge)

    def backward(self, sequence: Any) -> list[Any]:
        """The steps in reverse, with the padding still at the end."""
        if self.valid_length is None:
            return self.steps(sequence)[::-1]
        turned = self.by_length(self.F.SequenceReverse, self.F.stack(*self.steps(sequence), axis=0))
        return Unrolling(self.F, self.length, "TN").steps(turned)

    def batch_size(self, sequence: Any) -> Any:
        """A graph leaves it to be inferred."""
        if self.F is not nd:
            return 0
        return sequence.shape[self.layout.index("N")] if is_merged(sequence) else sequence[0].shape[0]

    def first_states(self, cell: RecurrentCell, sequence: Any, given: Any) -> list[Any]:
        if given is not None:
            return list(given)
        first = sequence if is_merged(sequence) else sequence[0]
        like = {"ctx": first.context, "dtype": first.dtype} if self.F is nd else {}
        return cell.begin_state(batch_size=self.batch_size(sequence), func=self.F.zeros, **like)


def _format_sequence(length: int, inputs: Any, layout: str, merge: bool | None) -> tuple[Any, int, Any, int]:
    run = Unrolling.over(inputs, length, layout)
    return run.shaped(inputs, merge), run.axis, run.F, run.batch_size(inputs)


def make_states(infos: Info, names: str, func: Any, options: dict[str, Any], start: int = 0) -> list[Any]:
    plain = [{key: x for key, x in (info or {}).items() if key != "__layout__"} for info in infos]
    return [(func or nd.zeros)(name=f"{names}{n}", **info | options) for n, info in enumerate(plain, start)]


class RecurrentCell(Block):
    """`cell(x, states)` gives an output and the next states. Subclass it and define `state_info` too."""

    def __init__(self, prefix: str | None = None, params: Any = None) -> None:
        super().__init__(prefix, params)
        self._modified = False
        self.reset()

    def _cells(self) -> list[RecurrentCell]:
        return [x for x in self._children.values() if isinstance(x, RecurrentCell)]

    def reset(self) -> None:
        """Get ready for another sequence."""
        self._init_counter = self._counter = -1
        for cell in self._cells():
            cell.reset()

    def state_info(self, batch_size: int = 0) -> Info:
        raise UnsupportedError(f"{type(self).__name__} must define state_info(self, batch_size)")

    def begin_state(self, batch_size: int = 0, func: Any = None, **kwargs: Any) -> list[Any]:
        """`func` makes each state from its name and shape. By default they are zeros."""
        infos, start = self.state_info(batch_size), self._init_counter + 1
        self._init_counter += len(infos)
        return make_states(infos, f"{self.prefix}begin_state_", func, kwargs, start)

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
        valid_length: Any = None,
    ) -> tuple[Any, list[Any]]:
        """The outputs, and the states after the last step, or after each sample's `valid_length`."""
        self.reset()
        run = Unrolling.over(inputs, length, layout, valid_length)
        result = self._unroll(run, inputs, run.first_states(self, inputs, begin_state), merge_outputs)
        if tracing.is_tracing():  # a plan can leave no mask or last output behind
            self.reset()
        return result

    def _unroll(
        self, run: Unrolling, inputs: Any, states: list[Any], merge: bool | None
    ) -> tuple[Any, list[Any]]:
        outputs, history = [], []
        for x in run.steps(inputs):
            output, states = self(x, states)
            outputs.append(output)
            history.append(states)
        if run.valid_length is not None:
            states = [run.by_length(run.F.SequenceLast, run.F.stack(*x)) for x in zip(*history, strict=True)]
        return run.masked(outputs, merge), states

    def _get_activation(self, F: Any, inputs: Any, activation: Any, **kwargs: Any) -> Any:
        if isinstance(activation, str):
            return F.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs) if isinstance(activation, Block) else activation(inputs, **kwargs)

    def forward(self, *args: Any) -> Any:
        self._counter += 1
        return super().forward(*args)


class HybridRecurrentCell(RecurrentCell, HybridBlock):
    """A cell that defines `hybrid_forward(F, x, states, ...)`."""
