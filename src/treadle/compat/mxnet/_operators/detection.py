"""Anchors, overlaps and suppression of boxes."""

import math
from typing import Literal

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import regions
from treadle.compat.mxnet._operators.shapes import image_shape
from treadle.compat.mxnet._operators.table import Floats, operator, require

Format = Literal["corner", "center"]
"""(left, top, right, bottom), or (x, y, width, height)."""


@operator("_contrib_MultiBoxPrior")
def anchors(
    data: Tensor,
    *,
    sizes: Floats = (1,),
    ratios: Floats = (1,),
    clip: bool = False,
    steps: Floats = (-1, -1),
    offsets: Floats = (0.5, 0.5),
) -> Tensor:
    """Around each pixel: every size at the first ratio, then the first size at every other ratio."""
    _, _, height, width = image_shape(data)
    require(
        sizes and ratios and len(steps) == len(offsets) == 2, "needs sizes, ratios, two steps and two offsets"
    )
    steps = steps if min(steps) > 0 else (1 / height, 1 / width)
    pairs = [(size, ratios[0]) for size in sizes] + [(sizes[0], ratio) for ratio in ratios[1:]]
    halves = tr.asarray(
        [(size * height / width * ratio**0.5 / 2, size / ratio**0.5 / 2) for size, ratio in pairs]
    )
    rows, columns = (
        (tr.arange(n) + shift) * step for n, shift, step in zip((height, width), offsets, steps, strict=True)
    )
    centres = tr.stack(tr.meshgrid(columns, rows), -1)[:, :, None]
    boxes = tr.concat([centres - halves, centres + halves], -1).reshape(1, -1, 4)
    return tr.astype(tr.clip(boxes, 0, 1) if clip else boxes, data.dtype)


def _converted(boxes: Tensor, source: str, target: str) -> Tensor:
    require(boxes.shape[-1] == 4, lambda: f"a box is four numbers, but the shape is {boxes.shape}")
    first, second = boxes[..., :2], boxes[..., 2:]
    if source == target:
        return boxes
    if target == "corner":
        return tr.concat([first - second / 2, first + second / 2], -1)
    return tr.concat([(first + second) / 2, second - first], -1)


def _overlap(first: Tensor, second: Tensor) -> Tensor:
    """The intersection over the union, of corners that broadcast."""

    def area(low: Tensor, high: Tensor) -> Tensor:
        sides = tr.maximum(high - low, 0)
        return sides[..., 0] * sides[..., 1]

    shared = area(tr.maximum(first[..., :2], second[..., :2]), tr.minimum(first[..., 2:], second[..., 2:]))
    union = area(first[..., :2], first[..., 2:]) + area(second[..., :2], second[..., 2:]) - shared
    return tr.where(shared > 0, shared / union, 0)


@operator("_contrib_box_iou")
def box_iou(lhs: Tensor, rhs: Tensor, *, format: Format = "corner") -> Tensor:
    """Every box of `lhs` against every box of `rhs`."""
    first, second = (_converted(x.detach(), format, "corner") for x in (lhs, rhs))
    return _overlap(first.reshape(*lhs.shape[:-1], *[1] * (rhs.ndim - 1), 4), second)


@operator("_contrib_box_nms", "_contrib_box_non_maximum_suppression")
def box_nms(
    data: Tensor,
    *,
    overlap_thresh: float = 0.5,
    valid_thresh: float = 0,
    topk: int = -1,
    coord_start: int = 2,
    score_index: int = 1,
    id_index: int = -1,
    background_id: int = -1,
    force_suppress: bool = False,
    in_format: Format = "corner",
    out_format: Format = "corner",
) -> Tensor:
    """The rows that survive, best first, and then rows of -1."""
    require(data.ndim > 1, lambda: f"shape {data.shape} is not [..., boxes, fields]")
    rows, corners = data.reshape(-1, *data.shape[-2:]), slice(coord_start, coord_start + 4)
    count = min(topk, rows.shape[1]) if topk > 0 else rows.shape[1]
    valid = rows[..., score_index] > valid_thresh
    if id_index >= 0:
        valid = valid & (rows[..., id_index] != background_id)
    scores, order = tr.top_k(tr.where(valid, rows[..., score_index], -math.inf), count)
    best = tr.take_along_axis(rows, order[..., None], 1)
    boxes = _converted(best[..., corners].detach(), in_format, "corner")
    labels = (
        [tr.astype(best[..., id_index].detach(), tr.int64)] if id_index >= 0 and not force_suppress else []
    )
    operands = (
        count,
        boxes[..., :2],
        boxes[..., 2:],
        scores.detach()[:, None],
        overlap_thresh,
        -math.inf,
        *labels,
    )
    found = tr.host_call(regions.suppress, *operands, shape=(scores.size,), dtype=tr.int64)
    marks = tr.zeros(scores.size + 1, tr.bool)  # the spare one takes the -1s
    marks[found] = True
    alive = marks[:-1].reshape(scores.shape)
    best[..., corners] = _converted(best[..., corners], in_format, out_format)
    kept = tr.take_along_axis(tr.where(alive[..., None], best, -1), tr.argsort(~alive)[..., None], 1)
    return tr.pad(kept, [(0, 0), (0, rows.shape[1] - count), (0, 0)], constant_values=-1).reshape(data.shape)
