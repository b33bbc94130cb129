"""The Module: one graph."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Sequence
from typing import Any, Self

import treadle as tr
from treadle.compat._engine import ArgumentError, PathLike, Replayed, ShapeError
from treadle.compat.mxnet import autograd, io, model
from treadle.compat.mxnet import kvstore as stores
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet import optimizer as optimizers
from treadle.compat.mxnet.base import MXNetError, NotImplementedByTreadle, as_list
from treadle.compat.mxnet.context import usable
from treadle.compat.mxnet.initializer import InitDesc
from treadle.compat.mxnet.module._base import SLOW_SGD, UNIFORM, BaseModule
from treadle.compat.mxnet.module._updating import Update
from treadle.compat.mxnet.module.executor_group import DataParallelExecutorGroup, described
from treadle.compat.mxnet.ndarray._calls import require_array
from treadle.compat.mxnet.symbol import Symbol, _running
from treadle.compat.mxnet.symbol._nodes import ancestry, labels

Names = Sequence[str] | None


def _like(descriptions: Sequence[io.DataDesc], arrays: Sequence[Any]) -> list[io.DataDesc]:
    pairs = zip(descriptions, arrays, strict=False)
    return [io.DataDesc(old.name, x.shape, old.dtype, old.layout) for old, x in pairs]


class Module(BaseModule):
    """Bound only for inference, its weights are constants of the plan, and so are folded and packed once."""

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
        self._updating: tuple[Any, Update, Replayed] | None = None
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

    def save_checkpoint(
        self, prefix: PathLike, epoch: int, save_optimizer_states: bool = False, remove_amp_cast: bool = True
    ) -> None:
        model.save_checkpoint(prefix, epoch, self._symbol, *self.get_params())
        if save_optimizer_states:
            self.save_optimizer_states(f"{prefix}-{epoch:04}.states")

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: Module | None = None,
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
