"""A graph for each length of input, all with the same weights."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable
from typing import Any, Self

from treadle.compat._engine import ArgumentError, PathLike
from treadle.compat.mxnet import model
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.module._base import BaseModule
from treadle.compat.mxnet.module._module import Module
from treadle.compat.mxnet.name import NameManager

_OF_THE_CURRENT = """
    backward data_names data_shapes get_input_grads get_outputs get_states label_shapes output_names
    output_shapes set_states symbol update update_metric
"""


class BucketingModule(BaseModule):
    """`sym_gen(bucket_key)` gives a symbol, its data's names and its labels'. The options are Module's."""

    def __init__(
        self,
        sym_gen: Callable[[Any], Any],
        default_bucket_key: Any = None,
        logger: Any = logging,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(logger)
        if default_bucket_key is None:
            raise ArgumentError("BucketingModule: give default_bucket_key")
        self._sym_gen, self._default_bucket_key, self._options = sym_gen, default_bucket_key, (args, kwargs)
        self._monitor: Any = None
        self._default = self._curr_module = self._module_for(default_bucket_key)
        self._buckets, self._curr_bucket_key = {default_bucket_key: self._default}, default_bucket_key

    def _module_for(self, bucket_key: Any) -> Module:
        with NameManager():  # so that unnamed layers get the same weights in every bucket
            symbol, data_names, label_names = self._sym_gen(bucket_key)
        return Module(symbol, data_names, label_names, self.logger, *self._options[0], **self._options[1])

    def _on_default(self, method: str, *args: Any, **kwargs: Any) -> None:
        """The default bucket owns the weights and the optimizer."""
        getattr(self._default, method)(*args, **kwargs)
        for flag in (
            "binded",
            "for_training",
            "inputs_need_grad",
            "params_initialized",
            "optimizer_initialized",
        ):
            setattr(self, flag, getattr(self._default, flag))

    def bind(self, *args: Any, **kwargs: Any) -> None:
        before = self._default._exec_group
        self._on_default("bind", *args, **kwargs)
        if self._default._exec_group is not before:
            self._buckets = {self._default_bucket_key: self._default}
            self.switch_bucket(self._default_bucket_key, None)

    def init_params(self, *args: Any, **kwargs: Any) -> None:
        self._on_default("init_params", *args, **kwargs)

    def set_params(self, *args: Any, **kwargs: Any) -> None:
        self._on_default("set_params", *args, **kwargs)

    def get_params(self) -> Any:
        return self._default.get_params()

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        self._on_default("init_optimizer", *args, **kwargs)
        for module in self._buckets.values():
            module.borrow_optimizer(self._default)

    def switch_bucket(self, bucket_key: Any, data_shapes: Any, label_shapes: Any = None) -> None:
        if bucket_key not in self._buckets:
            self._require("switch_bucket")
            module, modes = self._module_for(bucket_key), (self.for_training, self.inputs_need_grad)
            module.bind(data_shapes, label_shapes, *modes, False, self._default, self._default._grad_req)
            if self._monitor is not None:
                module.install_monitor(self._monitor)
            self._buckets[bucket_key] = module
        self._curr_module, self._curr_bucket_key = self._buckets[bucket_key], bucket_key

    def _switched(self, batch: Any) -> Module:
        self.switch_bucket(batch.bucket_key, batch.provide_data, batch.provide_label)
        return self._curr_module

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self._switched(data_batch).forward(data_batch, is_train)

    def forward_backward(self, data_batch: Any) -> None:
        self._switched(data_batch)._expect_backward()
        super().forward_backward(data_batch)

    def _train_on(self, data_batch: Any) -> None:
        if self._is_customized(BucketingModule):
            super()._train_on(data_batch)
        else:
            self._switched(data_batch)._train_on(data_batch)

    def install_monitor(self, mon: Any) -> None:
        self._monitor = mon
        for module in self._buckets.values():
            module.install_monitor(mon)

    def save_checkpoint(self, prefix: PathLike, epoch: int, remove_amp_cast: bool = False) -> None:
        """The weights, each bucket's graph, and the list of buckets."""
        graphs = {f"{prefix}-{key}-symbol.json": module.symbol for key, module in self._buckets.items()}
        arguments, states = self.get_params()
        model.write_together(f"{prefix}-{epoch:04}.params", arguments, states, graphs)
        nd.save(f"{prefix}.buckets", nd.array(list(self._buckets), dtype="int32"))

    @classmethod
    def load(
        cls, prefix: PathLike, epoch: int, sym_gen: Any = None, default_bucket_key: Any = None, **kwargs: Any
    ) -> Self:
        module = cls(sym_gen, default_bucket_key, **kwargs)
        module.set_params(*model.load_params(prefix, epoch))
        return module


def _of_the_current(name: str, self: BucketingModule) -> Any:
    return getattr(self._curr_module, name)


for _name in _OF_THE_CURRENT.split():
    setattr(BucketingModule, _name, property(functools.partial(_of_the_current, _name)))
