"""Clipping each gradient by itself. An optimizer's `max_gradient_norm` clips them together."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treadle.compat._engine import ArgumentError
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.python.core import BlobReference, GradientSlice, Net

__all__ = ["GradientClipping"]


@dataclass
class GradientClipping:
    BY_NORM, BY_VALUE, L1_NORM, L2_NORM = "by_norm", "by_value", "l1_norm", "l2_norm"

    grad_clip_method: str
    clip_norm_type: str | None = "l2_norm"
    clip_threshold: float = 0.1
    use_parameter_norm: bool = False
    compute_norm_ratio: bool = False
    clip_max: float = 1
    clip_min: float = -1
    blobs_to_include: Sequence[Any] | None = None
    blobs_to_exclude: Sequence[Any] | None = None

    def __post_init__(self) -> None:
        by_norm = self.grad_clip_method == self.BY_NORM and self.clip_norm_type in (
            self.L1_NORM,
            self.L2_NORM,
        )
        if not by_norm and self.grad_clip_method != self.BY_VALUE:
            raise ArgumentError(f"clip 'by_value', or 'by_norm' with 'l1_norm' or 'l2_norm', not as {self}")

    def _norm(self, net: Net, blob: Any) -> Any:
        power = 2 if self.clip_norm_type == self.L2_NORM else 1
        total = net.LpNorm(blob, net.NextScopedBlob(f"{blob}_l{power}_norm"), p=power)
        return net.Pow(total, exponent=0.5) if power == 2 else total

    def modify_net(
        self,
        net: Net,
        init_net: Net | None = None,
        grad_map: Mapping[Any, Any] | None = None,
        blob_to_device: Any = None,
        modify_output_record: bool = False,
    ) -> None:
        """Sparse gradients are left alone."""
        chosen = list(grad_map or ()) if self.blobs_to_include is None else self.blobs_to_include
        if grad_map is None or not all(name in grad_map for name in chosen):
            raise ArgumentError(f"GradientClipping needs a grad_map that has all of {chosen}")
        for name in chosen:
            gradient = grad_map[name]
            if name in (self.blobs_to_exclude or ()) or isinstance(gradient, GradientSlice):
                continue
            if self.grad_clip_method == self.BY_VALUE:
                net.Clip(gradient, gradient, min=float(self.clip_min), max=float(self.clip_max))
                continue
            norms = [
                self._norm(net, x) for x in [gradient, BlobReference(name)][: 1 + self.use_parameter_norm]
            ]
            if self.use_parameter_norm and self.compute_norm_ratio:
                net.Div(norms, net.NextScopedBlob(f"{name}_norm_ratio"))
            net.ClipTensorByScaling([gradient, *norms], gradient, threshold=float(self.clip_threshold))

    __call__ = modify_net


explain_module(__name__)
