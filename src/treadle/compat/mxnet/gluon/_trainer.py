"""Applying an optimizer to parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.compat._engine import (
    ArgumentError,
    ArgumentTypeError,
    GradientError,
    PathLike,
    as_path,
    replacing,
    reporting,
)
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import optimizer as optimizers
from treadle.compat.mxnet.base import NotImplementedByTreadle
from treadle.compat.mxnet.gluon.parameter import Parameter, ParameterDict


class Trainer(Partial):
    def __init__(
        self,
        params: Mapping[str, Parameter] | Sequence[Parameter],
        optimizer: str | optimizers.Optimizer,
        optimizer_params: Mapping[str, Any] | None = None,
        kvstore: str | None = "device",
        compression_params: Any = None,
        update_on_kvstore: bool | None = None,
    ) -> None:
        if kvstore not in (None, "device", "local", "nccl") or compression_params:
            raise NotImplementedByTreadle(
                f"Trainer: {kvstore=} with {compression_params=} is not implemented"
            )
        listed = (
            [params[name] for name in sorted(params)] if isinstance(params, dict | ParameterDict) else params
        )
        if not isinstance(listed, list | tuple) or not all(isinstance(x, Parameter) for x in listed):
            raise ArgumentTypeError(f"Trainer: needs net.collect_params(), not a {type(params).__name__}")
        self._params: dict[int, Parameter] = dict(enumerate(dict.fromkeys(listed)))
        self.optimizer = self._optimizer = optimizers.create(optimizer, **(optimizer_params or {}))
        self.optimizer.param_dict = self._params
        self._scale = self.optimizer.rescale_grad
        self._updater = optimizers.get_updater(self.optimizer)

    @property
    def learning_rate(self) -> float:
        return self.optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self.optimizer.set_learning_rate(lr)

    def allreduce_grads(self) -> None:
        """With one context, each gradient is already the whole sum."""

    def step(self, batch_size: float, ignore_stale_grad: bool = False) -> None:
        """Update each parameter from its gradient, divided by `batch_size`."""
        if not batch_size > 0:
            raise ArgumentError(f"step: batch_size must be positive, not {batch_size}")
        trained = {index: x for index, x in self._params.items() if x.grad_req != "null"}
        stale = [x for x in trained.values() if x._data is None or not x._data._fresh_grad]
        if stale and not ignore_stale_grad:
            raise GradientError(
                f"step: backward() has not reached {stale[0].name} since the last step; "
                "if it is meant to go unused, pass ignore_stale_grad=True"
            )
        self.optimizer.rescale_grad = self._scale / batch_size
        fresh = {index: x for index, x in trained.items() if x not in stale}
        self._updater(list(fresh), [x.grad() for x in fresh.values()], [x.data() for x in fresh.values()])
        for parameter in fresh.values():
            parameter.data()._fresh_grad = False

    update = step

    def save_states(self, fname: PathLike) -> None:
        """Write the optimizer's states, settings and counts as a .params file, where MXNet pickles."""
        with replacing(as_path("save_states", fname)) as draft:
            draft.write_bytes(self._updater.get_states(dump_optimizer=True))

    def load_states(self, fname: PathLike) -> None:
        with reporting("read", fname):
            data = as_path("load_states", fname).read_bytes()
        self._updater._load(data, {n: x.data() for n, x in self._params.items() if x._data is not None})
