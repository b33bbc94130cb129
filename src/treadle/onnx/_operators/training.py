"""The optimizers of `ai.onnx.preview.training`. Each takes the weights, their gradients, and so on."""

from collections.abc import Callable, Sequence

import treadle as tr
from treadle import Tensor
from treadle._errors import FormatError
from treadle._tensor.conversion import cast
from treadle._tensor.neural import updates
from treadle.onnx._operators.common import check_choice, scalar
from treadle.onnx._operators.registry import operator


def _for_each(
    update: Callable[..., Sequence[Tensor]], tensors: Sequence[Tensor], groups: int
) -> tuple[Tensor, ...]:
    count, rest = divmod(len(tensors), groups)
    if rest or not count:
        raise FormatError(f"it takes R, T and {groups} inputs for each weight, not {len(tensors)} in all")
    rows = [[cast(y, tensors[n].dtype) for y in update(*tensors[n::count])] for n in range(count)]
    return tuple(y for column in zip(*rows, strict=True) for y in column)


@operator("ai.onnx.preview.training.Adagrad")
def adagrad(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> tuple[Tensor, ...]:
    rate = scalar(rate, "R") / (1 + cast(scalar(step, "T"), rate.dtype) * decay_factor)

    def update(x: Tensor, gradient: Tensor, square: Tensor) -> Sequence[Tensor]:
        gradient = updates.decayed(gradient, x, norm_coefficient)
        square = square + gradient * gradient
        return x - updates.over_root(rate * gradient, square, epsilon), square

    return _for_each(update, tensors, 3)


@operator("ai.onnx.preview.training.Momentum")
def momentum(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> tuple[Tensor, ...]:
    check_choice("mode", mode, ("standard", "nesterov"))

    def update(x: Tensor, gradient: Tensor, velocity: Tensor) -> Sequence[Tensor]:
        gradient = updates.decayed(gradient, x, norm_coefficient)
        velocity = alpha * velocity + tr.where(scalar(step, "T") > 0, beta * gradient, gradient)
        return x - scalar(rate, "R") * (
            gradient + alpha * velocity if mode == "nesterov" else velocity
        ), velocity

    return _for_each(update, tensors, 3)


@operator("ai.onnx.preview.training.Adam")
def adam(
    rate: Tensor,
    step: Tensor,
    *tensors: Tensor,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> tuple[Tensor, ...]:
    count = cast(scalar(step, "T"), tr.float64)
    rate = scalar(rate, "R") * cast(
        tr.where(count > 0, updates.bias_correction(count, alpha, beta), 1), rate.dtype
    )

    def update(x: Tensor, gradient: Tensor, mean: Tensor, square: Tensor) -> Sequence[Tensor]:
        mean, square = updates.moments(
            mean, square, updates.decayed(gradient, x, norm_coefficient), alpha, beta
        )
        return (
            (1 - norm_coefficient_post) * (x - updates.over_root(rate * mean, square, epsilon)),
            mean,
            square,
        )

    return _for_each(update, tensors, 4)
