"""Tables of vectors, looked up by integer. Gradients are always dense, so `sparse` changes nothing."""

from __future__ import annotations

from typing import Any, Self

import treadle as tr
from treadle._errors import BoundsError, ShapeError
from treadle._tensor.functions.arguments import check_option
from treadle._tensor.tensor import Tensor
from treadle.nn import functional, init
from treadle.nn._layer import Layer
from treadle.nn._parameter import Parameter


class _Table(Layer):
    max_norm: float | None = None
    norm_type = 2.0
    scale_grad_by_freq = sparse = False

    def __init__(
        self,
        shape: tuple[int, int],
        padding_idx: int | None,
        weight: Any,
        device: str | None,
        dtype: Any,
        **options: Any,
    ) -> None:
        name, rows = type(self).__name__, shape[0]
        if padding_idx is not None:
            if not -rows <= padding_idx < rows:
                raise BoundsError(f"{name}: padding_idx {padding_idx} is not among {rows} rows")
            padding_idx %= rows
        unusual = {key: x for key, x in options.items() if x != getattr(_Table, key, ...)}  # for a short repr
        super().__init__(num_embeddings=rows, embedding_dim=shape[1], padding_idx=padding_idx, **unusual)
        if weight is None:
            self._add_parameter("weight", shape, device, dtype)
            self.reset_parameters()
        else:
            self.weight = Parameter(weight)
            if self.weight.shape != shape:
                raise ShapeError(f"{name}: _weight has shape {self.weight.shape}, but must have {shape}")

    @classmethod
    def _around(cls: Any, embeddings: Any, freeze: bool, *args: Any, **options: Any) -> Any:
        table = tr.asarray(embeddings)
        if table.ndim != 2:
            raise ShapeError(f"{cls.__name__}.from_pretrained: shape {table.shape} is not (rows, features)")
        return cls(*table.shape, *args, _weight=table, **options).requires_grad_(not freeze)

    def reset_parameters(self) -> None:
        init.normal_(self.weight)
        if self.padding_idx is not None:
            with tr.no_grad():
                self.weight[self.padding_idx] = 0


class Embedding(_Table):
    """A table of vectors, looked up by integer. The row at `padding_idx` starts as zeros and never trains."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        *,
        device: str | None = None,
        dtype: Any = None,
        _weight: Tensor | None = None,
    ) -> None:
        options = {"max_norm": max_norm, "norm_type": norm_type, "scale_grad_by_freq": scale_grad_by_freq}
        super().__init__(
            (num_embeddings, embedding_dim), padding_idx, _weight, device, dtype, **options, sparse=sparse
        )

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Any,
        freeze: bool = True,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
    ) -> Self:
        layer: Self = cls._around(
            embeddings, freeze, padding_idx, max_norm, norm_type, scale_grad_by_freq, sparse
        )
        return layer

    def forward(self, input: Tensor) -> Tensor:
        return functional.embedding(
            input, self.weight, self.padding_idx, self.max_norm, self.norm_type, self.scale_grad_by_freq
        )


class EmbeddingBag(_Table):
    """The "sum", "mean" or "max" of each bag of embeddings: see `functional.embedding_bag`."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        _weight: Tensor | None = None,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
        device: str | None = None,
        dtype: Any = None,
    ) -> None:
        check_option("EmbeddingBag", "mode", mode, ("sum", "mean", "max"))
        options: dict[str, Any] = {"mode": mode, "include_last_offset": include_last_offset, "sparse": sparse}
        options |= {"max_norm": max_norm, "norm_type": norm_type, "scale_grad_by_freq": scale_grad_by_freq}
        super().__init__((num_embeddings, embedding_dim), padding_idx, _weight, device, dtype, **options)

    @classmethod
    def from_pretrained(
        cls,
        embeddings: Any,
        freeze: bool = True,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        mode: str = "mean",
        sparse: bool = False,
        include_last_offset: bool = False,
        padding_idx: int | None = None,
    ) -> Self:
        options = max_norm, norm_type, scale_grad_by_freq, mode, sparse
        layer: Self = cls._around(
            embeddings, freeze, *options, include_last_offset=include_last_offset, padding_idx=padding_idx
        )
        return layer

    def forward(self, input: Tensor, offsets: Any = None, per_sample_weights: Any = None) -> Tensor:
        names = "max_norm", "norm_type", "scale_grad_by_freq", "mode", "include_last_offset", "padding_idx"
        options = {name: getattr(self, name) for name in names}
        return functional.embedding_bag(
            input, self.weight, offsets, per_sample_weights=per_sample_weights, **options
        )
