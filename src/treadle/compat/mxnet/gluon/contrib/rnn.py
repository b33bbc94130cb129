"""Cells with a projection, with convolutions, or with variational dropout."""

from collections.abc import Sequence
from typing import Any, ClassVar

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon._errors import insist
from treadle.compat.mxnet.gluon.nn._windows import Sizes, each_axis
from treadle.compat.mxnet.gluon.rnn._base import Info
from treadle.compat.mxnet.gluon.rnn._cells import ElmanGates, Gated, GRUGates, LSTMGates
from treadle.compat.mxnet.gluon.rnn._modifiers import VariationalDropoutCell

__all__ = ["LSTMPCell", "VariationalDropoutCell"]


class LSTMPCell(LSTMGates):
    """An LSTM whose output is projected to `projection_size`."""

    _kind = "lstmp"

    def __init__(
        self,
        hidden_size: int,
        projection_size: int,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        h2r_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        input_size: int = 0,
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        self._weights(hidden_size, (input_size,), (projection_size,), *inits)
        self.h2r_weight = self._deferred("h2r_weight", (projection_size, hidden_size), h2r_weight_initializer)
        self._projection_size = projection_size

    def _summary(self) -> str:
        return f"{super()._summary()} -> {self._projection_size}"

    def state_info(self, batch_size: int = 0) -> Info:
        output, memory = super().state_info(batch_size)
        return [output | {"shape": (batch_size, self._projection_size)}, memory]

    def _advance(self, F: Any, i2h: Any, h2h: Any, states: Any, step: str) -> list[Any]:
        return super()._advance(F, i2h, h2h, states, f"{step}hidden_")

    def hybrid_forward(self, F: Any, *args: Any, **weights: Any) -> Any:
        projection, name = weights.pop("h2r_weight"), f"t{self._counter}_out"
        hidden, (_, memory) = super().hybrid_forward(F, *args, **weights)
        output = F.FullyConnected(
            hidden, projection, num_hidden=self._projection_size, no_bias=True, name=name
        )
        return output, [output, memory]


class _Convolutional(Gated):
    """`input_shape` is that of one sample. The state's convolution is padded to keep its size."""

    _layout: ClassVar[str]

    def __init__(
        self,
        input_shape: Sequence[int],
        hidden_channels: int,
        i2h_kernel: Sizes,
        h2h_kernel: Sizes,
        i2h_pad: Sizes = 0,
        i2h_dilate: Sizes = 1,
        h2h_dilate: Sizes = 1,
        i2h_weight_initializer: Any = None,
        h2h_weight_initializer: Any = None,
        i2h_bias_initializer: Any = "zeros",
        h2h_bias_initializer: Any = "zeros",
        conv_layout: str | None = None,
        activation: Any = "tanh",
        prefix: str | None = None,
        params: Any = None,
    ) -> None:
        super().__init__(prefix, params)
        self._conv_layout, self._activation = conv_layout or self._layout, activation
        kernel, pad, dilate, own_kernel, own_dilate = (
            each_axis(f"{type(self).__name__}: a kernel, pad or dilation", x, len(self._layout) - 2)
            for x in (i2h_kernel, i2h_pad, i2h_dilate, h2h_kernel, h2h_dilate)
        )
        insist(all(x % 2 for x in own_kernel), f"h2h_kernel must be odd, not {h2h_kernel}")
        own_pad = tuple(d * (k - 1) // 2 for d, k in zip(own_dilate, own_kernel, strict=True))
        self._windows = {
            "i2h": {"kernel": kernel, "pad": pad, "dilate": dilate},
            "h2h": {"kernel": own_kernel, "pad": own_pad, "dilate": own_dilate},
        }
        last = self._conv_layout.endswith("C")

        def arranged(channels: int, space: Sequence[int]) -> tuple[int, ...]:
            return (*space, channels) if last else (channels, *space)

        channels, space = (input_shape[-1], input_shape[:-1]) if last else (input_shape[0], input_shape[1:])
        sides = zip(space, kernel, pad, dilate, strict=True)
        self._state_shape = arranged(hidden_channels, [x and x + 2 * p - d * (k - 1) for x, k, p, d in sides])
        inits = i2h_weight_initializer, h2h_weight_initializer, i2h_bias_initializer, h2h_bias_initializer
        self._weights(
            hidden_channels, arranged(channels, kernel), arranged(hidden_channels, own_kernel), *inits
        )

    def _alias(self) -> str:
        return f"conv_{self._kind}"

    def state_info(self, batch_size: int = 0) -> Info:
        shape = (batch_size, *self._state_shape)
        return [{"shape": shape, "__layout__": self._conv_layout} for _ in super().state_info()]

    def _product(self, F: Any, source: str, *operands: Any, name: str) -> Any:
        window = self._windows[source]
        return F.Convolution(*operands, num_filter=self._rows, layout=self._conv_layout, name=name, **window)

    def _parts(self, F: Any, gates: Any, name: str) -> Any:
        return F.SliceChannel(gates, num_outputs=self._gates, axis=self._conv_layout.index("C"), name=name)


for _layout in ("NCW", "NCHW", "NCDHW"):
    for _gates in (ElmanGates, LSTMGates, GRUGates):
        __all__ += [_name := f"Conv{len(_layout) - 2}D{_gates._kind.upper()}Cell"]
        globals()[_name] = type(_name, (_Convolutional, _gates), {"_layout": _layout})

__path__: list[str] = []  # so that the files of the original package can be imported
explain_module(__name__, "conv_rnn_cell", "rnn_cell")
