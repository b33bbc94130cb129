"""A model whose weights are an average of another's over time: plain (SWA), or fading (EMA)."""

from __future__ import annotations

import copy
import functools
import numbers
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import treadle as tr
from treadle._errors import ArgumentError, ArgumentTypeError
from treadle._graph.dtypes import is_inexact
from treadle._tensor import views
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.functions.arguments import check_option
from treadle._tensor.functions.calls import explain_functions, explained
from treadle._tensor.functions.primitives import widened
from treadle._tensor.handles import detached
from treadle._tensor.tensor import Tensor
from treadle.nn._module import Module
from treadle.nn._normalization import _BatchNorm
from treadle.nn._rollback import Rollback
from treadle.optim._optimizer import Optimizer
from treadle.optim.lr_scheduler._base import CURVES, LRScheduler, line

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Average = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From the average, a new value and the number of values so far, to the next average."""
AverageAll = Callable[[list[Tensor], list[Tensor], Tensor], None]
"""The same for lists, which writes into the averages."""


def _plain(average: Tensor, value: Tensor, count: Tensor) -> Tensor:
    return _toward(average, value, 1 / (cast(asarray(count), tr.float64) + 1))


def _fading(decay: float, average: Tensor, value: Tensor, count: Tensor) -> Tensor:
    return _toward(average, value, asarray(1 - decay, tr.float64))


def _toward(average: Tensor, value: Tensor, share: Tensor) -> Tensor:
    wide = widened(average) if is_inexact(average.dtype) else cast(average, tr.float64)
    return cast(wide + (value - wide) * cast(share, wide.dtype), average.dtype)


def _each(function: Average, averages: list[Tensor], values: list[Tensor], count: Tensor) -> None:
    with tr.no_grad():
        for average, value in zip(averages, values, strict=True):
            average[...] = function(average, value, count)


def get_swa_avg_fn() -> Average:
    """An `avg_fn` that gives all values the same weight, which is the default."""
    return _plain


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """An `avg_fn` that keeps `decay` of the average at each update."""
    if not 0 <= decay <= 1:
        raise ArgumentError(f"get_ema_avg_fn: decay must be in [0, 1], not {decay}")
    return functools.partial(_fading, decay)


def get_swa_multi_avg_fn() -> AverageAll:
    """`get_swa_avg_fn`, as a `multi_avg_fn`."""
    return functools.partial(_each, _plain)


def get_ema_multi_avg_fn(decay: float = 0.999) -> AverageAll:
    """`get_ema_avg_fn`, as a `multi_avg_fn`."""
    return functools.partial(_each, get_ema_avg_fn(decay))


class AveragedModel(Module):
    """A copy of a model, in `module`. Its buffers are averaged if `use_buffers`, and otherwise copied."""

    n_averaged: Tensor

    @explained
    def __init__(
        self,
        model: Module,
        device: str | None = None,
        avg_fn: Average | None = None,
        multi_avg_fn: AverageAll | None = None,
        use_buffers: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(model, Module):
            raise ArgumentTypeError(f"AveragedModel: got {type(model).__name__}, not an nn.Module")
        if avg_fn is not None and multi_avg_fn is not None:
            raise ArgumentError("AveragedModel: give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model)
        self.module.zero_grad()
        if device is not None:
            self.module.to(device=device)
        self.register_buffer("n_averaged", tr.zeros((), dtype=tr.int64, device=device))
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    @tr.no_grad()
    def update_parameters(self, model: Module) -> None:
        """Take the model's present values into the average. The first call copies them."""
        ours, theirs = ([*x.parameters(), *x.buffers()] for x in (self.module, model))
        if [x.shape for x in ours] != [x.shape for x in theirs]:
            raise ArgumentError("update_parameters: this model's tensors are not those of the averaged one")
        values = [asarray(x, own.dtype, own.device, copy=True) for x, own in zip(theirs, ours, strict=True)]
        count = len(ours) if self.use_buffers else len(list(self.module.parameters()))
        averages, seen = [detached(x) for x in ours[:count]], self.n_averaged
        update = self.multi_avg_fn or functools.partial(_each, self.avg_fn or _plain)
        update(averages, values[:count], detached(seen))
        values[:count] = [tr.where(seen == 0, *pair) for pair in zip(values, averages, strict=False)]
        for x, value in zip(ours, values, strict=True):
            views.restore(x, value)
        seen += 1
        tr.eval(ours, seen)


def update_bn(loader: Iterable[Any], model: Module, device: str | None = None) -> None:
    """Give each batch norm the mean of its statistics over a loader's inputs, or (input, ...) tuples."""
    if not (norms := [x for x in model.modules() if isinstance(x, _BatchNorm)]):
        return
    with tr.no_grad(), ExitStack() as settings, ExitStack() as undo:
        undo.callback(Rollback([x._buffers for x in norms]).restore)
        for module in model.modules():
            settings.callback(setattr, module, "training", module.training)
        for norm in norms:
            settings.callback(setattr, norm, "momentum", norm.momentum)
            norm.momentum = None
            norm.reset_running_stats()
        model.train()
        for batch in loader:
            input = batch[0] if isinstance(batch, list | tuple) else batch
            model(input if device is None else asarray(input, device=device))
        undo.pop_all()


class SWALR(LRScheduler):
    """Go from the present rate to `swa_lr` in `anneal_epochs` steps, along a "cos" or a "linear" curve."""

    _unsaved = ("optimizer", "_targets")

    @explained
    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        check_option(type(self).__name__, "anneal_strategy", anneal_strategy, [*CURVES])
        self._require(
            isinstance(anneal_epochs, numbers.Integral) and anneal_epochs >= 0,
            f"anneal_epochs must be an integer from 0 up, not {anneal_epochs!r}",
        )
        self._targets = self._per_group("swa_lr", swa_lr)
        """For a group that lacks its own, as after loading an optimizer that had no schedule."""
        for group, rate in zip(optimizer.param_groups, self._targets, strict=True):
            group["swa_lr"] = rate
        self.anneal_epochs, self._anneal_strategy = anneal_epochs, anneal_strategy
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, total, curve = self.last_epoch, self.anneal_epochs, CURVES[self._anneal_strategy]
        kept = float(step < total)
        if 0 < step < total:
            kept = curve(1, 0, step / total) / curve(1, 0, (step - 1) / total)
        pairs = zip(self.optimizer.param_groups, self._targets, strict=False)
        return [line(group.get("swa_lr", target), group["lr"], kept) for group, target in pairs]


explain_functions(globals(), __all__)
