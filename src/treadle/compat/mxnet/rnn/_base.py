"""What every cell has. A sequence is a list of symbols, or one symbol with an axis of time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.compat._engine import ArgumentError, UnsupportedError
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet import symbol as sym
from treadle.compat.mxnet.name import NameManager
from treadle.compat.mxnet.symbol import Symbol

Weights = dict[str, Any]


def steps_of(sequence: Any, length: int, layout: str) -> list[Symbol]:
    if isinstance(sequence, Symbol):
        return list(sym.split(sequence, axis=layout.find("T"), num_outputs=length, squeeze_axis=1))
    if len(sequence) != length:
        raise ArgumentError(f"unroll: the length is {length}, but there are {len(sequence)} inputs")
    return list(sequence)


def stacked(steps: Sequence[Symbol]) -> Symbol | None:
    """The one symbol, with time first, of which the steps or their shortcuts are the rows."""
    parts = [x._heads[0].node.shortcut or x._heads[0] for x in steps]
    node = parts[0].node
    is_split = (
        node.operator == "SliceChannel"
        and node.arguments["squeeze_axis"]
        and node.arguments["axis"] in (0, 1)
    )
    if not is_split or parts != node.outputs():
        return None
    with NameManager():
        whole: Symbol = sym.swapaxes(Symbol(node.operands), 0, node.arguments["axis"])
    return whole


def shortcut(slow: Symbol, quick: Symbol) -> None:
    slow._heads[0].node.shortcut = quick._heads[0]


def merged(sequence: Any, layout: str) -> Symbol:
    if isinstance(sequence, Symbol):
        return sequence
    axis = layout.find("T")
    result: Symbol = sym.concat(*[sym.expand_dims(x, axis=axis) for x in sequence], dim=axis)
    if axis in (0, 1) and (whole := stacked(sequence)) is not None:
        with NameManager():
            shortcut(result, sym.swapaxes(whole, 0, axis))
    return result


def formed(sequence: Any, length: int, layout: str, merge: bool | None) -> Any:
    """As one symbol, as a list, or for None as it is."""
    return (
        sequence
        if merge is None
        else merged(sequence, layout)
        if merge
        else steps_of(sequence, length, layout)
    )


class RNNParams(Partial):
    """Variables by name, which cells can share."""

    def __init__(self, prefix: str = "") -> None:
        self._prefix, self._params = prefix, dict[str, Symbol]()

    def get(self, name: str, **kwargs: Any) -> Symbol:
        return self._params.setdefault(self._prefix + name, sym.var(self._prefix + name, **kwargs))


class BaseRNNCell(Partial):
    """Subclass it and define `state_info`, and `__call__(inputs, states)` for an output and new states."""

    _gate_names: Sequence[str] = ()

    def __init__(self, prefix: str = "", params: RNNParams | None = None) -> None:
        self._prefix, self._params = prefix, params or RNNParams(prefix)
        self._init_counter = self._counter = -1

    def reset(self) -> None:
        """Number the steps from the start again, for another graph."""
        self._init_counter = self._counter = -1

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> tuple[Symbol, list[Symbol]]:
        raise UnsupportedError(f"{type(self).__name__} cannot take a single step; call unroll")

    @property
    def params(self) -> RNNParams:
        return self._params

    @property
    def state_info(self) -> list[Any]:
        """The keywords with which `begin_state` makes each state."""
        return []

    @property
    def state_shape(self) -> list[Any]:
        return [info["shape"] for info in self.state_info]

    def begin_state(self, func: Any = None, **kwargs: Any) -> list[Symbol]:
        """Zeros, whose batch size is inferred; or what `func` makes, such as `sym.Variable`."""
        states = []
        for info in self.state_info:
            self._init_counter += 1
            name = f"{self._prefix}begin_state_{self._init_counter}"
            states.append((func or sym.zeros)(name=name, **(kwargs | (info or {}))))
        return states

    def _packing(self) -> dict[str, list[str]]:
        """The name of each array, with those of its gates' parts."""
        return {
            f"{self._prefix}{side}_{kind}": [
                f"{self._prefix}{side}{gate}_{kind}" for gate in self._gate_names
            ]
            for side in ("i2h", "h2h")
            for kind in ("weight", "bias")
            if self._gate_names
        }

    def unpack_weights(self, args: Mapping[str, Any]) -> Weights:
        weights = dict(args)
        for whole, parts in self._packing().items():
            array = weights.pop(whole)
            rows = len(array) // len(parts)
            weights |= {name: array[n * rows : (n + 1) * rows].copy() for n, name in enumerate(parts)}
        return weights

    def pack_weights(self, args: Mapping[str, Any]) -> Weights:
        weights = dict(args)
        for whole, parts in self._packing().items():
            weights[whole] = nd.concatenate([weights.pop(name) for name in parts])
        return weights

    def unroll(
        self,
        length: int,
        inputs: Any,
        begin_state: Any = None,
        layout: str = "NTC",
        merge_outputs: bool | None = None,
    ) -> tuple[Any, Any]:
        """The outputs of `length` steps, and the last states."""
        self.reset()
        first = self.begin_state() if begin_state is None else begin_state
        outputs, states = self._unrolled(length, inputs, first, layout, merge_outputs)
        return formed(outputs, length, layout, merge_outputs), states

    def _unrolled(
        self, length: int, inputs: Any, states: Any, layout: str, merge: bool | None
    ) -> tuple[Any, Any]:
        outputs = []
        for step in steps_of(inputs, length, layout):
            output, states = self(step, states)
            outputs.append(output)
        return outputs, states

    def _get_activation(self, inputs: Symbol, activation: Any, **kwargs: Any) -> Any:
        if isinstance(activation, str):
            return sym.Activation(inputs, act_type=activation, **kwargs)
        return activation(inputs, **kwargs)
