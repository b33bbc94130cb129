"""Losses and distances as modules."""

from __future__ import annotations

from typing import Any

from treadle._graph.dtypes import float64
from treadle._tensor.conversion import asarray
from treadle._tensor.tensor import Tensor
from treadle.nn import functional
from treadle.nn._layer import Functional, Layer


class _Loss(Functional):
    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        for name in [x for x in options if x.endswith("weight")]:  # buffers, so that `to` casts them
            delattr(self, name)
            # A list keeps its digits, for the input may turn out to be float64.
            dtype = float64 if isinstance(options[name], float | list | tuple) else None
            self.register_buffer(name, None if options[name] is None else asarray(options[name], dtype))

    def forward(self, input: Tensor, target: Tensor) -> Any:  # type: ignore[override]
        return self._call(input, target)


class L1Loss(_Loss, function=functional.l1_loss):
    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)


class MSELoss(_Loss, function=functional.mse_loss):
    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)


class HuberLoss(_Loss, function=functional.huber_loss):
    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction=reduction, delta=delta)


class SmoothL1Loss(_Loss, function=functional.smooth_l1_loss):
    def __init__(self, *, reduction: str = "mean", beta: float = 1.0) -> None:
        super().__init__(reduction=reduction, beta=beta)


class KLDivLoss(_Loss, function=functional.kl_div):
    def __init__(self, *, reduction: str = "mean", log_target: bool = False) -> None:
        super().__init__(reduction=reduction, log_target=log_target)


class BCELoss(_Loss, function=functional.binary_cross_entropy):
    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        super().__init__(weight=weight, reduction=reduction)


class BCEWithLogitsLoss(_Loss, function=functional.binary_cross_entropy_with_logits):
    def __init__(self, weight: Any = None, *, reduction: str = "mean", pos_weight: Any = None) -> None:
        super().__init__(weight=weight, reduction=reduction, pos_weight=pos_weight)


class NLLLoss(_Loss, function=functional.nll_loss):
    def __init__(self, weight: Any = None, *, ignore_index: int = -100, reduction: str = "mean") -> None:
        super().__init__(weight=weight, ignore_index=ignore_index, reduction=reduction)


class CrossEntropyLoss(_Loss, function=functional.cross_entropy):
    def __init__(
        self,
        weight: Any = None,
        *,
        ignore_index: int = -100,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:
        super().__init__(
            weight=weight, ignore_index=ignore_index, reduction=reduction, label_smoothing=label_smoothing
        )


class CTCLoss(Functional, function=functional.ctc_loss):
    def __init__(self, blank: int = 0, reduction: str = "mean", zero_infinity: bool = False) -> None:
        super().__init__(blank=blank, reduction=reduction, zero_infinity=zero_infinity)

    def forward(self, log_probs: Tensor, targets: Any, input_lengths: Any, target_lengths: Any) -> Any:  # type: ignore[override]
        return self._call(log_probs, targets, input_lengths, target_lengths)


class GaussianNLLLoss(Functional, function=functional.gaussian_nll_loss):
    def __init__(self, *, full: bool = False, eps: float = 1e-6, reduction: str = "mean") -> None:
        super().__init__(full=full, eps=eps, reduction=reduction)

    def forward(self, input: Tensor, target: Tensor, var: Any) -> Any:  # type: ignore[override]
        return self._call(input, target, var)


class PoissonNLLLoss(Functional, function=functional.poisson_nll_loss):
    def __init__(
        self, log_input: bool = True, full: bool = False, *, eps: float = 1e-8, reduction: str = "mean"
    ) -> None:
        super().__init__(log_input=log_input, full=full, eps=eps, reduction=reduction)

    def forward(self, log_input: Tensor, target: Tensor) -> Any:  # type: ignore[override]
        return self._call(log_input, target)


class SoftMarginLoss(_Loss, function=functional.soft_margin_loss):
    def __init__(self, *, reduction: str = "mean") -> None:
        super().__init__(reduction=reduction)


class MultiLabelSoftMarginLoss(_Loss, function=functional.multilabel_soft_margin_loss):
    def __init__(self, weight: Any = None, *, reduction: str = "mean") -> None:
        super().__init__(weight=weight, reduction=reduction)


class HingeEmbeddingLoss(_Loss, function=functional.hinge_embedding_loss):
    def __init__(self, margin: float = 1.0, *, reduction: str = "mean") -> None:
        super().__init__(margin=margin, reduction=reduction)


class _PairLoss(Functional):
    def __init__(self, margin: float = 0.0, *, reduction: str = "mean") -> None:
        super().__init__(margin=margin, reduction=reduction)

    def forward(self, input1: Tensor, input2: Tensor, target: Tensor) -> Any:  # type: ignore[override]
        return self._call(input1, input2, target)


class MarginRankingLoss(_PairLoss, function=functional.margin_ranking_loss): ...


class CosineEmbeddingLoss(_PairLoss, function=functional.cosine_embedding_loss): ...


class TripletMarginLoss(Functional, function=functional.triplet_margin_loss):
    def __init__(
        self,
        margin: float = 1.0,
        p: float = 2.0,
        eps: float = 1e-6,
        swap: bool = False,
        *,
        reduction: str = "mean",
    ) -> None:
        super().__init__(margin=margin, p=p, eps=eps, swap=swap, reduction=reduction)

    def forward(self, anchor: Tensor, positive: Tensor, negative: Tensor) -> Any:  # type: ignore[override]
        return self._call(anchor, positive, negative)


class CosineSimilarity(Layer):
    def __init__(self, dim: int = 1, eps: float = 1e-8) -> None:
        super().__init__(dim=dim, eps=eps)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return functional.cosine_similarity(x1, x2, self.dim, self.eps)


class PairwiseDistance(Layer):
    def __init__(self, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False) -> None:
        super().__init__(norm=p, eps=eps, keepdim=keepdim)

    def forward(self, x1: Tensor, x2: Tensor) -> Tensor:
        return functional.pairwise_distance(x1, x2, self.norm, self.eps, self.keepdim)
