"""`mx.model.FeedForward`, the interface that came before Module."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from treadle.compat._engine import PathLike
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import io, model
from treadle.compat.mxnet.base import as_list
from treadle.compat.mxnet.module._base import UNIFORM
from treadle.compat.mxnet.module._module import Module

# fmt: off
_OF_FIT = {
    "eval_data", "eval_metric", "epoch_end_callback", "batch_end_callback", "kvstore", "logger",
    "work_load_list", "eval_end_callback", "eval_batch_end_callback",
}
# fmt: on


class FeedForward(Partial):
    """Further keywords go to the optimizer. Data is an iterator of batches, or an array."""

    def __init__(
        self,
        symbol: Any,
        ctx: Any = None,
        num_epoch: int | None = None,
        epoch_size: int | None = None,
        optimizer: Any = "sgd",
        initializer: Any = UNIFORM,
        numpy_batch_size: int = 128,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_extra_params: bool = False,
        begin_epoch: int = 0,
        **kwargs: Any,
    ) -> None:
        self.symbol, self.ctx, self.arg_params, self.aux_params = symbol, ctx, arg_params, aux_params
        self.begin_epoch, self.num_epoch, self.epoch_size = begin_epoch, num_epoch, epoch_size
        self.optimizer, self.initializer, self.kwargs = optimizer, initializer, kwargs
        self.numpy_batch_size = numpy_batch_size
        self._predictor: Module | None = None

    def _batches(self, X: Any, y: Any = None, shuffle: bool = False) -> Any:
        if not hasattr(X, "shape"):
            return X
        label = next((x for x in self.symbol.list_arguments() if x.endswith("label")), "softmax_label")
        return io.NDArrayIter(X, y, min(len(X), self.numpy_batch_size), shuffle, label_name=label)

    def _module(self, batches: Any, logger: Any = None) -> Module:
        data, labels = ([x[0] for x in part or ()] for part in (batches.provide_data, batches.provide_label))
        return Module(self.symbol, data, labels, logger, self.ctx)

    def _ready(self, batches: Any) -> Module:
        if self._predictor is None or self._predictor.data_shapes != list(batches.provide_data):
            self._predictor = self._module(batches)
            self._predictor.bind(batches.provide_data, batches.provide_label, for_training=False)
        self._predictor.set_params(self.arg_params, self.aux_params)
        return self._predictor

    def fit(
        self,
        X: Any,
        y: Any = None,
        eval_data: Any = None,
        eval_metric: Any = "acc",
        epoch_end_callback: Any = None,
        batch_end_callback: Any = None,
        kvstore: Any = "local",
        logger: Any = None,
        work_load_list: Any = None,
        **options: Any,
    ) -> None:
        """The other options are those of `Module.fit`."""
        batches = self._batches(X, y, shuffle=True)
        module = self._module(batches, logger)
        module.fit(
            batches if self.epoch_size is None else io.ResizeIter(batches, self.epoch_size, False),
            self._batches(*eval_data) if isinstance(eval_data, list | tuple) else eval_data,
            eval_metric,
            epoch_end_callback,
            batch_end_callback,
            kvstore,
            self.optimizer,
            self.kwargs,
            initializer=self.initializer,
            arg_params=self.arg_params,
            aux_params=self.aux_params,
            allow_missing=True,
            begin_epoch=self.begin_epoch,
            num_epoch=self.num_epoch,
            **options,
        )
        self.arg_params, self.aux_params = module.get_params()

    def predict(self, X: Any, num_batch: int | None = None, *, reset: bool = True) -> Any:
        """A NumPy array for each output."""
        batches = self._batches(X)
        outputs = list(
            map(np.asarray, as_list(self._ready(batches).predict(batches, num_batch, reset=reset)))
        )
        return outputs[0] if len(outputs) == 1 else outputs

    def score(
        self,
        X: Any,
        eval_metric: Any = "acc",
        num_batch: int | None = None,
        batch_end_callback: Any = None,
        reset: bool = True,
    ) -> Any:
        values = [
            x for _, x in self._ready(X).score(X, eval_metric, num_batch, batch_end_callback, reset=reset)
        ]
        return values[0] if len(values) == 1 else values

    def save(self, prefix: PathLike, epoch: int | None = None, remove_amp_cast: bool = True) -> None:
        epoch = self.num_epoch or self.begin_epoch if epoch is None else epoch
        model.save_checkpoint(prefix, epoch, self.symbol, self.arg_params, self.aux_params)

    @classmethod
    def load(cls, prefix: PathLike, epoch: int, ctx: Any = None, **kwargs: Any) -> Self:
        symbol, arguments, states = model.load_checkpoint(prefix, epoch)
        return cls(symbol, ctx, arg_params=arguments, aux_params=states, begin_epoch=epoch, **kwargs)

    @classmethod
    def create(cls, symbol: Any, X: Any, y: Any = None, ctx: Any = None, **kwargs: Any) -> Self:
        """Make one and `fit` it."""
        made = cls(symbol, ctx, **{key: x for key, x in kwargs.items() if key not in _OF_FIT})
        made.fit(X, y, **{key: x for key, x in kwargs.items() if key in _OF_FIT})
        return made
