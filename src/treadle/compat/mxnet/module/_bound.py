"""A Module's graph, its shapes and its weights."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Sequence
from typing import Any, Self

from treadle.compat._engine import ArgumentError, PathLike
from treadle.compat.mxnet import autograd, model
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.base import MXNetError, NotImplementedByTreadle, as_list
from treadle.compat.mxnet.context import usable
from treadle.compat.mxnet.initializer import InitDesc
from treadle.compat.mxnet.module._base import UNIFORM, BaseModule
from treadle.compat.mxnet.module.executor_group import DataParallelExecutorGroup
from treadle.compat.mxnet.ndarray._calls import require_array
from treadle.compat.mxnet.symbol import Symbol, _running
from treadle.compat.mxnet.symbol._nodes import ancestry, labels

Names = Sequence[str] | None


class BoundModule(BaseModule):
    def __init__(
        self,
        symbol: Symbol,
        data_names: Names = ("data",),
        label_names: Names = ("softmax_label",),
        logger: Any = logging,
        context: Any = None,
        work_load_list: Any = None,
        fixed_param_names: Names = None,
        state_names: Names = None,
        group2ctxs: Any = None,
        compression_params: Any = None,
    ) -> None:
        super().__init__(logger)
        if compression_params:
            raise NotImplementedByTreadle("Module: compression_params is not implemented")
        _running.check(symbol._heads)
        self._symbol, self._context = symbol, list(map(usable, as_list(context)))
        self._data_names, self._label_names = list(data_names or ()), list(label_names or ())
        self._state_names, self._fixed_param_names = list(state_names or ()), list(fixed_param_names or ())
        arguments = symbol.list_arguments()
        if unknown := {*self._data_names, *self._state_names, *self._fixed_param_names} - {*arguments}:
            raise ArgumentError(f"Module: the graph has no {min(unknown)!r}; it begins with {arguments[:3]}")
        inputs = {*self._data_names, *self._label_names, *self._state_names, *labels(ancestry(symbol._heads))}
        self._param_names = [name for name in arguments if name not in inputs]
        self._aux_names, self._output_names = symbol.list_auxiliary_states(), symbol.list_outputs()
        self._exec_group: Any = None
        self._label_shapes: Any = None  # which scripts pass back to `bind`
        self._loaded: tuple[model.Arrays, model.Arrays] = {}, {}
        """The parameters, until it is bound."""
        self._states_file: str | None = None

    data_names = property(lambda self: self._data_names)
    label_names = property(lambda self: self._label_names)
    output_names = property(lambda self: self._output_names)
    data_shapes = property(lambda self: self._group("data_shapes", params=False).data_shapes)
    label_shapes = property(lambda self: self._group("label_shapes", params=False).label_shapes or None)
    output_shapes = property(lambda self: self._group("output_shapes", params=False).get_output_shapes())
    _arg_params = property(lambda self: self.get_params()[0])
    _aux_params = property(lambda self: self.get_params()[1])

    def _group(self, subject: str, params: bool = True) -> Any:
        self._require(subject, params)
        return self._exec_group

    @classmethod
    def load(cls, prefix: PathLike, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Self:
        symbol, arguments, states = model.load_checkpoint(prefix, epoch)
        module = cls(symbol, **kwargs)
        module._loaded, module.params_initialized = (arguments, states), True
        module._states_file = f"{prefix}-{epoch:04}.states" if load_optimizer_states else None
        return module

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: BoundModule | None = None,
        grad_req: Any = "write",
    ) -> None:
        """Later batches may have other shapes. A `shared_module` lends its weights and optimizer."""
        if self.binded and not force_rebind:
            self.logger.warning("Already bound, ignoring bind()")
            return
        if sorted(given := [x[0] for x in data_shapes]) != sorted(self._data_names):
            raise ArgumentError(f"bind: data_shapes has {given}, but data_names is {self._data_names}")
        group = DataParallelExecutorGroup(
            *(self._symbol, self._context, None, data_shapes, label_shapes, self._param_names),
            for_training=for_training,
            inputs_need_grad=inputs_need_grad,
            shared_group=shared_module._group("bind, for shared_module") if shared_module else None,
            fixed_param_names=self._fixed_param_names,
            grad_req=grad_req,
            state_names=self._state_names,
        )
        if shared_module is None and self.params_initialized:
            self._require_all("bind", kept := self.get_params())
            group.set_params(*kept, allow_extra=True)
        self._exec_group, self._label_shapes, self._grad_req = group, label_shapes, grad_req
        self.for_training, self.inputs_need_grad, self.binded = for_training, inputs_need_grad, True
        self.params_initialized |= shared_module is not None
        self._loaded = {}, {}
        if shared_module is not None and shared_module.optimizer_initialized:
            self.borrow_optimizer(shared_module)

    def reshape(self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None = None) -> None:
        self._group("reshape", params=False).reshape(data_shapes, label_shapes)
        self._label_shapes = label_shapes or self._label_shapes

    def get_params(self) -> tuple[model.Arrays, model.Arrays]:
        """Copies of the weights, and of the auxiliary states."""
        arguments, states = map(dict, self._loaded)
        if self.binded or not self.params_initialized:
            self._group("get_params").get_params(arguments, states)
        return arguments, states

    def _require_all(self, subject: str, given: Sequence[Any]) -> None:
        pairs = zip((self._param_names, self._aux_names), given, strict=True)
        if missing := [x for names, values in pairs for x in names if values is not None and x not in values]:
            raise MXNetError(
                f"{subject}: {missing} have no value; if they are inputs, add them to data_names"
            )

    def init_params(
        self,
        initializer: Any = UNIFORM,
        arg_params: Any = None,
        aux_params: Any = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """The initializer fills what is not given. Values that the graph does not read are passed over."""
        if self.params_initialized and not force_init:
            warnings.warn(
                "Parameters already initialized and force_init=False: the call is ignored", stacklevel=3
            )
            return
        given = {**(arg_params or {}), **(aux_params or {})}
        if not allow_missing:
            self._require_all(
                "set_params", [None if initializer and x is None else given for x in (arg_params, aux_params)]
            )
        names = sorted(self._param_names) + sorted(self._aux_names)
        values = {x: require_array(f"set_params, for {x!r}", given[x]) for x in names if x in given}
        if not self.binded and len(values) == len(names):
            arguments, states = (
                {x: values[x].copy() for x in part} for part in (self._param_names, self._aux_names)
            )
            self._loaded, self.params_initialized = (arguments, states), True
            return
        executor = self._group("init_params", params=False).execs[0]
        arrays, attributes = executor.arg_dict | executor.aux_dict, self._symbol.attr_dict()
        with autograd.pause():
            for name in [x for x in names if x not in values and initializer is not None]:
                initializer(InitDesc(name, attributes.get(name)), fresh := nd.zeros_like(arrays[name]))
                values[name] = fresh
        executor.copy_params_from(values)
        self.params_initialized = True

    def set_params(
        self,
        arg_params: Any,
        aux_params: Any,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """With `allow_missing`, a name that the graph lacks is an error, unless `allow_extra`."""
        extra = {*(arg_params or ()), *(aux_params or ())} - {*self._symbol.list_inputs()}
        if extra and allow_missing and not allow_extra:
            raise ArgumentError(f"set_params: the graph has no {min(extra)!r}; pass allow_extra=True")
        self.init_params(None, arg_params, aux_params, allow_missing, force_init)
