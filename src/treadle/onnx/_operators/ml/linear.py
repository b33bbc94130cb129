"""Linear models and support vector machines."""

import itertools
from typing import Literal

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError
from treadle._tensor.conversion import cast
from treadle._tensor.neural.activation import sigmoid
from treadle.onnx._operators.elementwise import power
from treadle.onnx._operators.microsoft.classical import squared_distances
from treadle.onnx._operators.ml.common import (
    Floats,
    Integers,
    Texts,
    Transform,
    as_rows,
    both_classes,
    chosen,
    constant,
    listed,
    matrix,
    transformed,
)
from treadle.onnx._operators.registry import operator
from treadle.onnx._values import AnyTensor

Kernel = Literal["LINEAR", "POLY", "RBF", "SIGMOID"]

LEAST_PROBABILITY = 1e-7
MOST_SWEEPS = 100
TOLERANCE = 0.005
"""These three are LIBSVM's, whose probabilities the model's maker saw."""


def _counted(values: Floats, name: str, count: int) -> Tensor:
    if len(values) != count:
        raise ArgumentError(f"{name} must have {count} values, not {len(values)}")
    return constant(values)


def _affine(x: Tensor, coefficients: Floats, intercepts: Floats, count: int) -> Tensor:
    scores = (x := as_rows(x)) @ matrix(coefficients, "coefficients", count, x).T
    return scores + _counted(intercepts, "intercepts", count) if intercepts else scores


def _linear(x: Tensor, coefficients: Floats, intercepts: Floats, count: int) -> Tensor:
    """onnxruntime passes over surplus coefficients, and the model of its tutorial has some."""
    return _affine(x, coefficients[: count * as_rows(x).shape[1]], intercepts, count)


@operator("ai.onnx.ml.LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Floats = (),
    intercepts: Floats = (),
    post_transform: Transform = "NONE",
    targets: int = 1,
) -> Tensor:
    return transformed(_linear(x, coefficients, intercepts, targets), post_transform)


@operator("ai.onnx.ml.LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    coefficients: Floats,
    classlabels_ints: Integers = (),
    classlabels_strings: Texts = (),
    intercepts: Floats = (),
    multi_class: int = 0,
    post_transform: Transform = "NONE",
) -> tuple[AnyTensor, Tensor]:
    labels = listed("classlabels", classlabels_ints, classlabels_strings)
    binary = labels.size == 2 and (len(intercepts) == 1 or len(coefficients) == as_rows(x).shape[1])
    scores = _linear(x, coefficients, intercepts, 1 if binary else labels.size)
    if binary:
        return chosen(labels, scores[:, 0] > 0), both_classes(scores, post_transform, is_probability=True)
    return chosen(labels, tr.argmax(scores, axis=1)), transformed(scores, post_transform)


def _similarities(
    x: Tensor, support_vectors: Floats, count: int, kernel: Kernel, parameters: Floats
) -> Tensor:
    vectors = matrix(support_vectors, "support_vectors", count, x)
    if len(parameters) not in (0, 3):
        raise ArgumentError(f"kernel_params must be gamma, coef0 and degree, not {list(parameters)}")
    gamma, offset, degree = parameters or (0.0, 0.0, 0.0)
    if kernel == "RBF":
        return tr.exp(-gamma * squared_distances(x, vectors))
    if kernel == "LINEAR":
        return x @ vectors.T
    products = gamma * (x @ vectors.T) + offset
    return tr.tanh(products) if kernel == "SIGMOID" else power(products, constant([degree])[0])


@operator("ai.onnx.ml.SVMRegressor")
def svm_regressor(
    x: Tensor,
    *,
    coefficients: Floats = (),
    kernel_params: Floats = (),
    kernel_type: Kernel = "LINEAR",
    n_supports: int = 0,
    one_class: int = 0,
    post_transform: Transform = "NONE",
    rho: Floats = (),
    support_vectors: Floats = (),
) -> Tensor:
    """onnxruntime transforms nothing here."""
    if n_supports:
        x = _similarities(as_rows(x), support_vectors, n_supports, kernel_type, kernel_params)
    scores = _affine(x, coefficients, rho[:1], 1)
    return cast(tr.where(scores > 0, 1, -1), tr.float32) if one_class else scores


