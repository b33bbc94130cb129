"""Operators whose output size depends on data. Each reads one count, and nothing else."""

import math

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, DTypeError, ShapeError
from treadle._graph.dtypes import is_float
from treadle._graph.sizes import counted, greatest, least
from treadle._storage import Array
from treadle._tensor.functions.primitives import cropped, widened
from treadle._tensor.neural import regions
from treadle.onnx._operators import hosted
from treadle.onnx._operators.common import axis_of, check_choice, check_rank, integer, scalar
from treadle.onnx._operators.registry import operator
from treadle.onnx._values import AnyTensor, Strings, coded, codes_of


@operator("NonZero", since=9)
def nonzero(values: Tensor | Strings) -> Tensor:
    x = codes_of(values)  # that of the empty string is 0
    if x.ndim == 0:
        return tr.stack(tr.nonzero(x[None]))[:0]
    return tr.stack(tr.nonzero(x))


@operator("Compress", since=9)
def compress(x: Tensor, condition: Tensor, *, axis: int | None = None) -> Tensor:
    check_rank(condition, "condition", 1)
    if axis is None:
        x, axis = tr.reshape(x, (x.size,)), 0
    (chosen,) = tr.nonzero(condition[: x.shape[axis_of(axis, x.ndim)]])
    return tr.take(x, chosen, axis=axis)


@operator("Unique", since=11)
def unique(
    values: Tensor | Strings, *, axis: int | None = None, sorted: int = 1
) -> tuple[AnyTensor, Tensor, Tensor, Tensor]:
    x, keys = codes_of(values), hosted.ranks(values) if isinstance(values, Strings) else values
    if axis is None:
        x, keys, axis = tr.reshape(x, (x.size,)), tr.reshape(keys, (x.size,)), 0
    else:
        rows = tr.moveaxis(widened(keys), axis_of(axis, x.ndim), 0)
        keys = tr.host_call(_ranks, rows, shape=rows.shape[:1], dtype=tr.int64)
    _, firsts, inverse, counts = tr.unique_all(keys)
    if not sorted:
        order = tr.argsort(firsts)
        firsts, inverse, counts = firsts[order], tr.argsort(order)[inverse], counts[order]
    return coded(tr.take(x, firsts, axis=axis), values.dtype), firsts, inverse, counts


def _ranks(rows: Array) -> Array:
    """Each row's place among the distinct rows, in lexicographic order."""
    return np.unique(rows, axis=0, return_inverse=True)[1].ravel()


@operator("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: Tensor | None = None,
    iou_threshold: Tensor | None = None,
    score_threshold: Tensor | None = None,
    *,
    center_point_box: int = 0,
) -> Tensor:
    check_choice("center_point_box", center_point_box, (0, 1))
    check_rank(scores, "scores", 3)
    batches, classes, count = scores.shape
    if boxes.shape != (batches, count, 4):
        raise ShapeError(f"boxes must be {(batches, count, 4)} for scores {scores.shape}, not {boxes.shape}")
    if not (is_float(boxes.dtype) and is_float(scores.dtype)):
        raise DTypeError(f"boxes and scores must be floats, not {boxes.dtype} and {scores.dtype}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    most = 0
    if max_output_boxes_per_class is not None:
        most = least(greatest(integer(max_output_boxes_per_class, "max_output_boxes_per_class"), 0), count)
    found = tr.host_call(
        _suppress,
        most,
        tr.minimum(first, second),
        tr.maximum(first, second),
        scores,
        0.0 if iou_threshold is None else scalar(iou_threshold, "iou_threshold"),
        -math.inf if score_threshold is None else scalar(score_threshold, "score_threshold"),
        shape=(batches * classes * most,),
        dtype=tr.int64,
    )
    kept = cropped(found, (counted(0, integer(tr.count_nonzero(found >= 0), "the count")),))
    return tr.stack([kept // (classes * count), kept // count % classes, kept % count], axis=1)


def _suppress(most: Array, lows: Array, highs: Array, scores: Array, overlap: Array, floor: Array) -> Array:
    if not 0 <= overlap <= 1:
        raise ArgumentError(f"NonMaxSuppression: iou_threshold must be from 0 to 1, not {overlap}")
    return regions.suppress(most, lows, highs, scores, overlap, floor)
