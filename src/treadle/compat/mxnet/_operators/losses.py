"""Output layers. Each ignores the gradient that arrives, and sends back that of its built-in loss.

Only that gradient needs the label, so inference may leave it out.
"""

import math
from collections.abc import Callable
from typing import Any, Literal

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import is_taped, tables
from treadle.compat.mxnet._operators.indexing import pick, whole
from treadle.compat.mxnet._operators.table import FIRST, Arguments, ShapeRule, operator, require
from treadle.compat.mxnet.base import MXNetError

Normalization = Literal["null", "batch", "valid"]


def with_gradient(data: Tensor, result: Tensor, pullback: Callable[[Tensor], Tensor]) -> Tensor:
    if not is_taped(data):
        return result

    def attached(data: Tensor) -> Any:
        return result, lambda incoming: tr.broadcast_to(pullback(incoming), result.shape)

    taped: Tensor = tr.custom_gradient(attached)(data)
    return taped


def _given(label: Tensor | None) -> Tensor:
    if label is None:
        raise MXNetError("the gradient of an output layer needs its label")
    return label


def _classes(given: Arguments) -> dict[str, ShapeRule]:
    return {"label": lambda data: (data[0], *data[2:]) if given.get("multi_output") else data[:-1]}


def _targets(given: Arguments) -> dict[str, ShapeRule]:
    return {"label": lambda data: data[:1] if data[1:] == (1,) else data}


@operator("SoftmaxOutput", "Softmax", mixed=True, implied=_classes, alike=FIRST)
def softmax_output(
    data: Tensor,
    label: Tensor | None = None,
    *,
    grad_scale: float = 1,
    ignore_label: float = -1,
    multi_output: bool = False,
    use_ignore: bool = False,
    preserve_shape: bool = False,
    normalization: Normalization = "null",
    out_grad: bool = False,
    smooth_alpha: float = 0,
) -> Tensor:
    """A label of the data's own shape holds probabilities; any other holds classes."""
    rows = data.reshape(-1, data.shape[-1]) if preserve_shape else data.reshape(data.shape[0], -1)
    scores = data.reshape(*data.shape[:2], -1) if multi_output else rows
    probabilities = F.softmax(scores, 1)

    def gradient(labels: Tensor) -> Tensor:
        if labels.shape == data.shape:
            return probabilities - tr.astype(labels, data.dtype).reshape(scores.shape)
        count, classes, *places = scores.shape
        labels = whole(labels).reshape(count, 1, *places)
        chosen = labels == tr.arange(classes).reshape(classes, *[1] * len(places))
        alpha = 0 if multi_output else smooth_alpha
        error = tr.where(chosen, probabilities - (1 - alpha), probabilities - alpha / max(classes - 1, 1))
        counted = labels != int(ignore_label)
        error = tr.where(counted, error, 0) if use_ignore else error
        if normalization == "valid":
            return error / tr.maximum(tr.sum(counted), 1)
        return error / (math.prod(places) * (count if normalization == "batch" else 1))

    def pullback(incoming: Tensor) -> Tensor:
        return gradient(_given(label)).reshape(data.shape) * (
            incoming * grad_scale if out_grad else grad_scale
        )

    return with_gradient(data, probabilities.reshape(data.shape), pullback)


def _regression(name: str, predict: Callable[[Tensor], Tensor], slope: Callable[[Tensor], Tensor]) -> None:
    @operator(name, implied=_targets, alike=FIRST)
    def regression(data: Tensor, label: Tensor | None = None, *, grad_scale: float = 1) -> Tensor:
        result, share = predict(data), grad_scale / tables.real(max(math.prod(data.shape[1:]), 1))
        return with_gradient(
            data, result, lambda _: slope(result - _given(label).reshape(data.shape)) * share
        )


_regression("LinearRegressionOutput", tr.positive, tr.positive)
_regression("LogisticRegressionOutput", tr.sigmoid, tr.positive)
_regression("MAERegressionOutput", tr.positive, tr.sign)


@operator("SVMOutput", implied=_classes, alike=FIRST)
def svm_output(
    data: Tensor,
    label: Tensor | None = None,
    *,
    margin: float = 1,
    regularization_coefficient: float = 1,
    use_linear: bool = False,
) -> Tensor:
    def pullback(incoming: Tensor) -> Tensor:
        rows = data.reshape(data.shape[0], -1)
        sides = tr.astype(
            tr.where(whole(_given(label)).reshape(-1, 1) == tr.arange(rows.shape[1]), -1, 1), data.dtype
        )
        shortfall = F.relu(margin + sides * rows)
        slope = tr.sign(shortfall) if use_linear else 2 * shortfall
        return (sides * slope * regularization_coefficient).reshape(data.shape)

    return with_gradient(data, data.copy(), pullback)


@operator("MakeLoss", "make_loss", alike=FIRST)
def make_loss(
    data: Tensor, *, grad_scale: float = 1, valid_thresh: float = 0, normalization: Normalization = "null"
) -> Tensor:
    def pullback(incoming: Tensor) -> Tensor:
        scale = tr.full((), grad_scale, data.dtype)
        if normalization == "valid":
            return scale / tr.maximum(tr.sum(data > valid_thresh), 1)
        return scale / tables.real(data.shape[0]) if normalization == "batch" else scale

    return with_gradient(data, data.copy(), pullback)


@operator("_contrib_gradientmultiplier", alike=FIRST)
def gradient_multiplier(data: Tensor, *, scalar: float = 1) -> Tensor:
    return with_gradient(data, data.copy(), lambda incoming: incoming * scalar)


@operator("softmax_cross_entropy")
def softmax_cross_entropy(data: Tensor, label: Tensor) -> Tensor:
    """A probability counts as at least 1e-8, but not in the gradient."""
    require(
        data.ndim == 2 and label.shape == data.shape[:1],
        lambda: f"data {data.shape} and label {label.shape} do not fit",
    )
    losses = -pick(F.log_softmax(data, 1), label)
    return tr.sum(with_gradient(losses, tr.minimum(losses, -math.log(1e-8)), tr.positive))
