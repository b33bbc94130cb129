"""The Module: its optimizer, and the steps that it takes."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import treadle as tr
from treadle.compat._engine import PathLike, Replayed, ShapeError
from treadle.compat.mxnet import io, model
from treadle.compat.mxnet import kvstore as stores
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet import optimizer as optimizers
from treadle.compat.mxnet.base import MXNetError
from treadle.compat.mxnet.module._base import SLOW_SGD
from treadle.compat.mxnet.module._bound import BoundModule
from treadle.compat.mxnet.module._updating import Update
from treadle.compat.mxnet.module.executor_group import described


def _like(descriptions: Sequence[io.DataDesc], arrays: Sequence[Any]) -> list[io.DataDesc]:
    pairs = zip(descriptions, arrays, strict=False)
    return [io.DataDesc(old.name, x.shape, old.dtype, old.layout) for old, x in pairs]


class Module(BoundModule):
    """Bound only for inference, its weights are constants of the plan, and so are folded and packed once."""

    _updating: tuple[Any, Update, Replayed] | None = None

    def save_checkpoint(
        self, prefix: PathLike, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        model.save_checkpoint(prefix, epoch, self._symbol, *self.get_params())
        if save_optimizer_states:
            self.save_optimizer_states(f"{prefix}-{epoch:04}.states")

    def init_optimizer(
        self,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = SLOW_SGD,
        force_init: bool = False,
    ) -> None:
        """An optimizer that is given by name divides the gradients by the batch size."""
        scale, names = 1 / self._group("init_optimizer").batch_size, dict(enumerate(self._param_names))
        if self.optimizer_initialized and not force_init:
            self.logger.warning("optimizer already initialized, ignoring...")
            return
        store = stores.create(kvstore if isinstance(kvstore, str) else "local")
        if isinstance(optimizer, str):
            options = {"rescale_grad": scale, **dict(optimizer_params)}
            optimizer = optimizers.create(optimizer, sym=self._symbol, param_idx2name=names, **options)
        elif optimizer.rescale_grad != scale:
            warnings.warn(
                f"rescale_grad is {optimizer.rescale_grad}, not 1 / batch_size. Is this intended?",
                stacklevel=3,
            )
        optimizer.idx2name = optimizer.idx2name or names
        store.set_optimizer(optimizer)
        self._kvstore, self._optimizer, self._updater = store, optimizer, store._updater
        self._indices, self.optimizer_initialized = {name: index for index, name in names.items()}, True
        if self._states_file is not None:
            self.load_optimizer_states(self._states_file)
            self._states_file = None

    def borrow_optimizer(self, shared_module: Module) -> None:
        shared_module._require("borrow_optimizer", optimizer=True)
        for name in ("_kvstore", "_optimizer", "_updater", "_indices", "optimizer_initialized"):
            setattr(self, name, getattr(shared_module, name))

    def save_optimizer_states(self, fname: PathLike) -> None:
        self._require("save_optimizer_states", optimizer=True)
        self._kvstore.save_optimizer_states(fname)

    def load_optimizer_states(self, fname: PathLike) -> None:
        self._require("load_optimizer_states", optimizer=True)
        self._kvstore.load_optimizer_states(fname)

    def _fitted_to(self, data_batch: Any) -> Any:
        """Take the shapes of a batch, and give it as one batch if it came in parts."""
        group = self._group("forward")
        if isinstance(data_batch, list):
            parts = ([getattr(x, kind, None) or () for x in data_batch] for kind in ("data", "label"))
            joined = (list(map(nd.concatenate, zip(*x, strict=True))) for x in parts)
            data_batch = io.DataBatch(next(joined), next(joined))
        if len(data_batch.data) != len(group.data_shapes):
            raise ShapeError(f"forward: the batch has {len(data_batch.data)} arrays for {group.data_names}")
        data = _like(group.data_shapes, data_batch.data)
        named = described(self._label_shapes or [(name, ()) for name in self._label_names])
        label = _like(named, getattr(data_batch, "label", None) or ())
        if data != group.data_shapes or (label and label != group.label_shapes):
            group.reshape(data, label)
        return data_batch

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._group("forward").forward(self._fitted_to(data_batch), is_train)

    def _expect_backward(self) -> None:
        self._group("forward_backward").execs[0]._backward_follows = True

    def forward_backward(self, data_batch: Any) -> None:
        """Both passes are one plan."""
        self._expect_backward()
        super().forward_backward(data_batch)

    def backward(self, out_grads: Any = None) -> None:
        self._group("backward").backward(out_grads)

    def _update(self) -> tuple[Update, Replayed]:
        self._require("update", optimizer=True)
        executor = self._exec_group.execs[0]
        if self._updating is None or self._updating[0] != (executor, self._updater):
            names = [name for name in self._param_names if executor.grad_dict[name] is not None]
            indices = [self._indices.setdefault(name, len(self._indices)) for name in names]
            gradients, weights = (
                [arrays[x] for x in names] for arrays in (executor.grad_dict, executor.arg_dict)
            )
            update = Update(self._updater, indices, gradients, weights)
            self._updating = (executor, self._updater), update, Replayed(update.repeatable)
        return self._updating[1:]

    def update(self) -> None:
        update, replayed = self._update()
        if update.is_steady():
            with tr.no_grad():
                replayed()
        else:
            self._updater(update.indices, update.gradients, update.weights)

    def _train_on(self, data_batch: Any) -> None:
        """One plan takes the whole step, unless Python has to see its parts."""
        executor, (update, _) = self._exec_group.execs[0], self._update()
        watched = (
            executor._stepwise or executor._watcher or self.inputs_need_grad or self._is_customized(Module)
        )
        if watched or not update.is_steady():
            super()._train_on(data_batch)
        else:
            self._exec_group.load(self._fitted_to(data_batch))
            executor._train(update.repeatable)

    def get_outputs(self, merge_multi_context: bool = True) -> Any:
        return self._group("get_outputs").get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> Any:
        if not self.inputs_need_grad:
            raise MXNetError("get_input_grads: bind with inputs_need_grad=True")
        return self._group("get_input_grads").get_input_grads(merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> Any:
        return self._group("get_states").get_states(merge_multi_context)

    def set_states(self, states: Any = None, value: float | None = None) -> None:
        self._group("set_states").set_states(states, value)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        self._group("update_metric").update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        self._group("install_monitor", params=False).install_monitor(mon)
