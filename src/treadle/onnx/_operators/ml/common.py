"""What the classical models share: their features, their labels, and the transforms of their scores."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._graph.dtypes import DType
from treadle._storage import Array
from treadle._tensor.conversion import cast
from treadle._tensor.functions.primitives import gathered
from treadle._tensor.neural.activation import sigmoid, softmax
from treadle.onnx._operators.common import check_rank
from treadle.onnx._values import AnyTensor, Strings, coded, codes_of

Transform = Literal["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
Floats = tuple[float, ...]
Integers = tuple[int, ...]
Texts = tuple[str, ...]


def constant(values: Sequence[float] | Array, dtype: DType = tr.float32) -> Tensor:
    return tr.asarray(np.asarray(values, dtype))


def as_rows(x: Tensor, dtype: DType = tr.float32) -> Tensor:
    """A vector is one example."""
    check_rank(x, "X", 1, 2)
    return cast(x if x.ndim == 2 else x[None], dtype)


def matrix(values: Floats, name: str, rows: int, x: Tensor) -> Tensor:
    """So many rows, of a value for each feature of `x`."""
    if rows < 1 or len(values) != rows * x.shape[1]:
        raise ShapeError(f"X has {x.shape[1]} features, but {name} has {len(values)} values for {rows} rows")
    return constant(np.reshape(values, (rows, -1)))


def listed(name: str, integers: Integers, texts: Texts) -> Tensor | Strings:
    """The one of two attributes that is given."""
    if bool(integers) == bool(texts):
        raise ArgumentError(f"it needs {name}, either as integers or as strings")
    return Strings.constant(texts) if texts else constant(integers, tr.int64)


def chosen(options: AnyTensor, places: Tensor) -> AnyTensor:
    """For places that are in range by construction."""
    return coded(gathered(codes_of(options), cast(places, tr.int64)), options.dtype)


def transformed(scores: Tensor, transform: Transform) -> Tensor:
    """As in onnxruntime, only the probit applies to a single column."""
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "NONE" or scores.shape[1] == 1:
        return scores
    if transform == "LOGISTIC":
        return sigmoid(scores)
    if transform == "SOFTMAX":
        return softmax(scores, 1)
    powers = tr.where(abs(scores) > 1e-7, tr.exp(scores - tr.max(scores, axis=1, keepdims=True)), 0)
    return powers / tr.sum(powers, axis=1, keepdims=True)


def both_classes(score: Tensor, transform: Transform, is_probability: bool) -> Tensor:
    """Two columns from that of the positive class, which is either a probability or a margin."""
    complements = transform == "PROBIT" or (is_probability and transform != "LOGISTIC")
    scores = tr.concat([1 - score if complements else -score, score], axis=1)
    return transformed(scores, transform) if transform in ("LOGISTIC", "PROBIT") else scores


def _probit(p: Tensor) -> Tensor:
    """With Winitzki's approximation of the inverse error function, which ONNX's reference has too."""
    x, a = 2 * p - 1, 0.147
    log = tr.log((1 - x) * (1 + x))
    middle = 2 / (math.pi * a) + log / 2
    return math.sqrt(2) * tr.copysign(tr.sqrt(tr.sqrt(middle * middle - log / a) - middle), x)
