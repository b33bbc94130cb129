"""Metrics that are a mean over samples, or over batches."""

import math
from collections.abc import Iterable
from typing import Any

from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.base import as_list
from treadle.compat.mxnet.metric._base import Names, Paired, alias, register


class _Mean(Paired):
    def __init__(
        self, name: str | None = None, output_names: Names = None, label_names: Names = None, **options: Any
    ) -> None:
        super().__init__(name or type(self).__name__.lower(), output_names, label_names, **options)

    def _scores(self, label: Any, pred: Any) -> Any:
        """An array of the values to average."""
        raise NotImplementedError

    def _measure(self, label: Any, pred: Any) -> None:
        scores = self._scores(label, pred)
        self._add(_total(scores), scores.size)


def _total(scores: Any) -> float:
    return float(scores.astype("float64").sum().asscalar())


@register
@alias("acc")
class Accuracy(_Mean):
    """Predictions are scores along `axis`, or classes if they have the labels' shape."""

    def __init__(self, axis: int = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, axis=axis, **kwargs)

    def _scores(self, label: Any, pred: Any) -> Any:
        classes = (pred if pred.shape == label.shape else pred.argmax(axis=self.axis)).astype("int32")
        return classes == self._like(label, classes).astype("int32")


@register
@alias("top_k_acc", "top_k_accuracy")
class TopKAccuracy(_Mean):
    def __init__(self, top_k: int = 1, name: str = "top_k_accuracy", *args: Any, **kwargs: Any) -> None:
        super().__init__(f"{name}_{top_k}", *args, top_k=top_k, **kwargs)

    def _scores(self, label: Any, pred: Any) -> Any:
        best = pred.topk(k=min(self.top_k, pred.shape[-1]), dtype="int32")
        return (best == self._like(label, best[..., :1]).astype("int32")).max(axis=-1)


@register
@alias("ce")
class CrossEntropy(_Mean):
    """Predictions are probabilities."""

    _name = "cross-entropy"

    def __init__(self, eps: float = 1e-12, name: str | None = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(name or self._name, *args, eps=eps, **kwargs)

    def _scores(self, label: Any, pred: Any) -> Any:
        return -(pred.pick(self._like(label, pred[..., 0])) + self.eps).log()


@register
@alias("nll_loss")
class NegativeLogLikelihood(CrossEntropy):
    _name = "nll-loss"


@register
class Perplexity(_Mean):
    """The exponential of the cross-entropy, over the labels that are not `ignore_label`."""

    def __init__(self, ignore_label: int | None, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, ignore_label=ignore_label, axis=axis, **kwargs)

    def _measure(self, label: Any, pred: Any) -> None:
        label = self._like(label, pred.slice_axis(self.axis, 0, 1)).astype("int32")
        likelihood = pred.pick(label, axis=self.axis, keepdims=True).astype("float32")
        counted = nd.ones_like(label) if self.ignore_label is None else label != self.ignore_label
        losses = nd.where(counted, -nd.maximum(likelihood, 1e-10).log(), nd.zeros_like(likelihood))
        total, count = nd.concat(*[x.astype("float64").sum() for x in (losses, counted)], dim=0).asnumpy()
        self._add(float(total), int(count))

    def _value(self, total: Any, count: int) -> Any:
        return math.exp(super()._value(total, count))


@register
class MAE(_Mean):
    """As with MSE and RMSE, each batch counts once whatever its size."""

    def _errors(self, label: Any, pred: Any) -> Any:
        """A vector stands for a column, which broadcasts."""
        label, pred = (x.reshape(-1, 1) if x.ndim == 1 else x for x in (label, pred))
        label = self._like(label, pred) if label.size == pred.size else label.as_in_context(pred.context)
        return label.astype("float64") - pred.astype("float64")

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
class Loss(_Mean):
    """The mean of the "predictions" themselves."""

    def _pairs(self, labels: Any, preds: Any) -> Iterable[tuple[Any, Any]]:
        return [(None, x) for x in as_list(preds)]

    def _scores(self, label: Any, pred: Any) -> Any:
        return pred


@register
class Torch(Loss):
    """Loss, under another name."""


@register
class Caffe(Loss):
    """Loss, under another name."""
