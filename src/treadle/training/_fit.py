"""The training loop for the common case."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import asdict, dataclass, field
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from treadle._context_variables import Change
from treadle._errors import ArgumentError, ArgumentTypeError, MissingFileError
from treadle._tensor.files.paths import PathLike, as_path
from treadle._tensor.functions.calls import explained
from treadle._tensor.tensor import Tensor
from treadle.data import DataLoader
from treadle.nn import Module
from treadle.optim import Optimizer
from treadle.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from treadle.training._history import VALIDATION, History
from treadle.training._steps import Steps
from treadle.training._team import FITTING, Measure, team_for


@dataclass
class Means:
    """Running means over examples."""

    totals: dict[str, float] = field(default_factory=dict)
    examples: int = 0

    def add(self, values: Mapping[str, Tensor], examples: Tensor | int) -> None:
        self.examples += (count := int(examples))
        for name, value in values.items():
            self.totals[name] = self.totals.get(name, 0.0) + float(value) * count

    def result(self, source: str, prefix: str = "") -> dict[str, float]:
        if not self.examples:
            raise ArgumentError(
                f"fit: {source} gave no batches; it must be able to start again on each epoch"
            )
        return {prefix + name: total / self.examples for name, total in self.totals.items()}


@explained
def fit(
    model: Module,
    optimizer: Optimizer,
    loss: Measure,
    data: Iterable[Any],
    *,
    epochs: int = 1,
    validation: Iterable[Any] | None = None,
    metrics: Mapping[str, Measure] | None = None,
    scheduler: LRScheduler | None = None,
    checkpoint: PathLike | None = None,
    checkpoint_every: int | None = None,
    progress: bool = True,
) -> History:
    """Train on batches of `(*inputs, target)`, to minimise `loss(model(*inputs), target)`.

    Metrics are called like the loss, and averaged. The scheduler steps after every batch, but
    `ReduceLROnPlateau` after each epoch, by its loss on any `validation`. A `checkpoint` is written after
    each epoch and every `checkpoint_every` steps; if it exists, training resumes from it.

    Given a `distributed.ShardedLoader`, all ranks train one model together.
    """
    _check_arguments(model, optimizer, loss, epochs, metrics or {}, scheduler, checkpoint_every)
    _check_batches("data", data)
    _check_batches("validation", () if validation is None else validation)
    loader = data if isinstance(data, DataLoader) else None
    if checkpoint_every is not None and (checkpoint_every < 1 or checkpoint is None or loader is None):
        raise ArgumentError("fit: checkpoint_every must be positive, and needs a checkpoint and a DataLoader")
    team = team_for(data, model, optimizer)
    if checkpoint is not None and team.leads and not (folder := as_path("fit", checkpoint).parent).is_dir():
        raise MissingFileError(f"fit: the checkpoint's folder, {folder}, does not exist")

    steps = Steps(model, optimizer, loss, metrics or {}, team)
    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "scheduler": scheduler, "data": loader}
    history, means, step = History(), Means(), 0
    with suppress(MissingFileError):
        if checkpoint is not None and (saved := team.load_checkpoint(checkpoint, **parts).get("fit")):
            history, means, step = History(saved["history"]), Means(**saved["means"]), saved["step"]

    def save() -> None:
        if checkpoint is not None:
            team.save_checkpoint(
                checkpoint, **parts, fit={"history": history, "means": asdict(means), "step": step}
            )

    modes = [(module, module.training) for module in model.modules()]
    with Change(FITTING, team), ExitStack() as stack:
        stack.callback(_set_modes, modes)
        bar = stack.enter_context(_progress_bar(progress and team.leads))
        for epoch in range(len(history.get("loss", ())) + 1, epochs + 1):
            title = f"epoch {epoch}/{epochs}"
            total = operator.length_hint(data) or None
            task = bar.add_task(title, total=total, completed=getattr(loader, "batch", 0))
            _set_modes(modes)  # layers that were frozen by `eval()` inside a training model stay so
            if not model.training:
                model.train()
            for batch in data:
                step += 1
                means.add(*steps.train(step, batch))
                if scheduler is not None and not isinstance(scheduler, ReduceLROnPlateau):
                    scheduler.step()
                if checkpoint_every and step % checkpoint_every == 0 and loader is not None and loader.batch:
                    save()
                bar.update(task, advance=1, description=f"{title}  {_described(means.result('data'))}")
            results, means = means.result("data"), Means()
            if validation is not None:
                model.eval()
                held_out = Means()
                for batch in validation:
                    held_out.add(*steps.assess(batch))
                results |= held_out.result("validation", VALIDATION)
            if isinstance(scheduler, ReduceLROnPlateau):
                scheduler.step(results.get(f"{VALIDATION}loss", results["loss"]))
            for name, value in results.items():
                history.setdefault(name, []).append(value)
            save()
            bar.remove_task(task)
            bar.console.print(f"{title}  {_described(results)}", markup=False, soft_wrap=True)
    return history


def _check_arguments(
    model: Any, optimizer: Any, loss: Any, epochs: Any, metrics: Any, scheduler: Any, every: Any
) -> None:
    for name, value, kind, wanted in (
        ("model", model, Module, "an nn.Module"),
        ("optimizer", optimizer, Optimizer, "an optimizer"),
        ("epochs", epochs, numbers.Integral, "an integer"),
        ("checkpoint_every", every, numbers.Integral | None, "an integer"),
        ("metrics", metrics, Mapping, "a dict of functions"),
    ):
        if not isinstance(value, kind):
            raise ArgumentTypeError(f"fit: {name} must be {wanted}, not {type(value).__name__}")
    if scheduler is not None and getattr(scheduler, "optimizer", optimizer) is not optimizer:
        raise ArgumentError("fit: the scheduler was made for another optimizer, so it would have no effect")
    if "loss" in metrics:
        raise ArgumentError("fit: a metric cannot be named 'loss'")
    for name, function in {"loss": loss, **metrics}.items():
        if isinstance(function, type) or not callable(function):
            raise ArgumentTypeError(
                f"fit: {name} must be a function of (output, target), such as nn.L1Loss(), not {function!r}"
            )


def _check_batches(name: str, batches: Any) -> None:
    """Now, since a mistake in `validation` would otherwise cost an epoch."""
    first = batches[0] if isinstance(batches, tuple | list) and batches else batches
    if not isinstance(batches, Iterable) or hasattr(first, "__array__"):
        raise ArgumentTypeError(
            f"fit: {name} must give batches, and each must be a tuple (*inputs, target), "
            f"not {type(first).__name__}; pass DataLoader((inputs, labels), batch_size)"
        )


def _set_modes(modes: list[tuple[Module, bool]]) -> None:
    for module, training in modes:
        module.training = training


def _progress_bar(shown: bool) -> Progress:
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(
        *columns, console=Console(quiet=not shown), transient=True, disable=not shown, refresh_per_second=4
    )


def _described(values: Mapping[str, float]) -> str:
    return "  ".join(f"{name} {value:.4f}" for name, value in values.items())
