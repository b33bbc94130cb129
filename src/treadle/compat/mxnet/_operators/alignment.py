"""Connectionist temporal classification: the likelihood of a label sequence, over all its alignments."""

from typing import Literal

import treadle as tr
import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import widened
from treadle.compat.mxnet._operators.indexing import whole
from treadle.compat.mxnet._operators.table import Arguments, ShapeRule, operator, require, vectors

_IMPOSSIBLE = -1e30
"""The logarithm of zero. With -inf itself, gradients would be NaN."""


def _shifted(paths: Tensor, steps: int) -> Tensor:
    return tr.pad(paths, [(0, 0), (steps, 0)], constant_values=_IMPOSSIBLE)[:, :-steps]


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
    (batch, most), labels = label.shape, whole(label)
    blank, padding = (0, 0) if blank_label == "first" else (data.shape[2] - 1, -1)
    lengths = tr.sum(tr.cumprod(labels != padding, 1), 1) if label_lengths is None else whole(label_lengths)
    # A path moves through the labels with a blank around each, and may skip a blank between unequal ones.
    states = tr.full((batch, 2 * most + 1), blank)
    states[:, 1::2] = tr.where(tr.arange(most) < lengths[:, None], labels, blank)
    may_skip = states != tr.roll(states, 2, 1)
    scores = widened(data)
    if data_lengths is not None:  # whatever the padding holds, it gets no gradient
        scores = tr.where(tr.arange(data.shape[0])[:, None, None] < data_lengths[:, None], scores, 0)
    emissions = tr.take_along_axis(F.log_softmax(scores, 2), states[None], 2)
    places = tr.arange(2 * most + 1)
    paths = tr.where(places < 2, emissions[0], _IMPOSSIBLE)

    def step(paths: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        time, emitted = row
        skipping = tr.where(may_skip, _shifted(paths, 2), _IMPOSSIBLE)
        longer = tr.logaddexp(tr.logaddexp(paths, _shifted(paths, 1)), skipping) + emitted
        return longer if data_lengths is None else tr.where(time < data_lengths[:, None], longer, paths), None

    paths, _ = tr.scan(step, paths, (tr.arange(1, data.shape[0]), emissions[1:]))
    finished = (places + 1) // 2 == lengths[:, None]
    likelihood = tr.logsumexp(tr.where(finished, paths, _IMPOSSIBLE), 1)
    return tr.astype(tr.where(likelihood > _IMPOSSIBLE / 2, -likelihood, 0), data.dtype)
