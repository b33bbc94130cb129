"""The cells that have weights. Their nodes have MXNet's names."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from typing import Any

from treadle.compat.mxnet import initializer
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet import symbol as sym
from treadle.compat.mxnet.name import NameManager
from treadle.compat.mxnet.rnn._base import (
    BaseRNNCell,
    RNNParams,
    Weights,
    merged,
    shortcut,
    stacked,
    steps_of,
)
from treadle.compat.mxnet.rnn._wrappers import BidirectionalCell, DropoutCell, SequentialRNNCell
from treadle.compat.mxnet.symbol import Symbol

Step = tuple[Symbol, list[Symbol]]

_GATES = {"rnn_relu": [""], "rnn_tanh": [""], "lstm": ["_i", "_f", "_c", "_o"], "gru": ["_r", "_z", "_o"]}


class _Gated(BaseRNNCell):
    def __init__(
        self, mode: str, num_hidden: int, prefix: str, params: RNNParams | None, bias: Any = None
    ) -> None:
        super().__init__(prefix, params)
        self._mode, self._num_hidden, self._gate_names = mode, num_hidden, _GATES.get(mode, [""])
        self._iW, self._hW = self.params.get("i2h_weight"), self.params.get("h2h_weight")
        self._iB, self._hB = self.params.get("i2h_bias", init=bias), self.params.get("h2h_bias")

    @property
    def state_info(self) -> list[Any]:
        return [{"shape": (0, self._num_hidden), "__layout__": "NC"}] * (1 + (self._mode == "lstm"))

    def _products(self, inputs: Symbol, state: Symbol, infix: str = "") -> tuple[str, Symbol, Symbol]:
        """The start of the next step's names, and what its input and its state give to the gates."""
        self._counter += 1
        name, size = f"{self._prefix}t{self._counter}_", self._num_hidden * len(self._gate_names)
        given = sym.FullyConnected(inputs, self._iW, self._iB, num_hidden=size, name=f"{name}{infix}i2h")
        return (
            name,
            given,
            sym.FullyConnected(state, self._hW, self._hB, num_hidden=size, name=f"{name}{infix}h2h"),
        )

    def _unrolled(
        self, length: int, inputs: Any, states: Any, layout: str, merge: bool | None
    ) -> tuple[Any, Any]:
        """The graph has every step, as in MXNet. But its results have shortcuts through one loop."""
        steps = steps_of(inputs, length, layout)
        outputs, last = super()._unrolled(length, steps, states, layout, merge)
        if self._mode in _GATES and type(self).__call__.__module__ == __name__:
            with NameManager():
                whole = stacked(steps)
                data = (sym.stack(*steps) if whole is None else whole).reshape((0, 0, -1))
                weights = sym.concat(
                    *[x.reshape(-1) for x in (self._iW, self._hW, self._iB, self._hB)], dim=0
                )
                options = {"state_size": self._num_hidden, "num_layers": 1, "mode": self._mode}
                loop = sym.RNN(
                    data, weights, *[x.expand_dims(0) for x in states], state_outputs=True, **options
                )
                quick = [*steps_of(loop[0], length, "TNC"), *[x.squeeze(0) for x in loop[2:]]]
            for pair in zip([*outputs, *last[1:]], quick, strict=True):
                shortcut(*pair)
        return outputs, last


class RNNCell(_Gated):
    def __init__(
        self, num_hidden: int, activation: Any = "tanh", prefix: str = "rnn_", params: RNNParams | None = None
    ) -> None:
        super().__init__(f"rnn_{activation}", num_hidden, prefix, params)
        self._activation = activation

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        name, given, kept = self._products(inputs, states[0])
        output = self._get_activation(given + kept, self._activation, name=f"{name}out")
        return output, [output]


class LSTMCell(_Gated):
    def __init__(
        self,
        num_hidden: int,
        prefix: str = "lstm_",
        params: RNNParams | None = None,
        forget_bias: float = 1.0,
    ) -> None:
        super().__init__("lstm", num_hidden, prefix, params, initializer.LSTMBias(forget_bias))

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        name, given, kept = self._products(inputs, states[0])
        admit, forget, candidate, emit = (
            sym.Activation(x, act_type="tanh" if gate == "c" else "sigmoid", name=name + gate)
            for gate, x in zip(
                "ifco", sym.SliceChannel(given + kept, num_outputs=4, name=f"{name}slice"), strict=True
            )
        )
        cell = sym.elemwise_add(forget * states[1], admit * candidate, name=f"{name}state")
        output = sym.elemwise_mul(emit, sym.Activation(cell, act_type="tanh"), name=f"{name}out")
        return output, [output, cell]


