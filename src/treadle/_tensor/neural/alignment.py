"""Connectionist temporal classification: the likelihood of a label sequence, over all its alignments."""

import math

from treadle._tensor import functions as xp
from treadle._tensor.control import scan
from treadle._tensor.conversion import cast
from treadle._tensor.functions.indexing import as_index
from treadle._tensor.tensor import Tensor

_IMPOSSIBLE = -1e30
"""The logarithm of zero. With -inf itself, gradients would be NaN."""


def _shifted(paths: Tensor, steps: int) -> Tensor:
    return xp.pad(paths, [(0, 0), (steps, 0)], constant_values=_IMPOSSIBLE)[:, :-steps]


def ctc(logs: Tensor, labels: Tensor, steps: Tensor, lengths: Tensor, blank: int) -> Tensor:
    """Minus the log-likelihood of each row of `labels`, from log-probabilities of `[time, batch, classes]`.

    A sequence counts up to its number of `steps`, and its labels up to their `lengths`. Where no alignment
    is possible, the result is infinite and has no gradient.
    """
    batch, most = labels.shape
    # A path moves through the labels with a blank around each, and may skip a blank between unequal ones.
    states = xp.full((batch, 2 * most + 1), blank)
    states[:, 1::2] = xp.where(xp.arange(most) < lengths[:, None], labels, blank)
    places = xp.arange(2 * most + 1)
    may_skip = states != states[:, xp.maximum(places - 2, 0)]
    running = xp.arange(logs.shape[0])[:, None, None] < steps[:, None]
    emissions = xp.where(
        running, xp.take_along_axis(logs, as_index("ctc_loss", states, logs.shape[2], wrap=False)[None], 2), 0
    )

    def step(paths: Tensor, row: tuple[Tensor, Tensor]) -> tuple[Tensor, None]:
        counted, emitted = row
        skipping = xp.where(may_skip, _shifted(paths, 2), _IMPOSSIBLE)
        longer = xp.logaddexp(xp.logaddexp(paths, _shifted(paths, 1)), skipping) + emitted
        return xp.where(counted, longer, paths), None

    start = xp.broadcast_to(cast(xp.where(places == 0, 0, _IMPOSSIBLE), logs.dtype), states.shape)
    paths, _ = scan(step, start, (running, xp.where(emissions < _IMPOSSIBLE, _IMPOSSIBLE, emissions)))
    finished = (places + 1) // 2 == lengths[:, None]
    likelihood = xp.logsumexp(xp.where(finished, paths, _IMPOSSIBLE), 1)
    return xp.where(likelihood < _IMPOSSIBLE / 2, math.inf, -likelihood)
