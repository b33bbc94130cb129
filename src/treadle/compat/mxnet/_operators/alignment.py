"""Connectionist temporal classification: the likelihood of a label sequence, over all its alignments."""

from typing import Literal

from treadle._tensor import functions as xp
from treadle._tensor.control import scan
from treadle._tensor.conversion import cast
from treadle._tensor.neural import activation
from treadle._tensor.neural.common import widen
from treadle._tensor.tensor import Tensor
from treadle.compat.mxnet._operators.indexing import whole
from treadle.compat.mxnet._operators.table import operator, require

_IMPOSSIBLE = -1e30
"""The logarithm of zero. With -inf itself, gradients would be NaN."""


def _shifted(paths: Tensor, steps: int) -> Tensor:
    return xp.pad(paths, [(0, 0), (steps, 0)], constant_values=_IMPOSSIBLE)[:, :-steps]


@operator("CTCLoss", "ctc_loss", "_contrib_CTCLoss", "_contrib_ctc_loss", mixed=True)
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
    lengths = xp.sum(xp.cumprod(labels != padding, 1), 1) if label_lengths is None else whole(label_lengths)
    # A path moves through the labels with a blank around each, and may skip a blank between unequal ones.
    states = xp.full((batch, 2 * most + 1), blank)
    states[:, 1::2] = xp.where(xp.arange(most) < lengths[:, None], labels, blank)
    may_skip = states != xp.roll(states, 2, 1)
    scores = widen(data)
    if data_lengths is not None:  # whatever the padding holds, it gets no gradient
        scores = xp.where(xp.arange(data.shape[0])[:, None, None] < data_lengths[:, None], scores, 0)
    emissions = xp.take_along_axis(activation.log_softmax(scores, 2), states[None], 2)
    places = xp.arange(2 * most + 1)
    paths = xp.where(places < 2, emissions[0], _IMPOSSIBLE)

    def step(paths: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        time, emitted = row
        skipping = xp.where(may_skip, _shifted(paths, 2), _IMPOSSIBLE)
        longer = xp.logaddexp(xp.logaddexp(paths, _shifted(paths, 1)), skipping) + emitted
        return longer if data_lengths is None else xp.where(time < data_lengths[:, None], longer, paths), None

    paths, _ = scan(step, paths, (xp.arange(1, data.shape[0]), emissions[1:]))
    finished = (places + 1) // 2 == lengths[:, None]
    likelihood = xp.logsumexp(xp.where(finished, paths, _IMPOSSIBLE), 1)
    return cast(xp.where(likelihood > _IMPOSSIBLE / 2, -likelihood, 0), data.dtype)
