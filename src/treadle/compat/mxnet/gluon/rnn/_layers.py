"""Recurrent layers over whole sequences."""

from functools import partial
from typing import Any

from treadle.compat._engine import ShapeError
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.base import as_list
from treadle.compat.mxnet.gluon._errors import insist
from treadle.compat.mxnet.gluon._hybrid import HybridBlock
from treadle.compat.mxnet.gluon.parameter import Parameter
from treadle.compat.mxnet.gluon.rnn._base import Info, make_states
from treadle.compat.mxnet.gluon.rnn._cells import GRUCell, LSTMCell, RNNCell
from treadle.compat.mxnet.gluon.rnn._modifiers import DropoutCell
from treadle.compat.mxnet.gluon.rnn._stacks import BidirectionalCell, HybridSequentialRNNCell

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}


class _Recurrent(HybridBlock):
    """`layer(x)` gives the outputs, and `layer(x, states)` gives them with the new states."""

    _mode: str

    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        *,
        projection_size: int | None = None,
        h2r_weight_initializer: Any = None,
        state_clip_min: float | None = None,
        state_clip_max: float | None = None,
        state_clip_nan: bool = False,
        dtype: Any = "float32",
        use_sequence_length: bool = False,
        **kwargs: Any,
    ) -> None:
        insist(layout in ("TNC", "NTC"), f"{type(self).__name__}: {layout=} is neither 'TNC' nor 'NTC'")
        super().__init__(**kwargs)
        self._layout, self._hidden_size, self._num_layers = layout, hidden_size, num_layers
        self._sides, self._width = "lr" if bidirectional else "l", projection_size or hidden_size
        self._kwargs: dict[str, Any] = {
            "state_size": hidden_size,
            "num_layers": num_layers,
            "bidirectional": bidirectional,
            "p": dropout,
            "mode": self._mode,
            "state_outputs": True,
            "projection_size": projection_size or None,
            "lstm_state_clip_min": state_clip_min,
            "lstm_state_clip_max": state_clip_max,
            "lstm_state_clip_nan": state_clip_nan,
            "use_sequence_length": use_sequence_length,
        }
        rows = _GATES[self._mode] * hidden_size
        for layer in range(num_layers):
            columns = len(self._sides) * self._width if layer else input_size
            parts = [
                ("i2h_weight", (rows, columns), i2h_weight_initializer),
                ("h2h_weight", (rows, self._width), h2h_weight_initializer),
                ("i2h_bias", (rows,), i2h_bias_initializer),
                ("h2h_bias", (rows,), h2h_bias_initializer),
                *[("h2r_weight", (self._width, hidden_size), h2r_weight_initializer)] * bool(projection_size),
            ]
            for side in self._sides:
                for part, shape, init in parts:
                    name = f"{side}{layer}_{part}"
                    setattr(self, name, self._deferred(name, shape, init, dtype=dtype))

    def _summary(self) -> str:
        parts = [f"{self._reg_params['l0_i2h_weight'].shape[1] or None} -> {self._hidden_size}", self._layout]
        parts += [f"num_layers={self._num_layers}"] * (self._num_layers != 1)
        parts += [f"dropout={self._kwargs['p']}"] * bool(self._kwargs["p"])
        return ", ".join(parts + ["bidirectional"] * (len(self._sides) - 1))

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """Saved files have the paths of the stack of cells that these layers once held."""
        paths = {}
        for name, parameter in self._reg_params.items():
            cell, part = name.split("_", 1)
            side = f"{cell[0]}_cell" if self._kwargs["bidirectional"] else ""
            paths[".".join(filter(None, [prefix, "_unfused", cell[1:], side, part]))] = parameter
        return paths

    def _unfuse(self) -> HybridSequentialRNNCell:
        """A stack of cells that shares these parameters, for taking one step at a time."""
        insist(not self._kwargs["projection_size"], f"{self.name} has a projection, so it cannot be unfused")
        kind: Any = {"lstm": LSTMCell, "gru": GRUCell}.get(
            self._mode, partial(RNNCell, activation=self._mode[4:])
        )
        with (stack := HybridSequentialRNNCell(self.prefix, self.params)).name_scope():
            for layer in range(self._num_layers):
                if layer and self._kwargs["p"]:
                    stack.add(DropoutCell(self._kwargs["p"]))
                cells = [kind(self._hidden_size, prefix=f"{side}{layer}_") for side in self._sides]
                stack.add(BidirectionalCell(*cells) if len(cells) == 2 else cells[0])
        return stack

    def state_info(self, batch_size: int = 0) -> Info:
        count, dtype = self._num_layers * len(self._sides), self._reg_params["l0_i2h_weight"].dtype
        sizes = [self._width, self._hidden_size][: 1 + (self._mode == "lstm")]
        return [{"shape": (count, batch_size, size), "__layout__": "LNC", "dtype": dtype} for size in sizes]

    def begin_state(self, batch_size: int = 0, func: Any = None, **kwargs: Any) -> list[Any]:
        return make_states(self.state_info(batch_size), f"{self.prefix}h0_", func, kwargs)

    def infer_shape(self, x: Any, *states: Any) -> None:
        if x.ndim != 3:
            raise ShapeError(f"{self.name}: the input must be laid out as {self._layout}, not {x.shape}")
        for side in self._sides:
            self._reg_params[f"{side}0_i2h_weight"].shape = (0, x.shape[2])

    def __call__(self, inputs: Any, states: Any = None, sequence_length: Any = None) -> Any:
        return super().__call__(inputs, states, *[sequence_length] * self._kwargs["use_sequence_length"])

    def hybrid_forward(self, F: Any, x: Any, states: Any = None, *lengths: Any, **weights: Any) -> Any:
        def turned(y: Any) -> Any:
            return y if self._layout == "TNC" else F.swapaxes(y, dim1=0, dim2=1)

        x = turned(x)
        batch = x.shape[1] if F is nd else 0  # a graph leaves the batch size to be inferred
        initial = self.begin_state(batch, F.zeros) if states is None else as_list(states)
        for state, info in zip(initial, self.state_info(batch), strict=False) if F is nd else ():
            if state.shape != info["shape"]:
                raise ShapeError(f"{self.name}: needs a state of shape {info['shape']}, not {state.shape}")
        order = sorted(self._reg_params, key=lambda name: name.endswith("bias"))
        flat = F.concat(*[F.reshape(weights[name], shape=(-1,)) for name in order], dim=0)
        y, *final = F.RNN(x, flat, *initial, *lengths, **self._kwargs)
        return turned(y) if states is None else (turned(y), final)


class RNN(_Recurrent):
    def __init__(
        self,
        hidden_size: int,
        num_layers: int = 1,
        activation: str = "relu",
        layout: str = "TNC",
        dropout: float = 0,
        bidirectional: bool = False,
        **kwargs: Any,
    ) -> None:
        insist(activation in ("relu", "tanh"), f"RNN: {activation=} is neither 'relu' nor 'tanh'")
        self._mode = f"rnn_{activation}"
        super().__init__(hidden_size, num_layers, layout, dropout, bidirectional, **kwargs)


class LSTM(_Recurrent):
    _mode = "lstm"


class GRU(_Recurrent):
    _mode = "gru"
