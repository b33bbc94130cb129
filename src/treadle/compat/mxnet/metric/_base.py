"""What every metric has, and metrics that are made of others or of a function."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from treadle.compat._engine import ShapeError, UnsupportedError
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import autograd
from treadle.compat.mxnet._registry import Registry
from treadle.compat.mxnet.base import as_list

Names = Iterable[str] | None


def check_label_shapes(labels: Any, preds: Any, wrap: bool = False, shape: bool = False) -> tuple[Any, Any]:
    left, right = (x.shape if shape else len(x) for x in (labels, preds))
    if left != right:
        raise ShapeError(
            f"labels of {'shape' if shape else 'length'} {left} do not match {right} predictions"
        )
    return (as_list(labels), as_list(preds)) if wrap else (labels, preds)


class EvalMetric(Partial):
    """`sum_metric / num_inst`. Subclass it and define `update`, which adds to both.

    The global figures cover a whole epoch, where the local ones start again at each `reset_local`.
    """

    def __init__(
        self, name: str, output_names: Names = None, label_names: Names = None, **kwargs: Any
    ) -> None:
        """Subclasses pass on their own options as `kwargs`, for `get_config`."""
        self.name, self.output_names, self.label_names = str(name), output_names, label_names
        self._has_global_stats, self._kwargs = kwargs.pop("has_global_stats", False), kwargs
        self.reset()

    def get_config(self) -> dict[str, Any]:
        names = {"name": self.name, "output_names": self.output_names, "label_names": self.label_names}
        return {**self._kwargs, "metric": type(self).__name__, **names}

    def reset(self) -> None:
        self.global_sum_metric, self.global_num_inst = 0.0, 0
        EvalMetric.reset_local(self)

    def reset_local(self) -> None:
        self.sum_metric, self.num_inst = 0.0, 0

    def update(self, labels: Any, preds: Any) -> None:
        raise UnsupportedError(f"{type(self).__name__} must define update(self, labels, preds)")

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        """Update from arrays by name: those of `label_names` and `output_names`, or all."""
        labels, preds = (
            [arrays[name] for name in (arrays if names is None else names)]
            for arrays, names in ((label, self.label_names), (pred, self.output_names))
        )
        self.update(labels, preds)

    def _value(self, total: Any, count: int) -> Any:
        return total / count if count else math.nan

    def get(self) -> tuple[Any, Any]:
        return self.name, self._value(self.sum_metric, self.num_inst)

    def get_global(self) -> tuple[Any, Any]:
        if not self._has_global_stats:
            return self.get()
        return self.name, self._value(self.global_sum_metric, self.global_num_inst)

    def get_name_value(self) -> list[tuple[str, float]]:
        return list(zip(*map(as_list, self.get()), strict=False))

    def get_global_name_value(self) -> list[tuple[str, float]]:
        if not self._has_global_stats:
            return self.get_name_value()
        return list(zip(*map(as_list, self.get_global()), strict=False))

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"


_registry = Registry(EvalMetric, "metric")
register, alias = _registry.register, _registry.alias


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    if isinstance(metric, list):
        return CompositeEvalMetric([create(x, *args, **kwargs) for x in metric])
    if callable(metric):
        return CustomMetric(metric, *args, **kwargs)
    return _registry.build(metric, *args, **kwargs)


class Paired(EvalMetric):
    """A metric that takes each array of labels with its predictions. Its options become attributes."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """The options."""

    def __init__(self, name: str, output_names: Names, label_names: Names, **options: Any) -> None:
        vars(self).update(options)
        super().__init__(name, output_names, label_names, has_global_stats=True, **options)

    def _measure(self, label: Any, pred: Any) -> None:
        raise NotImplementedError

    def _add(self, total: Any, count: int) -> None:
        self.sum_metric += total
        self.global_sum_metric += total
        self.num_inst += count
        self.global_num_inst += count

    def _pairs(self, labels: Any, preds: Any) -> Iterable[tuple[Any, Any]]:
        labels, preds = as_list(labels), as_list(preds)
        if len(labels) != len(preds):
            raise ShapeError(
                f"{self.name}: got {len(labels)} arrays of labels, but {len(preds)} of predictions"
            )
        return zip(labels, preds, strict=True)

    def update(self, labels: Any, preds: Any) -> None:
        with autograd.pause():
            for label, pred in self._pairs(labels, preds):
                self._measure(label, pred)

    def _like(self, label: Any, pred: Any) -> Any:
        if label.size != pred.size:
            raise ShapeError(
                f"{self.name}: labels of shape {label.shape} do not match {pred.shape} predictions"
            )
        return label.as_in_context(pred.context).reshape(pred.shape)


@register
@alias("composite")
class CompositeEvalMetric(EvalMetric):
    def __init__(
        self,
        metrics: Iterable[Any] | None = None,
        name: str = "composite",
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        self.metrics = list(map(create, metrics or ()))
        super().__init__(name, output_names, label_names, has_global_stats=True)

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def get_metric(self, index: int) -> EvalMetric:
        return self.metrics[index]

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"metrics": [x.get_config() for x in self.metrics]}

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def reset_local(self) -> None:
        for metric in self.metrics:
            metric.reset_local()

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def update_dict(self, label: Mapping[str, Any], pred: Mapping[str, Any]) -> None:
        labels, preds = (
            {name: x for name, x in arrays.items() if names is None or name in names}
            for arrays, names in ((label, self.label_names), (pred, self.output_names))
        )
        for metric in self.metrics:
            metric.update_dict(labels, preds)

    def get(self) -> tuple[Any, Any]:
        return _joined([x.get() for x in self.metrics])

    def get_global(self) -> tuple[Any, Any]:
        return _joined([x.get_global() for x in self.metrics])


def _joined(results: list[tuple[Any, Any]]) -> tuple[Any, Any]:
    names, values = ([x for result in results for x in as_list(result[side])] for side in (0, 1))
    return names, values


@register
class CustomMetric(Paired):
    """`feval(label, pred)` gets NumPy arrays. It gives a batch's score, or a sum and a count."""

    def __init__(
        self,
        feval: Callable[[Any, Any], Any],
        name: str | None = None,
        allow_extra_outputs: bool = False,
        output_names: Names = None,
        label_names: Names = None,
    ) -> None:
        own = getattr(feval, "__name__", "custom")
        super().__init__(name or (f"custom({own})" if "<" in own else own), output_names, label_names)
        self._feval, self._allow_extra_outputs = feval, allow_extra_outputs

    def get_config(self) -> dict[str, Any]:
        raise UnsupportedError("a CustomMetric holds a function, so it has no config")

    def _pairs(self, labels: Any, preds: Any) -> Iterable[tuple[Any, Any]]:
        return (
            zip(labels, preds, strict=False) if self._allow_extra_outputs else super()._pairs(labels, preds)
        )

    def _measure(self, label: Any, pred: Any) -> None:
        result = self._feval(label.asnumpy(), pred.asnumpy())
        self._add(*(result if isinstance(result, tuple) else (result, 1)))


def np(
    numpy_feval: Callable[[Any, Any], Any], name: str | None = None, allow_extra_outputs: bool = False
) -> CustomMetric:
    return CustomMetric(numpy_feval, name, allow_extra_outputs)
