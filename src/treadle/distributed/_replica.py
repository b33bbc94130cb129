"""One rank's copy of a model."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

import treadle as tr
from treadle import random
from treadle._errors import ArgumentError, ArgumentTypeError, GradientError, TraceError
from treadle._graph.dtypes import is_float
from treadle._tensor import tracing
from treadle._tensor.autograd import write_gradient
from treadle._tensor.tensor import Tensor
from treadle.distributed._averaging import USED, average
from treadle.distributed._job import job
from treadle.nn import Module
from treadle.optim import _unused

STATISTICS = ("running_mean", "running_var", "num_batches_tracked")


class Replica:
    """Keeps `model` the same on every rank. Go on calling, training and saving the model itself.

    Making one checks that the ranks' models are alike, gives each the parameters and buffers of rank 0, and
    sets each rank's `tr.random` on a course of its own, so that dropout differs between them.
    """

    def __init__(self, model: Module) -> None:
        if not isinstance(model, Module):
            raise ArgumentTypeError(f"Replica: model must be an nn.Module, not {type(model).__name__}")
        if tracing.is_tracing():
            raise TraceError("Replica: make it once, outside the jitted function")
        self._model = model
        self._unused = {x: _unused.watch(x) for x in model.parameters()}
        require_alike("Replica", "models", list(_outline(model)))
        tensors = [*model.parameters(), *model.buffers()] if job().size > 1 else []
        with tr.no_grad():
            for x in tensors:
                value = job().from_first("making a Replica", x.numpy)
                if job().rank:
                    x[...] = tr.asarray(value, device=x.device)
        tr.eval(tensors)
        diverge()

    def average_gradients(self, weight: float | Tensor) -> None:
        """Give every rank the gradients of the whole batch. Call it after `backward`, and before clipping.

        `weight` is what this rank's loss was a mean over: as a rule, `len(inputs)`. A missing gradient counts
        as zero, but the optimizer skips a parameter for which no rank has one. The running statistics of norm
        layers are averaged too.
        """
        trained = {name: x for name, x in self._model.named_parameters() if x.requires_grad}
        if not trained:
            raise GradientError("average_gradients: none of the model's parameters requires a gradient")
        statistics = dict(_statistics(self._model)) if job().size > 1 else {}
        local = {name: tr.zeros_like(x) if x.grad is None else x.grad for name, x in trained.items()}
        local |= {name: x if is_float(x.dtype) else x.astype(tr.float64) for name, x in statistics.items()}
        self._unused |= {x: _unused.watch(x) for x in trained.values()}
        flags = [self._unused[x].flag for x in trained.values()]
        local[USED] = tr.stack(list(map(_is_used, trained.values(), flags))).astype(tr.float32)
        means, total = average("average_gradients", local, weight)
        for number, (name, x) in enumerate(trained.items()):
            write_gradient(x, means[name])
            flags[number][...] = tr.asarray(means[USED][number] == 0, device=flags[number].device)
        with tr.no_grad():
            for name, buffer in statistics.items():
                value = means[name] if is_float(buffer.dtype) else tr.round(means[name])
                buffer[...] = tr.where(total > 0, value.astype(buffer.dtype), buffer)
        tr.eval([*statistics.values(), *flags])


def _is_used(parameter: Tensor, unused: Tensor) -> Tensor:
    """The zeros that an earlier average left for an unused parameter are still no gradient."""
    if parameter.grad is None:
        return tr.asarray(False, device=parameter.device)
    return ~tr.asarray(unused, device=parameter.device) | (parameter.grad != 0).any()


def _statistics(model: Module) -> Iterator[tuple[str, Tensor]]:
    for path, module in model.named_modules():
        for name, x in module.named_buffers(path, recurse=False):
            if name.rpartition(".")[2] in STATISTICS and module.training:
                yield name, x


def _outline(model: Module) -> Iterator[str]:
    """Everything but the values and the device, as phrases."""
    first_names: dict[Tensor, str] = {}
    for name, x in itertools.chain(
        model.named_parameters(remove_duplicate=False), model.named_buffers(remove_duplicate=False)
    ):
        if first_names.setdefault(x, name) != name:
            yield f"{name!r} tied to {first_names[x]!r}"
        else:
            yield f"{name!r} as {'trained' if x.requires_grad else 'fixed'} {x.dtype} of shape {x.shape}"
    for path, module in model.named_modules():
        options = re.sub(r" at 0x\w+", "", module.extra_repr())
        yield f"{repr(path) if path else 'the model'} as {type(module).__name__}({options})"


def require_alike(call: str, things: str, outline: Sequence[str]) -> None:
    """Raise on every rank if any rank's outline is not that of rank 0."""
    activity = f"comparing {things}"
    pairs = itertools.zip_longest(job().from_first(activity, lambda: outline), outline, fillvalue="no more")
    differences = job().gather(activity, next(((a, b) for a, b in pairs if a != b), None))
    for number, difference in enumerate(differences):
        if difference:
            raise ArgumentError(
                f"{call}: the ranks' {things} differ: rank 0 has {difference[0]}, "
                f"where rank {number} has {difference[1]}"
            )


def diverge() -> None:
    """Move `tr.random` to a stream that follows from its state and the rank. Rank 0 keeps its own."""
    if job().rank:
        entropy = np.random.SeedSequence([*random.get_state().values(), job().rank])
        random._shared._start(int(entropy.generate_state(1, np.uint64)[0]), random._shared._unseeded)
