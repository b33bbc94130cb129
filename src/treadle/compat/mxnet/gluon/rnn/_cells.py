"""The three kinds of gates. They are apart from the products that feed them, which may be convolutions."""

from typing import Any, ClassVar

from treadle.compat.mxnet.gluon.rnn._base import HybridRecurrentCell, Info


class Gated(HybridRecurrentCell):
    _kind: ClassVar[str]
    _gates: ClassVar[int]
    _activation: Any = "tanh"

    def _weights(
        self, hidden_size: int, i2h: tuple[int, ...], h2h: tuple[int, ...], *initializers: Any
    ) -> None:
        """The two shapes are those of a row."""
        self._hidden_size, self._rows = hidden_size, self._gates * hidden_size
        rows = {"i2h_weight": i2h, "h2h_weight": h2h, "i2h_bias": (), "h2h_bias": ()}
        for (name, row), init in zip(rows.items(), initializers, strict=True):
            setattr(self, name, self._deferred(name, (self._rows, *row), init))

    def _alias(self) -> str:
        return self._kind

    def _summary(self) -> str:
        return f"{self._reg_params['i2h_weight'].shape[1] or None} -> {self._rows}"

    def state_info(self, batch_size: int = 0) -> Info:
        count = 1 + (self._gates == 4)
        return [{"shape": (batch_size, self._hidden_size), "__layout__": "NC"} for _ in range(count)]

    def _product(self, F: Any, source: str, *operands: Any, name: str) -> Any:
        return F.FullyConnected(*operands, num_hidden=self._rows, name=name)

    def _parts(self, F: Any, gates: Any, name: str) -> Any:
        return F.SliceChannel(gates, num_outputs=self._gates, name=name)

    def _advance(self, F: Any, i2h: Any, h2h: Any, states: Any, step: str) -> list[Any]:
        """The next states, of which the first is the output."""
        raise NotImplementedError

    def hybrid_forward(
        self, F: Any, inputs: Any, states: Any, i2h_weight: Any, h2h_weight: Any, i2h_bias: Any, h2h_bias: Any
    ) -> Any:
        step = f"t{self._counter}_"
        i2h = self._product(F, "i2h", inputs, i2h_weight, i2h_bias, name=f"{step}i2h")
        h2h = self._product(F, "h2h", states[0], h2h_weight, h2h_bias, name=f"{step}h2h")
        states = self._advance(F, i2h, h2h, states, step)
        return states[0], states


class ElmanGates(Gated):
    _kind, _gates = "rnn", 1

    def _summary(self) -> str:
        return f"{super()._summary()}, {self._activation}"

    def _advance(self, F: Any, i2h: Any, h2h: Any, states: Any, step: str) -> list[Any]:
        total = F.elemwise_add(i2h, h2h, name=f"{step}plus0")
        return [self._get_activation(F, total, self._activation, name=f"{step}out")]


class LSTMGates(Gated):
    _kind, _gates = "lstm", 4
    _recurrent_activation: Any = "sigmoid"

    def _advance(self, F: Any, i2h: Any, h2h: Any, states: Any, step: str) -> list[Any]:
        parts = self._parts(F, F.elemwise_add(i2h, h2h, name=f"{step}plus0"), f"{step}slice")
        admit, forget, news, emit = (
            self._get_activation(
                F, x, self._activation if gate == "c" else self._recurrent_activation, name=step + gate
            )
            for x, gate in zip(parts, "ifco", strict=True)
        )
        kept, added = (
            F.elemwise_mul(*pair, name=f"{step}mul{n}")
            for n, pair in enumerate([(forget, states[1]), (admit, news)])
        )
        memory = F.elemwise_add(kept, added, name=f"{step}state")
        shown = self._get_activation(F, memory, self._activation, name=f"{step}activation0")
        return [F.elemwise_mul(emit, shown, name=f"{step}out"), memory]


class GRUGates(Gated):
    _kind, _gates = "gru", 3

    def _advance(self, F: Any, i2h: Any, h2h: Any, states: Any, step: str) -> list[Any]:
        new, old = self._parts(F, i2h, f"{step}i2h_slice"), self._parts(F, h2h, f"{step}h2h_slice")
        reset, update = (
            F.Activation(
                F.elemwise_add(new[n], old[n], name=f"{step}plus{n}"), "sigmoid", name=f"{step}{gate}_act"
            )
            for n, gate in enumerate("rz")
        )
        total = F.elemwise_add(new[2], F.elemwise_mul(reset, old[2], name=f"{step}mul0"), name=f"{step}plus2")
        news = self._get_activation(F, total, self._activation, name=f"{step}h_act")
        share = F.elemwise_sub(F.ones_like(update, name=f"{step}ones_like0"), update, name=f"{step}minus0")
        added = F.elemwise_mul(share, news, name=f"{step}mul1")
        return [
            F.elemwise_add(added, F.elemwise_mul(update, states[0], name=f"{step}mul20"), name=f"{step}out")
        ]


class _Dense(Gated):
    def __init__(
        self,
        hidden_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._input_size = input_size
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        self._weights(hidden_size, (input_size,), (hidden_size,), *inits)


class RNNCell(_Dense, ElmanGates):
    def __init__(self, hidden_size: int, activation: Any = "tanh", *args: Any, **kwargs: Any) -> None:
        super().__init__(hidden_size, *args, **kwargs)
        self._activation = activation


class LSTMCell(_Dense, LSTMGates):
    def __init__(
        self, *args: Any, activation: Any = "tanh", recurrent_activation: Any = "sigmoid", **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._activation, self._recurrent_activation = activation, recurrent_activation


class GRUCell(_Dense, GRUGates):
    """The reset gate scales the state's product, bias included, as in cuDNN."""
