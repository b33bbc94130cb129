"""Applying an optimizer to parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import treadle as tr
from treadle import FormatError
from treadle.compat._engine import ArgumentError, ArgumentTypeError, GradientError, PathLike, trees
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import autograd
from treadle.compat.mxnet import ndarray as nd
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
        self._states: dict[int, Any] = {}

    @property
    def learning_rate(self) -> float:
        return self.optimizer.learning_rate

    def set_learning_rate(self, lr: float) -> None:
        self.optimizer.set_learning_rate(lr)

    def allreduce_grads(self) -> None:
        """With one context, each gradient is already the whole sum."""

    def _state(self, index: int) -> Any:
        if index not in self._states:
            self._states[index] = self.optimizer.create_state(index, self._params[index].data())
        return self._states[index]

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
        written = []
        with autograd.pause():
            for index, parameter in trained.items():
                if parameter not in stale:
                    self.optimizer.update(index, parameter.data(), parameter.grad(), self._state(index))
                    parameter.data()._fresh_grad = False
                    written += [parameter.data(), *_arrays(self._state(index))]
        tr.eval([x._tensor for x in written])

    update = step

    def _named_states(self, indices: Sequence[int]) -> dict[str, nd.NDArray]:
        return {f"{index}.{n}": x for index in indices for n, x in enumerate(_arrays(self._state(index)))}

    def save_states(self, fname: PathLike) -> None:
        """Write the optimizer's state and its counts of updates as a .params file, where MXNet pickles."""
        counts = [self.optimizer._index_update_count.get(index, -1) for index in self._params]
        nd.save(fname, self._named_states(list(self._states)) | {"counts": nd.array(counts, dtype="int64")})

    def load_states(self, fname: PathLike) -> None:
        saved = nd.load(fname)
        if (
            not isinstance(saved, dict)
            or "counts" not in saved
            or saved["counts"].shape != (len(self._params),)
        ):
            raise FormatError(f"{fname} is not the state of a Trainer of {len(self._params)} parameters")
        counts = {index: n for index, n in enumerate(saved.pop("counts").asnumpy().tolist()) if n >= 0}
        targets = self._named_states(list(counts))
        if {name: x.shape for name, x in targets.items()} != {name: x.shape for name, x in saved.items()}:
            raise FormatError(f"{fname} is not the state of {type(self.optimizer).__name__} for these shapes")
        for name, target in targets.items():
            saved[name].copyto(target)
        self._states = {index: self._states[index] for index in counts}
        self.optimizer._index_update_count = counts
        self.optimizer.num_update = max(counts.values(), default=self.optimizer.begin_num_update)


def _arrays(state: Any) -> list[nd.NDArray]:
    return [x for x in trees.flatten(state)[0] if isinstance(x, nd.NDArray)]