@operator("ai.onnx.ml.SVMClassifier")
def svm_classifier(
    x: Tensor,
    *,
    classlabels_ints: Integers = (),
    classlabels_strings: Texts = (),
    coefficients: Floats = (),
    kernel_params: Floats = (),
    kernel_type: Kernel = "LINEAR",
    post_transform: Transform = "NONE",
    prob_a: Floats = (),
    prob_b: Floats = (),
    rho: Floats = (),
    support_vectors: Floats = (),
    vectors_per_class: Integers = (),
) -> tuple[AnyTensor, Tensor]:
    labels = listed("classlabels", classlabels_ints, classlabels_strings)
    classes, total = labels.size, sum(vectors_per_class)
    if not total:
        scores = _affine(x, coefficients, rho[:1] * classes, classes)
        return chosen(labels, tr.argmax(scores, axis=1)), transformed(scores, post_transform)
    if len(vectors_per_class) != classes or classes < 2 or min(vectors_per_class) < 0:
        raise ArgumentError(
            f"vectors_per_class needs a count for each of two or more classes, here {classes}"
        )
    pairs = classes * (classes - 1) // 2
    similarities = _similarities(as_rows(x), support_vectors, total, kernel_type, kernel_params)
    weights = _counted(coefficients, "coefficients", (classes - 1) * total).reshape(classes - 1, total).T
    # What the vectors of each class say against each of the others.
    spans = itertools.pairwise(itertools.accumulate(vectors_per_class, initial=0))
    halves = tr.stack([similarities[:, start:end] @ weights[start:end] for start, end in spans], axis=1)
    offsets, (first, second) = _counted(rho, "rho", pairs), np.triu_indices(classes, 1)
    margins = halves[:, first, second - 1] + halves[:, second, first] + offsets
    votes = tr.sum(_by_class(cast(margins > 0, tr.float32), classes), axis=2)
    label = chosen(labels, tr.argmax(votes, axis=1))
    if prob_a or prob_b:
        odds = margins * _counted(prob_a, "prob_a", pairs) + _counted(prob_b, "prob_b", pairs)
        wins = tr.clip(sigmoid(-odds), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        return label, transformed(_coupled(_by_class(wins, classes)), post_transform)
    if classes == 2:
        return label, both_classes(margins, post_transform, is_probability=post_transform != "NONE")
    return label, transformed(margins, post_transform)


def _by_class(wins: Tensor, classes: int) -> Tensor:
    """From the chance that the first of each pair wins, those that each class beats each other."""
    first, second = np.triu_indices(classes, 1)
    pair, order = np.zeros((classes, classes), np.int64), np.arange(classes)
    pair[first, second] = pair[second, first] = np.arange(len(first))
    square = tr.take(wins, pair, axis=1)
    return tr.where(order[:, None] < order, square, tr.where(order[:, None] > order, 1 - square, 0))


def _coupled(wins: Tensor) -> Tensor:
    """The probabilities that best explain the pairs', by Wu, Lin and Weng's second method (2004).

    They minimize `p @ form @ p`. Each sweep improves them one at a time, in the rows that are not yet good.
    """
    classes = wins.shape[1]
    own, wins = tr.eye(classes, dtype=tr.bool), tr.moveaxis(wins, 0, -1)  # so that vectors run along the rows
    losses = tr.moveaxis(wins, 0, 1)
    form = tr.where(own[..., None], tr.sum(losses * losses, axis=1, keepdims=True), -wins * losses)

    def slopes(p: Tensor) -> tuple[Tensor, Tensor]:
        each = tr.sum(form * p, axis=1)
        return each, tr.sum(p * each, axis=0)

    def unsettled(p: Tensor) -> Tensor:
        each, total = slopes(p)
        return tr.max(abs(each - total), axis=0) >= TOLERANCE / classes

    def sweep(carry: tuple[Tensor, Tensor, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        count, before, going = carry
        p, (each, total) = before, slopes(before)
        for n in range(classes):
            step = (total - each[n]) / form[n, n]
            total = (total + step * (step * form[n, n] + 2 * each[n])) / (1 + step) / (1 + step)
            each, p = (
                (each + step * form[n]) / (1 + step),
                tr.where(own[n, :, None], p + step, p) / (1 + step),
            )
        p = tr.where(going, p, before)
        return count + 1, p, unsettled(p)

    even = tr.full(wins.shape[1:], 1 / classes)
    start = tr.asarray(0), even, unsettled(even)
    probabilities: Tensor = tr.while_loop(lambda x: (x[0] < MOST_SWEEPS) & tr.any(x[2]), sweep, start)[1]
    return probabilities.T
