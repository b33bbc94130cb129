"""Convolution layers."""

from typing import Any

from treadle.compat.mxnet.gluon.nn._activations import optional_activation
from treadle.compat.mxnet.gluon.nn._windows import Sizes, Windowed


class _Convolution(Windowed):
    _operator = "Convolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(layout, **kwargs)
        self._channels, self._in_channels = channels, in_channels
        self._kwargs |= {
            "kernel": self._each_axis("kernel_size", kernel_size),
            "stride": self._each_axis("strides", strides),
            "dilate": self._each_axis("dilation", dilation),
            "pad": self._each_axis("padding", padding),
            "num_filter": channels,
            "num_group": groups,
            "no_bias": not use_bias,
        }
        whole, split = (channels, in_channels) if self._operator == "Convolution" else (in_channels, channels)
        kernel, last = self._kwargs["kernel"], self._kwargs["layout"] != self._layout
        shape = (whole, *kernel, split // groups) if last else (whole, split // groups, *kernel)
        self.weight = self._deferred("weight", shape, weight_initializer)
        self.bias = self._deferred("bias", (channels,), bias_initializer) if use_bias else None
        self.act = optional_activation(self, activation)

    def _alias(self) -> str:
        return "conv"

    def _summary(self) -> str:
        given, (outputs, inputs, *_) = self._kwargs, self.weight.shape
        parts = [
            f"{inputs or None} -> {outputs}",
            f"kernel_size={given['kernel']}",
            f"stride={given['stride']}",
        ]
        parts += [f"padding={given['pad']}"] * any(given["pad"])
        parts += [f"dilation={given['dilate']}"] * (max(given["dilate"]) > 1)
        parts += [f"groups={given['num_group']}"] * (given["num_group"] > 1)
        return ", ".join(
            parts + ["bias=False"] * given["no_bias"] + [repr(self.act)] * (self.act is not None)
        )

    def hybrid_forward(self, F: Any, x: Any, weight: Any, bias: Any = None) -> Any:
        y = getattr(F, self._operator)(x, weight, bias, name="fwd", **self._kwargs)
        return y if self.act is None else self.act(y)


class _Transposed(_Convolution):
    _operator = "Deconvolution"

    def __init__(
        self,
        channels: int,
        kernel_size: Sizes,
        strides: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(channels, kernel_size, strides, padding, *args, **kwargs)
        self._kwargs["adj"] = self._each_axis("output_padding", output_padding)


class Conv1D(_Convolution):
    _layout = "NCW"


class Conv2D(_Convolution):
    _layout = "NCHW"


class Conv3D(_Convolution):
    _layout = "NCDHW"


class Conv1DTranspose(_Transposed):
    _layout = "NCW"


class Conv2DTranspose(_Transposed):
    _layout = "NCHW"


class Conv3DTranspose(_Transposed):
    _layout = "NCDHW"
