"""Recurrent layers over whole sequences."""

from collections.abc import Callable
from typing import Any

from treadle.compat._engine import ArgumentError, ShapeError
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.base import as_list
from treadle.compat.mxnet.gluon._hybrid import HybridBlock
from treadle.compat.mxnet.gluon.parameter import Parameter

__all__ = ["GRU", "LSTM", "RNN"]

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
        *,
        input_size: int = 0,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        dtype: Any = "float32",
        **kwargs: Any,
    ) -> None:
        if layout not in ("TNC", "NTC"):
            raise ArgumentError(f"{type(self).__name__}: {layout=} is neither 'TNC' nor 'NTC'")
        super().__init__(**kwargs)
        self._layout, self._hidden_size = layout, hidden_size
        self._kwargs = {"state_size": hidden_size, "num_layers": num_layers, "bidirectional": bidirectional}
        self._kwargs |= {"p": dropout, "mode": self._mode, "state_outputs": True}  # type: ignore[dict-item]
        sides, rows = "lr" if bidirectional else "l", _GATES[self._mode] * hidden_size
        self._cells = [f"{side}{layer}" for layer in range(num_layers) for side in sides]
        for number, cell in enumerate(self._cells):
            columns = input_size if number < len(sides) else len(sides) * hidden_size
            for part, shape, init in (
                ("i2h_weight", (rows, columns), i2h_weight_initializer),
                ("h2h_weight", (rows, hidden_size), h2h_weight_initializer),
                ("i2h_bias", (rows,), i2h_bias_initializer),
                ("h2h_bias", (rows,), h2h_bias_initializer),
            ):
                setattr(self, f"{cell}_{part}", self._deferred(f"{cell}_{part}", shape, init, dtype=dtype))

    def _summary(self) -> str:
        inputs = self._reg_params["l0_i2h_weight"].shape[1]
        return f"{inputs or None} -> {self._hidden_size}, {self._layout}"

    def _collect_params_with_prefix(self, prefix: str = "") -> dict[str, Parameter]:
        """Saved files have the paths of the stack of cells that these layers once held."""
        paths = {}
        for name, parameter in self._reg_params.items():
            cell, part = name.split("_", 1)
            side = f"{cell[0]}_cell" if self._kwargs["bidirectional"] else ""
            paths[".".join(filter(None, [prefix, "_unfused", cell[1:], side, part]))] = parameter
        return paths

    def state_info(self, batch_size: int = 0) -> list[dict[str, Any]]:
        shape = (len(self._cells), batch_size, self._hidden_size)
        return [{"shape": shape, "__layout__": "LNC"} for _ in range(2 if self._mode == "lstm" else 1)]

    def begin_state(
        self, batch_size: int = 0, func: Callable[..., Any] | None = None, **kwargs: Any
    ) -> list[Any]:
        return [(func or nd.zeros)(shape=info["shape"], **kwargs) for info in self.state_info(batch_size)]

    def infer_shape(self, x: Any, *states: Any) -> None:
        if x.ndim != 3:
            raise ShapeError(f"{self.name}: the input must be laid out as {self._layout}, not {x.shape}")
        for name, parameter in self._reg_params.items():
            if name.endswith("i2h_weight") and name[1:].startswith("0_"):
                parameter.shape = (parameter.shape[0], x.shape[2])

    def hybrid_forward(self, F: Any, x: Any, states: Any = None, **weights: Any) -> Any:
        def turned(y: Any) -> Any:
            return y if self._layout == "TNC" else F.swapaxes(y, dim1=0, dim2=1)

        x = turned(x)
        if states is None:
            batch = x.shape[1] if F is nd else 0  # a graph leaves the batch size to be inferred
            initial = self.begin_state(batch, F.zeros, dtype=self._reg_params["l0_i2h_weight"].dtype)
        else:
            initial = as_list(states)
        flat = [
            F.reshape(weights[f"{cell}_{source}_{kind}"], shape=(-1,))
            for kind in ("weight", "bias")
            for cell in self._cells
            for source in ("i2h", "h2h")
        ]
        y, *final = F.RNN(x, F.concat(*flat, dim=0), *initial, **self._kwargs)
        return turned(y) if states is None else (turned(y), final)


class RNN(_Recurrent):
    def __init__(
        self, hidden_size: int, num_layers: int = 1, activation: str = "relu", *args: Any, **kwargs: Any
    ) -> None:
        if activation not in ("relu", "tanh"):
            raise ArgumentError(f"RNN: {activation=} is neither 'relu' nor 'tanh'")
        self._mode = f"rnn_{activation}"
        super().__init__(hidden_size, num_layers, *args, **kwargs)


class LSTM(_Recurrent):
    _mode = "lstm"


class GRU(_Recurrent):
    _mode = "gru"


explain_module(__name__)
