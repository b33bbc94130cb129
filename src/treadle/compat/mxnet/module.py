"""`mx.mod.Module`, for inference."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NoReturn, Self

from treadle import Tensor
from treadle.compat._engine import ArgumentError, PathLike, Shape, ShapeError, Staged, operand
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet import autograd, io, metric, model
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.base import MXNetError, NotImplementedByTreadle, as_list
from treadle.compat.mxnet.context import device_of, placed, usable
from treadle.compat.mxnet.ndarray._calls import require_array
from treadle.compat.mxnet.symbol import Symbol, _running
from treadle.compat.mxnet.symbol._nodes import ancestry, labels

__all__ = ["Module"]


def _refuse_training(*args: Any, **kwargs: Any) -> NoReturn:
    raise NotImplementedByTreadle(
        "training a Module (fit, backward, update, initializers) is not implemented: pass is_train=False to "
        "forward, or train the graph as a gluon.SymbolBlock"
    )


class Module(Partial):
    """A graph with its weights. They are constants of the plan, and so are folded and packed once."""

    def __init__(
        self,
        symbol: Symbol,
        data_names: Sequence[str] = ("data",),
        label_names: Sequence[str] | None = ("softmax_label",),
        logger: Any = None,
        context: Any = None,
        work_load_list: Any = None,
        fixed_param_names: Any = None,
    ) -> None:
        self._context, *_ = map(usable, as_list(context))
        _running.check(symbol._heads)
        variables = symbol.list_inputs()
        if unknown := [name for name in data_names if name not in variables]:
            raise ArgumentError(
                f"Module: data_names has {unknown}, but the graph begins with {variables[:3]}"
            )
        self.symbol, self.data_names, self.output_names = symbol, list(data_names), symbol.list_outputs()
        self.label_names = [name for name in label_names or () if name in variables]
        self.binded = self.params_initialized = False
        unread = labels(ancestry(symbol._heads))
        self._read_labels = [name for name in self.label_names if name not in unread]
        self._weight_names = [x for x in variables if x not in {*data_names, *self.label_names, *unread}]
        self._weights: dict[str, Tensor] = {}
        self._outputs: list[nd.NDArray] = []
        self._label_shapes: Sequence[Any] | None = None  # which scripts pass back to `bind`

    @classmethod
    def load(cls, prefix: PathLike, epoch: int, load_optimizer_states: bool = False, **kwargs: Any) -> Self:
        if load_optimizer_states:
            _refuse_training()
        symbol, arguments, states = model.load_checkpoint(prefix, epoch)
        module = cls(symbol, **kwargs)
        module.set_params(arguments, states)
        return module

    def save_checkpoint(self, prefix: PathLike, epoch: int) -> None:
        model.save_checkpoint(prefix, epoch, self.symbol, *self.get_params())

    def load_params(self, fname: PathLike) -> None:
        self.set_params(*model.read_params(fname))

    def bind(
        self,
        data_shapes: Sequence[Any],
        label_shapes: Sequence[Any] | None = None,
        for_training: bool = True,
        inputs_need_grad: bool = False,
        force_rebind: bool = False,
        shared_module: None = None,
        grad_req: str = "write",
    ) -> None:
        """Later batches may have other shapes than these. Options for gradients matter only to `backward`."""
        if shared_module is not None:
            raise NotImplementedByTreadle("bind: shared_module is not implemented; call set_params on each")
        given = {x[0]: x if isinstance(x, io.DataDesc) else io.DataDesc(*x) for x in data_shapes}
        if given.keys() != set(self.data_names):
            raise ArgumentError(f"bind: data_shapes has {list(given)}, but data_names is {self.data_names}")
        self.data_shapes = [given[name] for name in self.data_names]
        self._label_shapes, self.for_training, self.binded = label_shapes, for_training, True

    def reshape(self, data_shapes: Sequence[Any], label_shapes: Sequence[Any] | None = None) -> None:
        self.bind(data_shapes, label_shapes, self.for_training)

    @property
    def label_shapes(self) -> Sequence[Any] | None:
        return self._label_shapes

    @property
    def output_shapes(self) -> list[tuple[str, Shape]]:
        known = {name: x.shape for name, x in self._weights.items()}
        known |= dict([*self.data_shapes, *(self.label_shapes or ())])
        return list(zip(self.output_names, _running.infer(self.symbol._heads, known)[1], strict=True))

    def set_params(
        self,
        arg_params: Mapping[str, nd.NDArray],
        aux_params: Mapping[str, nd.NDArray] | None,
        allow_missing: bool = False,
        force_init: bool = True,
        allow_extra: bool = False,
    ) -> None:
        """Parameters that the graph does not read are passed over, as those of a head that was cut off."""
        if self.params_initialized and not force_init:
            return
        given = {**arg_params, **(aux_params or {})}
        if not allow_missing and (missing := [name for name in self._weight_names if name not in given]):
            raise MXNetError(
                f"set_params: {missing} have no value; if they are inputs, add them to data_names"
            )
        read = {
            x: require_array(f"set_params, for {x!r}", given[x]) for x in self._weight_names if x in given
        }
        weights = self._weights | {
            name: placed(x._tensor.detach().copy(), self._context) for name, x in read.items()
        }
        heads, names = self.symbol._heads, self.data_names + self._read_labels

        def function(*inputs: Tensor) -> list[Tensor]:
            return _running.run(heads, weights | dict(zip(names, inputs, strict=False)))

        self._weights, self._staged = weights, Staged(function, device_of(self._context))
        self.params_initialized = True

    def init_params(
        self,
        initializer: Any = None,
        arg_params: Mapping[str, nd.NDArray] | None = None,
        aux_params: Mapping[str, nd.NDArray] | None = None,
        allow_missing: bool = False,
        force_init: bool = False,
        allow_extra: bool = False,
    ) -> None:
        """`set_params`. Weights are drawn only for training, so there is no use for an initializer."""
        if initializer is not None or arg_params is None:
            _refuse_training()
        self.set_params(arg_params, aux_params, allow_missing, force_init, allow_extra)

    def get_params(self) -> tuple[model.Arrays, model.Arrays]:
        arrays = {name: nd.NDArray(x.detach().copy()) for name, x in self._weights.items()}
        states = {name: arrays.pop(name) for name in self.symbol.list_auxiliary_states() if name in arrays}
        return arrays, states

    def forward(self, data_batch: Any, is_train: bool | None = None) -> None:
        if not (self.binded and self.params_initialized):
            raise MXNetError("forward: call bind and set_params first")
        if self.for_training if is_train is None else is_train:
            _refuse_training()
        if len(data_batch.data) != len(self.data_names):
            raise ShapeError(f"forward: the batch has {len(data_batch.data)} arrays for {self.data_names}")
        pairs = zip(data_batch.data, self.data_shapes, strict=True)
        inputs = [nd.array(x, dtype=description.dtype) for x, description in pairs]
        given = dict(zip(self.label_names, getattr(data_batch, "label", None) or (), strict=False))
        inputs += [given[name] for name in self._read_labels if name in given]
        with autograd.pause():
            results = self._staged(*[x._tensor.numpy() for x in inputs])
        self._outputs = [nd.NDArray(operand(x), self._context) for x in results]

    def get_outputs(self, merge_multi_context: bool = True) -> list[Any]:
        return list(self._outputs) if merge_multi_context else [[x] for x in self._outputs]

    def iter_predict(
        self, eval_data: Any, num_batch: int | None = None, reset: bool = True
    ) -> Iterator[tuple[list[nd.NDArray], int, Any]]:
        """For each batch: its outputs without the padding, its number, and the batch itself."""
        if reset:
            eval_data.reset()
        for number, batch in enumerate(itertools.islice(eval_data, num_batch)):
            self.forward(batch, is_train=False)
            yield [x[: len(x) - (batch.pad or 0)] for x in self._outputs], number, batch

    def predict(
        self,
        eval_data: Any,
        num_batch: int | None = None,
        merge_batches: bool = True,
        reset: bool = True,
        always_output_list: bool = False,
    ) -> Any:
        """The outputs for an iterator of batches, or the first output for one array."""
        if hasattr(eval_data, "shape"):
            self.forward(io.DataBatch([eval_data]), is_train=False)
            return self._outputs[0]
        batches = [outputs for outputs, _, _ in self.iter_predict(eval_data, num_batch, reset)]
        if not merge_batches:
            return batches
        merged = [nd.concatenate(parts) for parts in zip(*batches, strict=True)]
        return merged[0] if len(merged) == 1 and not always_output_list else merged

    def update_metric(self, eval_metric: metric.EvalMetric, labels: Sequence[nd.NDArray]) -> None:
        eval_metric.update(labels, self._outputs)

    def score(
        self, eval_data: Any, eval_metric: Any, num_batch: int | None = None, *, reset: bool = True
    ) -> Any:
        """As in MXNet, the rows that pad the last batch are counted."""
        measure = metric.create(eval_metric)
        measure.reset()
        for _, _, batch in self.iter_predict(eval_data, num_batch, reset):
            self.update_metric(measure, batch.label)
        return measure.get_name_value()

    fit = backward = update = forward_backward = init_optimizer = _refuse_training


explain_module(__name__)
