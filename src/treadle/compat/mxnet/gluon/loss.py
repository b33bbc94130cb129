"""Losses. Each gives one value for each sample, and may be weighted by a `sample_weight` that broadcasts."""

import math
from typing import Any

from treadle.compat._engine import ArgumentError
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon._hybrid import HybridBlock

# fmt: off
__all__ = [
    "CTCLoss",
    "CosineEmbeddingLoss",
    "HingeLoss",
    "HuberLoss",
    "KLDivLoss",
    "L1Loss",
    "L2Loss",
    "LogisticLoss",
    "Loss",
    "PoissonNLLLoss",
    "SDMLLoss",
    "SigmoidBCELoss",
    "SigmoidBinaryCrossEntropyLoss",
    "SoftmaxCELoss",
    "SoftmaxCrossEntropyLoss",
    "SquaredHingeLoss",
    "TripletLoss",
]
# fmt: on

_TINY = 1e-12


class Loss(HybridBlock):
    def __init__(self, weight: float | None = None, batch_axis: int = 0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._weight, self._batch_axis = weight, batch_axis

    def _summary(self) -> str:
        return f"batch_axis={self._batch_axis}, w={self._weight}"

    def _mean(self, F: Any, loss: Any, sample_weight: Any) -> Any:
        weighted = _apply_weighting(F, loss, self._weight, sample_weight)
        return F.mean(weighted, axis=self._batch_axis, exclude=True)


# Users' own losses import this function and the next by these names.
def _apply_weighting(F: Any, loss: Any, weight: float | None = None, sample_weight: Any = None) -> Any:
    if sample_weight is not None:
        loss = F.broadcast_mul(loss, sample_weight)
    return loss if weight is None else loss * weight


def _reshape_like(F: Any, x: Any, y: Any) -> Any:
    return F.reshape_like(x, y)


def _softplus(F: Any, x: Any) -> Any:
    return F.Activation(x, act_type="softrelu")


class _Elementwise(Loss):
    """A loss whose label has one element for each of the prediction's."""

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        raise NotImplementedError

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        return self._mean(F, self._each(F, pred, _reshape_like(F, label, pred)), sample_weight)


class L2Loss(_Elementwise):
    """Half the squared error."""

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(label - pred) / 2


class L1Loss(_Elementwise):
    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.abs(label - pred)


class HuberLoss(_Elementwise):
    def __init__(self, rho: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._rho = rho

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        error = F.abs(label - pred)
        return F.where(error > self._rho, error - self._rho / 2, F.square(error) / (2 * self._rho))


class HingeLoss(_Elementwise):
    def __init__(self, margin: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._margin = margin

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.relu(self._margin - pred * label)


class SquaredHingeLoss(HingeLoss):
    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        return F.square(super()._each(F, pred, label))


class LogisticLoss(_Elementwise):
    """Labels are -1 and 1 where `label_format` is "signed", and 0 and 1 where it is "binary"."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, label_format: str = "signed", **kwargs: Any
    ) -> None:
        if label_format not in ("signed", "binary"):
            raise ArgumentError(f"LogisticLoss: {label_format=} is neither 'signed' nor 'binary'")
        super().__init__(weight, batch_axis, **kwargs)
        self._signed = label_format == "signed"

    def _each(self, F: Any, pred: Any, label: Any) -> Any:
        positive = (label + 1) / 2 if self._signed else label
        return positive * _softplus(F, -pred) + (1 - positive) * _softplus(F, pred)


class SigmoidBinaryCrossEntropyLoss(Loss):
    def __init__(self, from_sigmoid: bool = False, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._from_sigmoid = from_sigmoid

    def hybrid_forward(
        self, F: Any, pred: Any, label: Any, sample_weight: Any = None, pos_weight: Any = None
    ) -> Any:
        label = _reshape_like(F, label, pred)
        if self._from_sigmoid:
            if_true, if_false = -F.log(pred + _TINY), -F.log(1 - pred + _TINY)
        else:
            if_true, if_false = _softplus(F, -pred), _softplus(F, pred)
        loss = _apply_weighting(F, label * if_true, None, pos_weight) + (1 - label) * if_false
        return self._mean(F, loss, sample_weight)


class SoftmaxCrossEntropyLoss(Loss):
    """With `from_logits`, the prediction is taken to be log-probabilities already."""

    def __init__(
        self, axis: int = -1, sparse_label: bool = True, from_logits: bool = False, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self._axis, self._sparse_label, self._from_logits = axis, sparse_label, from_logits

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        if self._sparse_label:
            likelihood = F.pick(logs, label, axis=self._axis, keepdims=True)
        else:
            likelihood = F.sum(logs * _reshape_like(F, label, logs), axis=self._axis, keepdims=True)
        return self._mean(F, -likelihood, sample_weight)


class KLDivLoss(Loss):
    """Unlike the other losses, it sums over the elements of a sample."""

    def __init__(self, from_logits: bool = True, axis: int = -1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._from_logits, self._axis = from_logits, axis

    def hybrid_forward(self, F: Any, pred: Any, label: Any, sample_weight: Any = None) -> Any:
        logs = pred if self._from_logits else F.log_softmax(pred, axis=self._axis)
        terms = _apply_weighting(F, label * (F.log(label + _TINY) - logs), self._weight, sample_weight)
        return F.sum(terms, axis=self._batch_axis, exclude=True)


class TripletLoss(Loss):
    def __init__(self, margin: float = 1, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, pred: Any, positive: Any, negative: Any) -> Any:
        near, far = (F.square(_reshape_like(F, x, pred) - pred) for x in (positive, negative))
        excess = F.sum(near - far, axis=self._batch_axis, exclude=True)
        return _apply_weighting(F, F.relu(excess + self._margin), self._weight)


class CTCLoss(Loss):
    """The blank is the last class, and labels are padded with -1."""

    def __init__(
        self, layout: str = "NTC", label_layout: str = "NT", weight: float | None = None, **kwargs: Any
    ) -> None:
        if layout not in ("NTC", "TNC") or label_layout not in ("NT", "TN"):
            raise ArgumentError(f"CTCLoss: needs NTC or TNC with NT or TN, not {layout} with {label_layout}")
        super().__init__(weight, label_layout.index("N"), **kwargs)
        self._layout = layout

    def hybrid_forward(
        self,
        F: Any,
        pred: Any,
        label: Any,
        pred_lengths: Any = None,
        label_lengths: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        loss = F.CTCLoss(
            F.swapaxes(pred, 0, 1) if self._layout == "NTC" else pred,
            F.swapaxes(label, 0, 1) if self._batch_axis else label,
            pred_lengths,
            label_lengths,
            use_data_lengths=pred_lengths is not None,
            use_label_lengths=label_lengths is not None,
            blank_label="last",
        )
        return _apply_weighting(F, loss, self._weight, sample_weight)


class PoissonNLLLoss(Loss):
    """Unlike the other losses, it is one mean over the whole batch."""

    def __init__(
        self,
        weight: float | None = None,
        from_logits: bool = True,
        batch_axis: int = 0,
        compute_full: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._from_logits, self._compute_full = from_logits, compute_full

    def hybrid_forward(
        self, F: Any, pred: Any, target: Any, sample_weight: Any = None, epsilon: float = 1e-8
    ) -> Any:
        target = _reshape_like(F, target, pred)
        loss = F.exp(pred) - target * pred if self._from_logits else pred - target * F.log(pred + epsilon)
        if self._compute_full:  # Stirling's formula for the factorial, which is 1 up to a count of 1
            count = F.maximum(target, 1)
            loss = loss + (target > 1) * (count * F.log(count) - count + F.log(2 * math.pi * count) / 2)
        return F.mean(_apply_weighting(F, loss, self._weight, sample_weight))


class CosineEmbeddingLoss(Loss):
    """A label of 1 draws a pair together, and -1 parts it until its cosine is `margin`."""

    def __init__(
        self, weight: float | None = None, batch_axis: int = 0, margin: float = 0, **kwargs: Any
    ) -> None:
        super().__init__(weight, batch_axis, **kwargs)
        self._margin = margin

    def hybrid_forward(self, F: Any, input1: Any, input2: Any, label: Any, sample_weight: Any = None) -> Any:
        input1 = _reshape_like(F, input1, input2)
        lengths = F.maximum(F.norm(input1, axis=-1) * F.norm(input2, axis=-1), _TINY)
        cosine, label = (x.reshape((-1, 1)) for x in (F.sum(input1 * input2, axis=-1) / lengths, label))
        loss = (label == 1) * (1 - cosine) + (label == -1) * F.relu(cosine - self._margin)
        return _apply_weighting(F, loss, self._weight, sample_weight)


class SDMLLoss(Loss):
    """Each row of `x1` should be nearest to the same row of `x2`. As in MXNet, `weight` plays no part."""

    def __init__(
        self, smoothing_parameter: float = 0.3, weight: float = 1.0, *args: Any, **kwargs: Any
    ) -> None:
        super().__init__(weight, *args, **kwargs)
        self.kl_loss, self.smoothing_parameter = KLDivLoss(), smoothing_parameter

    def hybrid_forward(self, F: Any, x1: Any, x2: Any) -> Any:
        distances = F.sum(F.square(F.broadcast_sub(x1.expand_dims(1), x2.expand_dims(0))), axis=2)
        own = F.diag(F.ones_like(F.diag(distances)))
        others = F.broadcast_div(1 - own, F.sum(1 - own, axis=1, keepdims=True))
        labels = own * (1 - self.smoothing_parameter) + others * self.smoothing_parameter
        return self.kl_loss(F.log_softmax(-distances, axis=1), labels)


SigmoidBCELoss = SigmoidBinaryCrossEntropyLoss
SoftmaxCELoss = SoftmaxCrossEntropyLoss

explain_module(__name__)
