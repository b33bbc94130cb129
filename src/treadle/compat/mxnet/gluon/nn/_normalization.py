"""Normalization layers."""

from typing import Any

import numpy as np

from treadle.compat.mxnet.gluon._hybrid import HybridBlock


class _Normalization(HybridBlock):
    _kwargs: dict[str, Any]
    gamma: Any
    _thaws = True
    """Whether setting `grad_req` can make it train a `gamma` or a `beta` that it was made without."""

    def _affine(self, size: int, scale: bool, center: bool, gamma: Any, beta: Any) -> None:
        for name, init, trained in (("gamma", gamma, scale), ("beta", beta, center)):
            options = {"grad_req": "write" if trained else "null", "differentiable": trained or self._thaws}
            setattr(self, name, self._deferred(name, (size,), init, **options))

    def _summary(self) -> str:
        settings = {**self._kwargs, "in_channels": self.gamma.shape[0] or None}
        return ", ".join(f"{name}={value}" for name, value in settings.items())


class BatchNorm(_Normalization):
    _thaws = False

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"axis": axis, "eps": epsilon, "momentum": momentum}
        self._kwargs |= {"fix_gamma": not scale, "use_global_stats": use_global_stats}
        self._affine(in_channels, scale, center, gamma_initializer, beta_initializer)
        self.running_mean = self._deferred(
            "running_mean", (in_channels,), running_mean_initializer, differentiable=False
        )
        self.running_var = self._deferred(
            "running_var", (in_channels,), running_variance_initializer, differentiable=False
        )

    def cast(self, dtype: Any) -> None:
        """Statistics are never kept in half precision."""
        super().cast("float32" if np.dtype(dtype) == np.float16 else dtype)

    def hybrid_forward(
        self, F: Any, x: Any, gamma: Any, beta: Any, running_mean: Any, running_var: Any
    ) -> Any:
        return F.BatchNorm(x, gamma, beta, running_mean, running_var, name="fwd", **self._kwargs)


class BatchNormReLU(BatchNorm):
    def hybrid_forward(self, F: Any, *args: Any, **weights: Any) -> Any:
        return F.relu(super().hybrid_forward(F, *args, **weights))


class InstanceNorm(_Normalization):
    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._axis, self._kwargs = axis, {"eps": epsilon}
        self._affine(in_channels, scale, center, gamma_initializer, beta_initializer)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        def swapped(y: Any) -> Any:
            return y if self._axis == 1 else F.swapaxes(y, dim1=1, dim2=self._axis)

        return swapped(F.InstanceNorm(swapped(x), gamma, beta, name="fwd", **self._kwargs))


class LayerNorm(_Normalization):
    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"axis": axis, "eps": epsilon}
        self._affine(in_channels, scale, center, gamma_initializer, beta_initializer)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        return F.LayerNorm(x, gamma, beta, **self._kwargs)


class GroupNorm(_Normalization):
    """As in MXNet 1.x, `gamma` and `beta` have one element for each group, not for each channel."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._kwargs = {"num_groups": num_groups, "eps": epsilon}
        self._affine(num_groups, scale, center, gamma_initializer, beta_initializer)

    def hybrid_forward(self, F: Any, x: Any, gamma: Any, beta: Any) -> Any:
        return F.GroupNorm(x, gamma, beta, **self._kwargs)