class GRUCell(_Gated):
    def __init__(self, num_hidden: int, prefix: str = "gru_", params: RNNParams | None = None) -> None:
        super().__init__("gru", num_hidden, prefix, params)

    def __call__(self, inputs: Symbol, states: list[Symbol]) -> Step:
        name, *products = self._products(inputs, states[0], "_")
        given, kept = (sym.SliceChannel(x, num_outputs=3, name=f"{x.name}_slice") for x in products)
        reset, update = (
            sym.Activation(given[n] + kept[n], act_type="sigmoid", name=f"{name}_{gate}_act")
            for n, gate in enumerate("rz")
        )
        candidate = sym.Activation(given[2] + reset * kept[2], act_type="tanh", name=f"{name}_h_act")
        output = sym.elemwise_add((1.0 - update) * candidate, update * states[0], name=f"{name}out")
        return output, [output]


class FusedRNNCell(BaseRNNCell):
    """Layers as one RNN operator, with all their weights in one vector."""

    def __init__(
        self,
        num_hidden: int,
        num_layers: int = 1,
        mode: str = "lstm",
        bidirectional: bool = False,
        dropout: float = 0.0,
        get_next_state: bool = False,
        forget_bias: float = 1.0,
        prefix: str | None = None,
        params: RNNParams | None = None,
    ) -> None:
        super().__init__(f"{mode}_" if prefix is None else prefix, params)
        self._num_hidden, self._num_layers, self._mode, self._gate_names = (
            num_hidden,
            num_layers,
            mode,
            _GATES[mode],
        )
        self._directions, self._dropout, self._get_next_state = (
            "lr"[: 1 + bidirectional],
            dropout,
            get_next_state,
        )
        first = initializer.FusedRNN(None, num_hidden, num_layers, mode, bidirectional, forget_bias)
        self._parameter = self.params.get("parameters", init=first)

    @property
    def state_info(self) -> list[Any]:
        shape = len(self._directions) * self._num_layers, 0, self._num_hidden
        return [{"shape": shape, "__layout__": "LNC"}] * (1 + (self._mode == "lstm"))

    def _parts(self, features: int) -> dict[str, tuple[int, ...]]:
        """Each gate's arrays, in the order of the vector."""
        size, parts = self._num_hidden, {}
        places = (
            ("weight", "bias"),
            range(self._num_layers),
            self._directions,
            ("i2h", "h2h"),
            self._gate_names,
        )
        for kind, layer, direction, side, gate in itertools.product(*places):
            columns = size if side == "h2h" else size * len(self._directions) if layer else features
            parts[f"{self._prefix}{direction}{layer}_{side}{gate}_{kind}"] = (size, columns)[
                : 1 + (kind == "weight")
            ]
        return parts

    def unpack_weights(self, args: Mapping[str, Any]) -> Weights:
        weights, start = dict(args), 0
        vector = weights.pop(str(self._parameter.name))
        least, more = (sum(map(math.prod, self._parts(features).values())) for features in (0, 1))
        for name, shape in self._parts((vector.size - least) // (more - least)).items():
            weights[name] = vector[start : (start := start + math.prod(shape))].reshape(shape).copy()
        return weights

    def pack_weights(self, args: Mapping[str, Any]) -> Weights:
        weights = dict(args)
        weights[str(self._parameter.name)] = nd.concatenate(
            [weights.pop(x).reshape(-1) for x in self._parts(0)]
        )
        return weights

    def _unrolled(
        self, length: int, inputs: Any, states: Any, layout: str, merge: bool | None
    ) -> tuple[Any, Any]:
        def turned(x: Symbol) -> Any:
            return x if layout[0] == "T" else sym.swapaxes(x, dim1=0, dim2=1)

        outputs, *last = sym.RNN(
            *(turned(merged(inputs, layout)), self._parameter, *states),
            state_size=self._num_hidden,
            num_layers=self._num_layers,
            bidirectional=len(self._directions) == 2,
            p=self._dropout,
            state_outputs=self._get_next_state,
            mode=self._mode,
            name=f"{self._prefix}rnn",
        )
        return turned(outputs), last

    def unfuse(self) -> SequentialRNNCell:
        """The same layers as cells that can take single steps."""
        stack, size = SequentialRNNCell(), self._num_hidden
        kinds: dict[str, Any] = {"lstm": LSTMCell, "gru": GRUCell}
        options = {} if self._mode in kinds else {"activation": self._mode.removeprefix("rnn_")}
        for layer in range(self._num_layers):
            if layer and self._dropout:
                stack.add(DropoutCell(self._dropout, f"{self._prefix}_dropout{layer - 1}_"))
            cells = [
                kinds.get(self._mode, RNNCell)(size, prefix=f"{self._prefix}{x}{layer}_", **options)
                for x in self._directions
            ]
            stack.add(
                BidirectionalCell(cells[0], cells[1], None, f"{self._prefix}bi_l{layer}_")
                if cells[1:]
                else cells[0]
            )
        return stack
