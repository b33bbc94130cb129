"""Training, scoring and predicting, in terms of the steps that each kind of module defines."""

from __future__ import annotations

import itertools
import logging
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from treadle.compat._engine import ArgumentError, PathLike
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import initializer, io, metric, model
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.base import MXNetError, as_list

UNIFORM = initializer.Uniform(0.01)
SLOW_SGD = (("learning_rate", 0.01),)


def _notify(callbacks: Any, *arguments: Any) -> None:
    for callback in as_list(callbacks or []):
        callback(*arguments)


class BaseModule(Partial):
    """A subclass defines `bind`, `init_params`, `init_optimizer`, `forward`, `backward`, `update`,
    `update_metric`, `get_outputs` and `get_params`."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """Those steps."""

    def __init__(self, logger: Any = logging) -> None:
        self.logger, self._total_exec_bytes = logger or logging, 0
        self._symbol: Any = None
        self.binded = self.params_initialized = self.optimizer_initialized = False
        self.for_training = self.inputs_need_grad = False

    @property
    def symbol(self) -> Any:
        return self._symbol

    def _require(self, subject: str, params: bool = True, optimizer: bool = False) -> None:
        steps = {
            "bind": self.binded,
            "init_params or set_params": self.params_initialized or not params,
            "init_optimizer": self.optimizer_initialized or not optimizer,
        }
        if lacking := [step for step, done in steps.items() if not done]:
            raise MXNetError(f"{subject}: call {' and '.join(lacking)} first")

    def prepare(self, data_batch: Any, sparse_row_id_fn: Any = None) -> None:
        """Called with each batch ahead of its turn."""

    def forward_backward(self, data_batch: Any) -> None:
        self.forward(data_batch, is_train=True)
        self.backward()

    def _train_on(self, data_batch: Any) -> None:
        self.forward_backward(data_batch)
        self.update()

    def _is_customized(self, kind: type) -> bool:
        """Whether a program has replaced a part of the step that `kind` defines."""
        parts = "forward", "backward", "forward_backward", "update"
        return any(x in vars(self) or getattr(type(self), x) is not getattr(kind, x) for x in parts)

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        self.init_params(None, arg_params, aux_params, allow_missing, force_init, allow_extra)

    def save_params(self, fname: PathLike) -> None:
        model.write_params(fname, *self.get_params())

    def load_params(self, fname: PathLike) -> None:
        self.set_params(*model.read_params(fname))

    def _measure(self, eval_metric: Any, batch: Any) -> None:
        if isinstance(batch, list):
            self.update_metric(eval_metric, [part.label for part in batch], pre_sliced=True)
        else:
            self.update_metric(eval_metric, batch.label)

    def _forward_each(self, eval_data: Any, num_batch: int | None, reset: bool) -> Iterator[tuple[int, Any]]:
        if reset:
            eval_data.reset()
        for number, batch in enumerate(itertools.islice(eval_data, num_batch)):
            self.prepare(batch)
            self.forward(batch, is_train=False)
            yield number, batch

    def score(
        self,
        eval_data: Any,
        eval_metric: Any,
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        score_end_callback: Any = None,
        reset: bool = True,
        epoch: int = 0,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """As in MXNet, the rows that pad the last batch are counted."""
        eval_metric, nbatch = metric.create(eval_metric), -1
        eval_metric.reset()
        for nbatch, eval_batch in self._forward_each(eval_data, num_batch, reset):
            self._measure(eval_metric, eval_batch)
            _notify(batch_end_callback, model.BatchEndParam(epoch, nbatch, eval_metric, locals()))
        _notify(score_end_callback, model.BatchEndParam(epoch, nbatch + 1, eval_metric, locals()))
        return eval_metric.get_name_value()

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True, sparse_row_id_fn: Any = None
    ) -> Iterator[tuple[list[nd.NDArray], int, Any]]:
        """For each batch: its outputs without the padding, its number, and the batch itself."""
        for number, batch in self._forward_each(eval_data, num_batch, reset):
            yield [x[: len(x) - (batch.pad or 0)].copy() for x in self.get_outputs()], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
        sparse_row_id_fn: Any = None,
    ) -> Any:
        """The outputs for an iterator of batches, or the first output for one array."""
        if hasattr(eval_data, "shape"):
            self.forward(io.DataBatch([eval_data]), is_train=False)
            return self.get_outputs()[0]
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset)]
        if not merge_batches:
            return batches
        merged = [nd.concatenate(parts) for parts in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def fit(
        self,
        train_data: Any,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        optimizer: Any = "sgd",
        optimizer_params: Any = SLOW_SGD,
        eval_end_callback: Any = None,
        eval_batch_end_callback: Any = None,
        initializer: Any = UNIFORM,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_rebind: bool = False,
        force_init: bool = False,
        begin_epoch: int = 0,
        num_epoch: int | None = None,
        validation_metric: Any = None,
        monitor: Any = None,
        sparse_row_id_fn: Any = None,
    ) -> None:
        """Bind, initialize what is not yet, and train. Callbacks find the batch in `locals["data_batch"]`."""
        if num_epoch is None:
            raise ArgumentError("fit: give num_epoch")
        self.bind(
            train_data.provide_data, train_data.provide_label, for_training=True, force_rebind=force_rebind
        )
        if monitor is not None:
            self.install_monitor(monitor)
        self.init_params(initializer, arg_params, aux_params, allow_missing, force_init)
        self.init_optimizer(kvstore, optimizer, optimizer_params)
        validation_metric, eval_metric = validation_metric or eval_metric, metric.create(eval_metric)

        for epoch in range(begin_epoch, num_epoch):
            start = time.time()
            eval_metric.reset()
            figures = []
            for nbatch, data_batch in enumerate(train_data):
                if monitor is not None:
                    monitor.tic()
                self.prepare(data_batch)
                self._train_on(data_batch)
                self._measure(eval_metric, data_batch)
                if monitor is not None:
                    monitor.toc_print()
                figures = eval_metric.get_global_name_value()  # before a callback resets them
                _notify(batch_end_callback, model.BatchEndParam(epoch, nbatch, eval_metric, locals()))
            for name, value in figures:
                self.logger.info("Epoch[%d] Train-%s=%f", epoch, name, value)
            self.logger.info("Epoch[%d] Time cost=%.3f", epoch, time.time() - start)
            _notify(epoch_end_callback, epoch, self.symbol, *self.get_params())
            if eval_data is not None:
                callbacks = eval_batch_end_callback, eval_end_callback
                for name, value in self.score(eval_data, validation_metric, None, *callbacks, epoch=epoch):
                    self.logger.info("Epoch[%d] Validation-%s=%f", epoch, name, value)
            train_data.reset()
