"""Preparing numeric features."""

import math
from typing import Literal

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._graph.dtypes import is_float
from treadle._graph.sizes import greatest
from treadle._tensor.conversion import cast
from treadle._tensor.functions.primitives import checked
from treadle.onnx._operators.common import check_rank
from treadle.onnx._operators.ml.common import Floats, Integers, constant
from treadle.onnx._operators.registry import operator


def _per_feature(values: Floats, name: str, x: Tensor) -> Tensor:
    if len(values) == 1:
        return constant(values, x.dtype)[0]
    if not values or x.shape[-1:] != (len(values),):
        raise ShapeError(
            f"{name} has {len(values)} values, but needs one, or one for each feature of {x.shape}"
        )
    return constant(values, x.dtype)


@operator("ai.onnx.ml.Scaler")
def scaler(x: Tensor, *, offset: Floats = (0.0,), scale: Floats = (1.0,)) -> Tensor:
    x = x if x.dtype == tr.float64 else cast(x, tr.float32)
    return cast((x - _per_feature(offset, "offset", x)) * _per_feature(scale, "scale", x), tr.float32)


@operator("ai.onnx.ml.Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Floats = (),
    imputed_value_int64s: Integers = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    if not is_float(x.dtype):
        return tr.where(
            x == replaced_value_int64, _per_feature(imputed_value_int64s, "imputed_value_int64s", x), x
        )
    missing = tr.isnan(x) if math.isnan(replaced_value_float) else x == replaced_value_float
    return tr.where(missing, _per_feature(imputed_value_floats, "imputed_value_floats", x), x)


@operator("ai.onnx.ml.Normalizer")
def normalizer(x: Tensor, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Tensor:
    check_rank(x := cast(x, tr.float32), "X", 1, 2)
    if norm == "MAX":
        size = tr.max(tr.where(tr.isnan(x), -math.inf, x), axis=-1, keepdims=True)
    elif norm == "L1":
        size = tr.sum(abs(x), axis=-1, keepdims=True)
    else:
        size = tr.sqrt(tr.sum(x * x, axis=-1, keepdims=True))
    return x / tr.where(size == 0, 1, size)


@operator("ai.onnx.ml.Binarizer")
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return cast((x if is_float(x.dtype) else cast(x, tr.float64)) > threshold, x.dtype)


@operator("ai.onnx.ml.FeatureVectorizer")
def feature_vectorizer(*inputs: Tensor, inputdimensions: Integers = ()) -> Tensor:
    """Each input is cut or padded to its number of features."""
    if len(inputdimensions) != len(inputs) or min(inputdimensions, default=-1) < 0:
        raise ArgumentError(
            f"inputdimensions {list(inputdimensions)} needs a size for each of {len(inputs)} inputs"
        )
    parts = []
    for x, size in zip(inputs, inputdimensions, strict=True):
        rows = x.reshape((x.shape[0], math.prod(x.shape[1:])) if x.ndim > 1 else (1, x.size))[:, :size]
        parts.append(tr.pad(cast(rows, tr.float32), [(0, 0), (0, greatest(size - rows.shape[1], 0))]))
    return tr.concat(parts, axis=1)


@operator("ai.onnx.ml.ArrayFeatureExtractor")
def extract_features(x: Tensor, indices: Tensor) -> Tensor:
    if not x.ndim:
        raise ShapeError("X must have an axis")
    places = checked(indices.reshape((indices.size,)), x.shape[-1], wrap=False)
    return tr.take(x if x.ndim > 1 else x[None], places, axis=-1)
