"""Restating a loss so that its mean over the ranks, weighted by rows, is that of the whole batch."""

from __future__ import annotations

import functools
from typing import Any

import treadle as tr
from treadle import nn
from treadle._graph.dtypes import is_float
from treadle._tensor.tensor import Tensor
from treadle.distributed._averaging import mean
from treadle.distributed._job import job
from treadle.nn._layer import Functional
from treadle.training._team import Measure


def for_share(loss: Measure, target: Any, rows: int) -> Measure:
    """Every rank must call this, even one with no rows."""
    function, options = _parts(loss)
    reduction = options.get("reduction", "mean")
    if reduction == "sum":
        scale = mean(rows) * job().size
    elif reduction == "mean" and function in (nn.functional.cross_entropy, nn.functional.nll_loss):
        if is_float((labels := tr.asarray(target)).dtype):  # probabilities, of which none is ignored
            return loss
        all_rows, divisor = mean([rows, _divisor(labels, options)])
        scale, loss = all_rows / divisor, functools.partial(function, **options | {"reduction": "sum"})
    else:
        return loss

    def scaled(output: Any, target: Any) -> Tensor:
        total: Tensor = loss(output, target)
        return total * tr.asarray(scale / rows, tr.result_type(total, tr.float32), total.device)

    return scaled


def _parts(loss: Measure) -> tuple[Any, dict[str, Any]]:
    """The function behind a loss, and the options that it is given."""
    if isinstance(loss, functools.partial) and not loss.args:
        return loss.func, loss.keywords
    if isinstance(loss, Functional) and type(loss) is getattr(nn, type(loss).__name__, None):
        return type(loss)._function, {name: getattr(loss, name) for name in loss._options}
    return loss, {}


def _divisor(labels: Tensor, options: dict[str, Any]) -> Tensor:
    counted = labels.astype(tr.int64) != options.get("ignore_index", -100)
    if (weight := options.get("weight")) is None:
        weights = tr.asarray(1.0, tr.float64, labels.device)
    else:
        weights = tr.asarray(weight, tr.float64, labels.device)[tr.where(counted, labels, 0)]
    total: Tensor = tr.where(counted, weights, 0).sum()
    return total
