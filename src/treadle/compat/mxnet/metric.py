"""Running averages of how well predictions match labels."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any

from treadle.compat._engine import ShapeError, UnsupportedError
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet import autograd
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet._names import Catalog
from treadle.compat.mxnet.base import as_list

# fmt: off
__all__ = [
    "MAE", "MSE", "RMSE", "Accuracy", "CompositeEvalMetric", "CrossEntropy", "CustomMetric", "EvalMetric",
    "Loss", "TopKAccuracy", "create", "register",
]
# fmt: on


class EvalMetric(Partial):
    """`sum_metric / num_inst`. Subclass it and define `update`, which adds to both."""

    def __init__(self, name: str, output_names: Any = None, label_names: Any = None, **kwargs: Any) -> None:
        """Subclasses pass on their own options as `kwargs`, which MXNet only records."""
        if output_names is not None or label_names is not None:
            raise UnsupportedError(f"{name}: choosing by output_names or label_names is not implemented")
        self.name = name
        self.reset()

    def reset(self) -> None:
        self.sum_metric, self.num_inst = 0.0, 0

    def _scores(self, label: Any, pred: Any) -> Any:
        """An array of the values to average."""
        raise UnsupportedError(f"{type(self).__name__} must define update(self, labels, preds)")

    def _add(self, scores: Any) -> None:
        self.sum_metric += float(scores.astype("float64").sum().asscalar())
        self.num_inst += scores.size

    def _measure(self, label: Any, pred: Any) -> None:
        self._add(self._scores(label, pred))

    def update(self, labels: Any, preds: Any) -> None:
        labels, preds = as_list(labels), as_list(preds)
        if len(labels) != len(preds):
            raise ShapeError(
                f"{self.name}: got {len(labels)} arrays of labels, but {len(preds)} of predictions"
            )
        with autograd.pause():
            for label, pred in zip(labels, preds, strict=True):
                self._measure(label, pred)

    def _like(self, label: Any, pred: Any) -> Any:
        if label.size != pred.size:
            raise ShapeError(
                f"{self.name}: labels of shape {label.shape} do not match {pred.shape} predictions"
            )
        return label.reshape(pred.shape)

    def get(self) -> tuple[Any, Any]:
        return self.name, self.sum_metric / self.num_inst if self.num_inst else math.nan

    def get_name_value(self) -> list[tuple[str, float]]:
        return list(zip(*map(as_list, self.get()), strict=True))

    def __str__(self) -> str:
        return f"EvalMetric: {dict(self.get_name_value())}"


_catalog = Catalog(EvalMetric, "metric")
register = _catalog.register


def create(metric: Any, *args: Any, **kwargs: Any) -> EvalMetric:
    if isinstance(metric, list):
        return CompositeEvalMetric(metric)
    return (
        CustomMetric(metric, *args, **kwargs)
        if callable(metric)
        else _catalog.create(metric, *args, **kwargs)
    )


class CompositeEvalMetric(EvalMetric):
    def __init__(self, metrics: Iterable[Any] | None = None, name: str = "composite") -> None:
        self.metrics = list(map(create, metrics or ()))
        super().__init__(name)

    def add(self, metric: Any) -> None:
        self.metrics.append(create(metric))

    def reset(self) -> None:
        for metric in self.metrics:
            metric.reset()

    def update(self, labels: Any, preds: Any) -> None:
        for metric in self.metrics:
            metric.update(labels, preds)

    def get(self) -> tuple[Any, Any]:
        pairs = [pair for metric in self.metrics for pair in metric.get_name_value()]
        return [name for name, _ in pairs], [value for _, value in pairs]


class CustomMetric(EvalMetric):
    """`feval(label, pred)` gets NumPy arrays. It gives a batch's score, or a sum and a count."""

    def __init__(self, feval: Callable[[Any, Any], Any], name: str | None = None) -> None:
        own = getattr(feval, "__name__", "custom")
        super().__init__(name or (f"custom({own})" if "<" in own else own))
        self._feval = feval

    def _measure(self, label: Any, pred: Any) -> None:
        result = self._feval(label.asnumpy(), pred.asnumpy())
        total, count = result if isinstance(result, tuple) else (result, 1)
        self.sum_metric += total
        self.num_inst += count


@register
class Accuracy(EvalMetric):
    """Predictions are scores along `axis`, or classes if they have the labels' shape."""

    def __init__(self, axis: int = 1, name: str = "accuracy") -> None:
        super().__init__(name)
        self.axis = axis

    def _scores(self, label: Any, pred: Any) -> Any:
        classes = (pred if pred.shape == label.shape else pred.argmax(axis=self.axis)).astype("int32")
        return classes == self._like(label, classes).astype("int32")


@register
class TopKAccuracy(EvalMetric):
    def __init__(self, top_k: int = 1, name: str = "top_k_accuracy") -> None:
        super().__init__(f"{name}_{top_k}")
        self.top_k = top_k

    def _scores(self, label: Any, pred: Any) -> Any:
        best = pred.topk(k=min(self.top_k, pred.shape[-1]), dtype="int32")
        return (best == self._like(label, best[..., :1]).astype("int32")).max(axis=-1)


@register
class CrossEntropy(EvalMetric):
    """Predictions are probabilities."""

    def __init__(self, eps: float = 1e-12, name: str = "cross-entropy") -> None:
        super().__init__(name)
        self.eps = eps

    def _scores(self, label: Any, pred: Any) -> Any:
        return -(pred.pick(self._like(label, pred[..., 0])) + self.eps).log()


@register
class MAE(EvalMetric):
    """As with MSE and RMSE, each batch counts once whatever its size."""

    def __init__(self, name: str | None = None) -> None:
        super().__init__(name or type(self).__name__.lower())

    def _errors(self, label: Any, pred: Any) -> Any:
        return self._like(label, pred).astype("float64") - pred.astype("float64")

    def _scores(self, label: Any, pred: Any) -> Any:
        return self._errors(label, pred).abs().mean()


@register
class MSE(MAE):
    def _scores(self, label: Any, pred: Any) -> Any:
        return self._errors(label, pred).square().mean()


@register
class RMSE(MSE):
    def _scores(self, label: Any, pred: Any) -> Any:
        return super()._scores(label, pred).sqrt()


@register
class Loss(EvalMetric):
    """The mean of the "predictions" themselves."""

    def __init__(self, name: str = "loss") -> None:
        super().__init__(name)

    def update(self, labels: Any, preds: nd.NDArray | list[nd.NDArray]) -> None:
        with autograd.pause():
            for loss in as_list(preds):
                self._add(loss)


_catalog.classes.update(acc=Accuracy, ce=CrossEntropy, top_k_acc=TopKAccuracy, top_k_accuracy=TopKAccuracy)

explain_module(__name__)
