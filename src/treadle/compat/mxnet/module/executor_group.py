"""An executor that knows which of its arrays are data, labels, states and weights."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

from treadle.compat._engine import ArgumentError, Shape
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet import autograd
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.base import as_list
from treadle.compat.mxnet.context import Context
from treadle.compat.mxnet.io import DataDesc
from treadle.compat.mxnet.symbol import Symbol, _running
from treadle.compat.mxnet.symbol._executor import Executor
from treadle.compat.mxnet.symbol._nodes import ancestry, labels
from treadle.compat.mxnet.symbol._passes import store

__all__ = ["DataParallelExecutorGroup"]


def described(shapes: Sequence[Any] | None) -> list[DataDesc]:
    return [x if isinstance(x, DataDesc) else DataDesc(*x) for x in shapes or ()]


class DataParallelExecutorGroup(Partial):
    """The first context takes the whole batch, since its threads already share the work."""

    def __init__(
        self,
        symbol: Symbol,
        contexts: Sequence[Context],
        workload: Any,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None,
        param_names: Sequence[str],
        for_training: bool,
        inputs_need_grad: bool,
        shared_group: DataParallelExecutorGroup | None = None,
        logger: Any = None,
        fixed_param_names: Sequence[str] | None = None,
        grad_req: Any = "write",
        state_names: Sequence[str] | None = None,
        group2ctxs: Any = None,
    ) -> None:
        self.symbol, self.contexts, self.for_training = symbol, contexts, for_training
        self.arg_names, self.aux_names = symbol.list_arguments(), symbol.list_auxiliary_states()
        self.param_names, self.state_names = list(param_names), list(state_names or ())
        self.output_names, self._unread = symbol.list_outputs(), labels(ancestry(symbol._heads))
        self._describe(data_shapes, label_shapes)

        if isinstance(grad_req, list | tuple):
            self.grad_req = dict(zip(self.arg_names, grad_req, strict=True))
        else:
            trained = {*param_names, *self.data_names * inputs_need_grad} - {*(fixed_param_names or ())}
            usual, own = ("write", grad_req) if isinstance(grad_req, Mapping) else (grad_req, {})
            self.grad_req = {x: own.get(x, usual if x in trained else "null") for x in self.arg_names}
        if not for_training:
            self.grad_req = dict.fromkeys(self.arg_names, "null")

        inputs = [x for x in (*self.data_shapes, *self.label_shapes) if x.name in self.arg_names]
        same_batch = shared_group is not None and shared_group.batch_size == self.batch_size
        executor = self._executor = symbol.simple_bind(
            contexts[0],
            self.grad_req,
            {x.name: x.dtype for x in inputs},
            shared_arg_names=self.param_names + self.state_names * same_batch,
            shared_exec=shared_group.execs[0] if shared_group else None,
            **{x.name: x.shape for x in inputs},
        )
        if not for_training:
            executor._only_inputs = [name for name in self.arg_names if name not in {*param_names}]
        self.execs: list[Executor] = [executor]
        self.param_arrays = [[executor.arg_dict[name]] for name in param_names]
        self.grad_arrays = [[executor.grad_dict[name]] for name in param_names]
        self.aux_arrays = [[x] for x in executor.aux_arrays]

    def _describe(self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None) -> None:
        self.data_shapes, self.label_shapes = described(data_shapes), described(label_shapes)
        self.data_names, self.label_names = (
            [x.name for x in part] for part in (self.data_shapes, self.label_shapes)
        )
        axes = [(x.shape, DataDesc.get_batch_axis(x.layout)) for x in self.data_shapes]
        self.batch_size = next((shape[axis] for shape, axis in axes if axis >= 0), 1)

    def _inferred(self) -> tuple[dict[str, Shape], list[Shape | None]]:
        known = {name: self._executor.arg_dict[name].shape for name in self.param_names}
        return _running.infer(self.symbol._heads, known | dict([*self.data_shapes, *self.label_shapes]))

    def reshape(self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None) -> None:
        """Inputs take the shapes of each batch, so only those that no batch fills need new ones."""
        self._describe(data_shapes, label_shapes)
        given = {*self.param_names, *self.data_names, *self.label_names, *self._unread}
        if others := [name for name in self.arg_names if name not in given]:
            shapes = self._inferred()[0]
            for name in others:
                if (array := self._executor.arg_dict[name]).shape != shapes[name]:
                    store(array, nd.zeros(shapes[name], dtype=array.dtype)._tensor)

    def get_output_shapes(self) -> list[tuple[str, Any]]:
        return list(zip(self.output_names, self._inferred()[1], strict=True))

    def set_params(self, arg_params: Mapping[str, Any], aux_params: Any, allow_extra: bool = False) -> None:
        self._executor.copy_params_from(arg_params, aux_params, allow_extra)

    def get_params(self, arg_params: dict[str, Any], aux_params: dict[str, Any]) -> None:
        """Put copies into these dicts."""
        arg_params.update({name: self._executor.arg_dict[name].detach().copy() for name in self.param_names})
        aux_params.update({name: x.detach().copy() for name, x in self._executor.aux_dict.items()})

    def load(self, data_batch: Any) -> None:
        given = zip(self.label_names, getattr(data_batch, "label", None) or (), strict=False)
        with autograd.pause():
            for name, x in [*zip(self.data_names, data_batch.data, strict=True), *given]:
                if (array := self._executor.arg_dict.get(name)) is not None:
                    store(array, nd.array(x, dtype=array.dtype)._tensor)

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        self.load(data_batch)
        self._executor.forward(self.for_training if is_train is None else is_train)

    def backward(self, out_grads: Any = None) -> None:
        if not self.for_training:
            raise ArgumentError("backward: bind with for_training=True")
        self._executor.backward(out_grads)

    def _handed_out(self, arrays: Sequence[Any], merged: bool, axes: Sequence[int] = ()) -> list[Any]:
        """Copies: whole, or as the part of the batch that each context would have had."""
        if merged:
            return [None if x is None else x.copy() for x in arrays]
        parts = []
        for x, axis in zip(arrays, axes or [0] * len(arrays), strict=True):
            size, step = x.shape[axis], math.ceil(x.shape[axis] / len(self.contexts))
            parts.append(
                [x.slice_axis(axis, start, min(start + step, size)) for start in range(0, size, step)]
            )
        return parts

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        axes = (
            []
            if merge_multi_context
            else [DataDesc.get_batch_axis(x.attr("__layout__")) for x in self.symbol]
        )
        return self._handed_out(self._executor.outputs, merge_multi_context, axes)

    def get_input_grads(self, merge_multi_context: bool = True) -> list[Any]:
        return self._handed_out([self._executor.grad_dict[x] for x in self.data_names], merge_multi_context)

    def get_states(self, merge_multi_context: bool = True) -> list[Any]:
        return self._handed_out([self._executor.arg_dict[x] for x in self.state_names], merge_multi_context)

    def set_states(self, states: Sequence[Any] | None = None, value: float | None = None) -> None:
        if (states is None) == (value is None):
            raise ArgumentError("set_states: give either states or a value")
        for number, name in enumerate(self.state_names):
            new = value if states is None else nd.concatenate(as_list(states[number]))
            self._executor.arg_dict[name][:] = new

    def update_metric(self, eval_metric: Any, labels: Any, pre_sliced: bool = False) -> None:
        labels = list(map(nd.concatenate, zip(*labels, strict=True))) if pre_sliced else labels or ()
        names = self.label_names or map(str, range(len(labels)))
        outputs = dict(zip(self.output_names, self.get_outputs(), strict=True))
        eval_metric.update_dict(dict(zip(names, labels, strict=False)), outputs)

    def install_monitor(self, mon: Any) -> None:
        mon.install(self._executor)


explain_module(__name__)
