"""An LSTM with 8-bit weights, which quantizes its input once and its state at each step."""

from dataclasses import dataclass
from typing import Any

from treadle import Tensor
from treadle._tensor.neural.recurrent import LSTM, Activation, Cell, Weights, blocks
from treadle.onnx._operators.common import check_rank
from treadle.onnx._operators.microsoft.common import with_bias
from treadle.onnx._operators.microsoft.products import dynamic_product
from treadle.onnx._operators.recurrent import run_directions
from treadle.onnx._operators.registry import operator


@dataclass(frozen=True, kw_only=True)
class _QuantizedLSTM(LSTM):
    input_levels: tuple[Tensor, Tensor]
    """The scale and the zero point of `input_weight`."""
    hidden_levels: tuple[Tensor, Tensor]

    def project(self, x: Tensor) -> Tensor:
        y = dynamic_product(x, self.input_weight.mT, *self.input_levels, self.input_bias)
        return with_bias(y, self.hidden_bias)

    def recall(self, hidden: Tensor) -> Tensor:
        return dynamic_product(hidden, self.hidden_weight.mT, *self.hidden_levels)


@operator("com.microsoft.DynamicQuantizeLSTM", forwards=run_directions)
def quantized_lstm(
    x: Tensor,
    weight: Tensor,
    recurrence: Tensor,
    bias: Tensor | None,
    lengths: Tensor | None,
    initial_h: Tensor | None,
    initial_c: Tensor | None,
    peephole: Tensor | None,
    weight_scale: Tensor,
    weight_zero_point: Tensor,
    recurrence_scale: Tensor,
    recurrence_zero_point: Tensor,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> tuple[Tensor, ...]:
    check_rank(weight, "W", 3)
    check_rank(recurrence, "R", 3)

    def make_cell(index: int, weights: Weights, functions: list[Activation]) -> Cell:
        gate, candidate, output = functions
        return _QuantizedLSTM(
            *weights,
            "iofc",
            gate,
            candidate,
            output,
            None if peephole is None else blocks(peephole[index], "iof"),
            bool(input_forget),
            input_levels=(weight_scale[index], weight_zero_point[index]),
            hidden_levels=(recurrence_scale[index], recurrence_zero_point[index]),
        )

    inputs = x, weight.mT, recurrence.mT, bias, lengths
    return run_directions(make_cell, "LSTM", inputs, [initial_h, initial_c], {}, peephole, **attributes)
