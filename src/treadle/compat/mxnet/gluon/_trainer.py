"""Applying an optimizer to parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.compat._engine import (
    ArgumentError,
    PathLike,
    as_path,
    reporting,
)
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import autograd
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet import optimizer as optimizers
from treadle.compat.mxnet.base import NotImplementedByTreadle
from treadle.compat.mxnet.gluon._errors import InputError, StaleGradientError
from treadle.compat.mxnet.gluon.parameter import Parameter, ParameterDict
from treadle.compat.mxnet.optimizer import _saving


class Trainer(Partial):
    """A parameter in several contexts is updated once, from the sum of its gradients, and then copied."""

    _kvstore, _update_on_kvstore = None, False

    def __init__(
        self,
        params: Mapping[str, Parameter] | Sequence[Parameter],
        optimizer: str | optimizers.Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: Any = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        store = getattr(kvstore, "type", kvstore)
        if store not in (None, "device", "local", "nccl") or compression_params:
            raise NotImplementedByTreadle(
                f"Trainer: kvstore={store!r} with {compression_params=} is not implemented"
            )
        listed = (
            [params[name] for name in sorted(params)] if isinstance(params, dict | ParameterDict) else params
        )
        if not isinstance(listed, list | tuple) or not all(isinstance(x, Parameter) for x in listed):
            raise InputError(f"Trainer: needs net.collect_params(), not a {type(params).__name__}")
        self._params: list[Parameter] = list(dict.fromkeys(listed))
        self.optimizer = self._optimizer = optimizers.create(optimizer, **(optimizer_params or {}))
        self.optimizer.param_dict = dict(enumerate(self._params))
        self._scale = self.optimizer.rescale_grad
        self._updater = optimizers.get_updater(self.optimizer)
        self._updaters = [self._updater]  # where scripts look for the states

    @property
    def learning_rate(self) -> float:
        return self.optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self.optimizer.set_learning_rate(lr)

    def allreduce_grads(self) -> None:
        """Give each context the sum of the gradients."""
        with autograd.pause():
            for parameter in self._params:
                if len(parameter._contexts) > 1 and (gradients := parameter._grad):
                    total = nd.add_n(*[x.as_in_context(gradients[0].context) for x in gradients])
                    for gradient in gradients:
                        total.copyto(gradient)

    def _fresh(self, batch_size: float, ignore_stale_grad: bool) -> dict[int, Parameter]:
        if not batch_size > 0:
            raise ArgumentError(f"step: batch_size must be positive, not {batch_size}")
        fresh = {}
        for index, parameter in enumerate(self._params):
            reached = [x._fresh_grad for x in parameter._data or ()]
            if parameter.grad_req != "null" and not (ignore_stale_grad or (reached and all(reached))):
                raise StaleGradientError(
                    f"step: backward() has not reached {parameter.name} since the last step; "
                    "if it is meant to go unused, pass ignore_stale_grad=True"
                )
            if parameter.grad_req != "null" and any(reached):
                fresh[index] = parameter
        return fresh

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Update each parameter from its gradient, divided by `batch_size`."""
        fresh = self._fresh(batch_size, ignore_stale_grad)
        self.allreduce_grads()
        self._apply(fresh, batch_size)

    def update(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """The part of `step` that follows `allreduce_grads`."""
        self._apply(self._fresh(batch_size, ignore_stale_grad), batch_size)

    def _apply(self, fresh: dict[int, Parameter], batch_size: float) -> None:
        self.optimizer.rescale_grad = self._scale / batch_size
        weights = [x.list_data()[0] for x in fresh.values()]
        self._updater(list(fresh), [x.grad for x in weights], weights)
        with autograd.pause():
            for weight, parameter in zip(weights, fresh.values(), strict=True):
                for copy in parameter.list_data():
                    if copy is not weight:
                        weight.copyto(copy)
                    copy._fresh_grad = False

    def save_states(self, fname: PathLike) -> None:
        """Write the optimizer's states, settings and counts as a .params file, where MXNet pickles."""
        _saving.save(fname, self._updater.states, self.optimizer)

    def load_states(self, fname: PathLike) -> None:
        with reporting("read", fname):
            data = as_path("load_states", fname).read_bytes()
        self._updater._load(data, {index: x._data[0] for index, x in enumerate(self._params) if x._data})
