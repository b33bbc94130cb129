"""Connectionist temporal classification: the likelihood of a label sequence, over all its alignments."""

from typing import Literal

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import widened
from treadle.compat.mxnet._operators.indexing import whole
from treadle.compat.mxnet._operators.table import Arguments, ShapeRule, operator, require, vectors


def _lengths(given: Arguments) -> dict[str, ShapeRule]:
    return vectors(*[name for name in ("data_lengths", "label_lengths") if given[f"use_{name}"]])


@operator(
    "CTCLoss",
    "ctc_loss",
    "_contrib_CTCLoss",
    "_contrib_ctc_loss",
    mixed=True,
    implied=_lengths,
    outputs=lambda given: ["output0"],
)
def ctc_loss(
    data: Tensor,
    label: Tensor,
    data_lengths: Tensor | None = None,
    label_lengths: Tensor | None = None,
    *,
    use_data_lengths: bool = False,
    use_label_lengths: bool = False,
    blank_label: Literal["first", "last"] = "first",
) -> Tensor:
    """`data` is `[time, batch, classes]`, before the softmax. Labels are padded with 0, or -1 for "last".

    A label that is too long for its sequence has a loss of zero.
    """
    require(
        data.ndim == 3 and label.shape[:-1] == data.shape[1:2],
        lambda: f"shapes {data.shape} and {label.shape} are not [time, batch, classes] and [batch, length]",
    )
    if not use_data_lengths and label_lengths is None:  # the inputs close up
        data_lengths, label_lengths = None, data_lengths
    require(
        (use_data_lengths, use_label_lengths) == (data_lengths is not None, label_lengths is not None),
        "use_data_lengths and use_label_lengths must say which lengths are given",
    )
    (time, batch, _), labels = data.shape, whole(label)
    blank, padding = (0, 0) if blank_label == "first" else (data.shape[2] - 1, -1)
    lengths = tr.sum(tr.cumprod(labels != padding, 1), 1) if label_lengths is None else whole(label_lengths)
    steps = tr.full((batch,), time) if data_lengths is None else tr.clip(whole(data_lengths), 1, time)
    # Whatever the padding holds, it gets no gradient.
    scores = tr.where(tr.arange(time)[:, None, None] < steps[:, None], widened(data), 0)
    losses = F.ctc_loss(F.log_softmax(scores, 2), labels, steps, lengths, blank, "none", zero_infinity=True)
    return tr.astype(losses, data.dtype)
