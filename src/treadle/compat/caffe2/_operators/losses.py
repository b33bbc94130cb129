"""Losses, distances between rows, and accuracy."""

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import ArgumentError, ShapeError, as_index, rounded_once, weigh, widened
from treadle.compat.caffe2._operators.activation import softplus
from treadle.compat.caffe2._operators.common import alike, as_matrix, matrix_at, vector
from treadle.compat.caffe2._operators.registry import FIRST, NONE, operator

_LEAST_PROBABILITY = 1e-20
_LEAST_SQUARED_NORM = 1e-12


def _examples(x: Tensor) -> Tensor:
    """One row for each example. A vector is a single example."""
    return as_matrix(x, 1 if x.ndim > 1 else 0)


def _labels(labels: Tensor, scores: Tensor) -> Tensor:
    """Checked positions in the rows of `scores`, as a column."""
    count, classes = scores.shape
    return as_index("the labels", vector("the labels", labels, count), classes, wrap=False)[:, None]


@operator("SoftmaxWithLoss", gradient=FIRST)
def softmax_with_loss(
    x: Tensor,
    labels: Tensor,
    weights: Tensor | None = None,
    *,
    axis: int = 1,
    scale: float = 1.0,
    label_prob: int = 0,
    average_by_batch_size: int = 0,
    only_loss: int = 0,
) -> list[Tensor]:
    """`only_loss` allowed Caffe2 to overwrite the probabilities with the gradient."""
    rows = widened(matrix_at(x, axis))
    count, logs = rows.shape[0], F.log_softmax(rows, 1)
    if label_prob:
        losses = -tr.sum(weigh(logs, vector("the labels", labels, rows.size).reshape(rows.shape)), axis=1)
    else:
        losses = -tr.take_along_axis(logs, _labels(labels, rows), axis=1)[:, 0]
    shares = tr.ones_like(losses) if weights is None else widened(vector("the weights", weights, count))
    total = tr.sum(tr.ones_like(losses) if average_by_batch_size else shares)
    mean = tr.sum(weigh(losses, shares)) * scale / tr.where(total == 0, 1, total)
    return [tr.astype(y, x.dtype) for y in (F.softmax(rows, 1).reshape(x.shape), mean)]


def _floored_log(p: Tensor) -> Tensor:
    """The floor guards the gradient's division too, rather than cutting the gradient off."""
    floored = tr.custom_gradient(lambda p: (tr.maximum(p, _LEAST_PROBABILITY), lambda g: g))
    return tr.log(floored(p))


@operator("LabelCrossEntropy", gradient=FIRST)
@rounded_once
def label_cross_entropy(x: Tensor, labels: Tensor) -> Tensor:
    rows = _examples(x)
    return -_floored_log(tr.take_along_axis(rows, _labels(labels, rows), axis=1)[:, 0])


@operator("CrossEntropy", gradient=FIRST)
@rounded_once
def cross_entropy(x: Tensor, labels: Tensor) -> Tensor:
    alike(x, labels)
    return -tr.sum(_examples(labels * _floored_log(x)), axis=1)


@operator("SigmoidCrossEntropyWithLogits", gradient=FIRST)
@rounded_once
def sigmoid_cross_entropy(
    x: Tensor, targets: Tensor, *, log_D_trick: int = 0, unjoined_lr_loss: int = 0
) -> Tensor:
    alike(x, targets)
    if log_D_trick and unjoined_lr_loss:
        raise ArgumentError("give log_D_trick or unjoined_lr_loss, not both")
    if log_D_trick:
        losses = (2 * targets - 1) * softplus(-x)
    else:
        losses = softplus(x) * (1 - targets if unjoined_lr_loss else 1) - x * targets
    return tr.mean(losses, axis=-1) if x.ndim else losses


@operator("WeightedSigmoidCrossEntropyWithLogits", gradient=FIRST)
@rounded_once
def weighted_sigmoid_cross_entropy(x: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    alike(x, targets, weights)
    return tr.mean((softplus(x) - x * targets) * weights, axis=-1)


@operator("AveragedLoss")
@rounded_once
def averaged_loss(x: Tensor) -> Tensor:
    return tr.sum(x) / max(x.size, 1)


def _row_sums(x: Tensor) -> Tensor:
    return tr.sum(as_matrix(x, 1), axis=1)


@operator("SquaredL2Distance")
@rounded_once
def half_squared_distance(a: Tensor, b: Tensor) -> Tensor:
    alike(a, b)
    return _row_sums(tr.square(a - b)) / 2


@operator("L1Distance")
@rounded_once
def absolute_distance(a: Tensor, b: Tensor) -> Tensor:
    alike(a, b)
    return _row_sums(abs(a - b))


@operator("DotProduct")
@rounded_once
def dot_product(a: Tensor, b: Tensor) -> Tensor:
    alike(a, b)
    return _row_sums(a * b)


@operator("CosineSimilarity")
@rounded_once
def cosine_similarity(a: Tensor, b: Tensor) -> Tensor:
    first, second = (tr.sqrt(tr.maximum(dot_product(x, x), _LEAST_SQUARED_NORM)) for x in (a, b))
    return dot_product(a, b) / (first * second)


@operator("Accuracy", gradient=NONE)
def accuracy(x: Tensor, labels: Tensor, *, top_k: int = 1) -> Tensor:
    if x.ndim != 2:
        raise ShapeError(f"the scores must be [batch, classes], not {x.shape}")
    labels = _labels(labels, x)
    own = tr.take_along_axis(x, labels, axis=1)
    ahead = (x > own) | ((x == own) & (tr.arange(x.shape[1]) < labels))
    return tr.mean(tr.astype(tr.sum(ahead, axis=1) < top_k, tr.float32))


@operator("SpatialSoftmaxWithLoss", gradient=FIRST)
def pixel_loss(
    x: Tensor, labels: Tensor, weights: Tensor | None = None, *, scale: float = 1.0
) -> list[Tensor]:
    """Pixels labelled -1 do not count. Caffe2 scales only the gradient."""
    pixels, labels = tr.moveaxis(x, 1, -1), labels.ravel()
    shares = tr.where(
        labels == -1, 0, tr.ones(labels.size, dtype=x.dtype) if weights is None else weights.ravel()
    )
    p, loss = softmax_with_loss(pixels, tr.where(labels == -1, 0, labels), shares, axis=-1)
    return [tr.moveaxis(p, -1, 1), tr.custom_gradient(lambda y: (y, lambda g: g * scale))(loss)]


@operator("MarginRankingCriterion", gradient=slice(2))
def ranking_loss(a: Tensor, b: Tensor, signs: Tensor, *, margin: float = 1.0) -> Tensor:
    alike(a, b)
    excess = margin - tr.astype(signs, a.dtype).reshape(a.shape) * (a - b)
    return tr.where(excess < 0, 0, excess)


@operator("CosineEmbeddingCriterion", gradient=FIRST)
def embedding_loss(similarity: Tensor, signs: Tensor, *, margin: float = 0.0) -> Tensor:
    excess = similarity - margin
    return tr.where(signs.reshape(similarity.shape) == 1, 1 - similarity, tr.where(excess < 0, 0, excess))


@operator("MakeTwoClass")
def two_classes(p: Tensor) -> Tensor:
    return tr.stack([1 - p, p], axis=-1)
