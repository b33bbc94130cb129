"""Modules in a chain."""

from __future__ import annotations

import copy
import logging
from typing import Any, Self

from treadle.compat._engine import ArgumentError
from treadle.compat.mxnet.module._base import BaseModule


class SequentialModule(BaseModule):
    def __init__(self, logger: Any = logging) -> None:
        super().__init__(logger)
        self._modules: list[Any] = []
        self._labelled: list[Any] = []
        self._wired: list[Any] = []
        self.label_shapes: Any = None

    data_names = property(lambda self: self._modules[0].data_names if self._modules else [])
    output_names = property(lambda self: self._modules[-1].output_names if self._modules else [])
    data_shapes = property(lambda self: self._modules[0].data_shapes)
    output_shapes = property(lambda self: self._modules[-1].output_shapes)

    def add(self, module: Any, take_labels: bool = False, auto_wiring: bool = False) -> Self:
        """With `auto_wiring`, it takes the outputs before it in order, whatever their names."""
        self._modules.append(module)
        self._labelled += [module] * take_labels
        self._wired += [module] * auto_wiring
        self.binded = self.params_initialized = self.optimizer_initialized = False
        return self

    def bind(
        self,
        data_shapes: Any,
        label_shapes: Any = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: None = None,
        grad_req: Any = "write",
    ) -> None:
        if shared_module is not None or not self._modules:
            raise ArgumentError("bind: a SequentialModule needs modules of its own, and shares none")
        for number, module in enumerate(self._modules):
            if module in self._wired:
                data_shapes = [(name, x[1]) for name, x in zip(module.data_names, data_shapes, strict=True)]
            labels, passes_back = (
                label_shapes if module in self._labelled else None,
                for_training and number > 0,
            )
            module.bind(
                data_shapes,
                labels,
                for_training,
                inputs_need_grad or passes_back,
                force_rebind,
                None,
                grad_req,
            )
            data_shapes = module.output_shapes
        self.label_shapes = label_shapes if self._labelled else None
        self.for_training, self.inputs_need_grad, self.binded = for_training, inputs_need_grad, True

    def get_params(self) -> tuple[dict[str, Any], dict[str, Any]]:
        merged: tuple[dict[str, Any], dict[str, Any]] = {}, {}
        for module in self._modules:
            for whole, part in zip(merged, module.get_params(), strict=True):
                if twice := whole.keys() & part.keys():
                    raise ArgumentError(f"two modules have a parameter named {min(twice)!r}")
                whole.update(part)
        return merged

    def init_params(self, *args: Any, **kwargs: Any) -> None:
        for module in self._modules:
            module.init_params(*args, **kwargs)
        self.get_params()
        self.params_initialized = True

    def init_optimizer(self, *args: Any, **kwargs: Any) -> None:
        for module in self._modules:
            module.init_optimizer(*args, **kwargs)
        self.optimizer_initialized = True

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        batch = copy.copy(data_batch)
        for module in self._modules:
            module.forward(batch, is_train)
            batch.data = module.get_outputs()

    def backward(self, out_grads: Any = None) -> None:
        for module in self._modules[:0:-1]:
            module.backward(out_grads)
            out_grads = module.get_input_grads()
        self._modules[0].backward(out_grads)

    def update(self) -> None:
        for module in self._modules:
            module.update()

    def get_outputs(self, merge_multi_context: bool = True) -> Any:
        return self._modules[-1].get_outputs(merge_multi_context)

    def get_input_grads(self, merge_multi_context: bool = True) -> Any:
        return self._modules[0].get_input_grads(merge_multi_context)

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        for module in self._labelled:
            module.update_metric(eval_metric, labels, pre_sliced)

    def install_monitor(self, mon: Any) -> None:
        for module in self._modules:
            module.install_monitor(mon)
