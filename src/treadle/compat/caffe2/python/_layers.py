"""The helpers of `brew` that add a layer to a model, with its parameters under Caffe2's names."""

from collections.abc import Callable, Sequence
from typing import Any

from treadle.compat._engine import ArgumentError
from treadle.compat.caffe2.python.model_helper import ModelHelper
from treadle.compat.caffe2.python.modeling.initializers import ExternalInitializer, Fill, update_initializer
from treadle.compat.caffe2.python.modeling.parameter_info import ParameterTags

Helper = Callable[..., Any]
HELPERS: dict[str, Helper] = {}
_WEIGHT, _BIAS, _COMPUTED = ParameterTags.WEIGHT, ParameterTags.BIAS, ParameterTags.COMPUTED_PARAM
_XAVIER: Fill = "XavierFill", {}


def helper(function: Helper) -> Helper:
    HELPERS[function.__name__] = function
    return function


def _constant(value: float) -> Fill:
    return "ConstantFill", {"value": float(value)}


def _parameter(
    model: ModelHelper, name: Any, shape: Sequence[int], tags: Any, fill: Fill, kind: Any = None
) -> Any:
    initializer = update_initializer(kind, None, fill) if model.init_params else ExternalInitializer()
    return model.create_param(name, shape, initializer, tags)


def _first(outputs: Any) -> Any:
    return outputs[0] if isinstance(outputs, tuple) else outputs


def _plain(name: str, operator: str, hidden: str = "", tuned: bool = True) -> None:
    """A layer with no parameters. It may have a second output, which is `hidden`."""

    def layer(
        model: ModelHelper, blob_in: Any, blob_out: Any = None, use_cudnn: bool = False, **kwargs: Any
    ) -> Any:
        if use_cudnn and tuned:
            kwargs["engine"] = "CUDNN"
        if operator == "Concat" and "axis" in kwargs:
            kwargs.pop("order", None)
        if not hidden:
            return getattr(model.net, operator)(blob_in, blob_out, **kwargs)
        blob_out = blob_out or model.net.NextName()
        return getattr(model.net, operator)(blob_in, [blob_out, "_" + blob_out + hidden], **kwargs)[0]

    HELPERS[name] = layer


for _operator in "Relu", "Tanh", "Softmax", "MaxPool", "AveragePool", "Transpose":
    _plain(_operator.replace("Pool", "_pool").lower(), _operator)
for _name in "sum", "sub", "reduce_sum", "arg_min", "mat_mul", "batch_mat_mul", "accuracy":
    _plain(_name, _name.title().replace("_", ""), tuned=False)
_plain("dropout", "Dropout", "_mask")
_plain("lrn", "LRN", "_scale", tuned=False)
_plain("concat", "Concat", "_concat_dims", tuned=False)
_plain("depth_concat", "Concat", "_concat_dims", tuned=False)


@helper
def fc(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    WeightInitializer: Any = None,
    BiasInitializer: Any = None,
    **kwargs: Any,
) -> Any:
    blob_out = blob_out or model.net.NextName()
    tags = [_BIAS, _COMPUTED] if kwargs.pop("freeze_bias", False) else _BIAS
    weight = _parameter(
        model, blob_out + "_w", [dim_out, dim_in], _WEIGHT, weight_init or _XAVIER, WeightInitializer
    )
    bias = _parameter(model, blob_out + "_b", [dim_out], tags, bias_init or _constant(0), BiasInitializer)
    return model.net.FC([blob_in, weight, bias], blob_out, **kwargs)


def _convolution(
    name: str, operator: str, spelling: Callable[[Any], tuple[list[int], dict[str, Any]]]
) -> None:
    def layer(
        model: ModelHelper,
        blob_in: Any,
        blob_out: Any,
        dim_in: int,
        dim_out: int,
        kernel: Any,
        weight_init: Fill | None = None,
        bias_init: Fill | None = None,
        WeightInitializer: Any = None,
        BiasInitializer: Any = None,
        group: int = 1,
        transform_inputs: Helper | None = None,
        use_cudnn: bool = False,
        order: str = "NCHW",
        no_bias: bool = False,
        **kwargs: Any,
    ) -> Any:
        blob_out, (window, arguments) = blob_out or model.net.NextName(), spelling(kernel)
        rows, columns = (dim_out, dim_in // group) if operator == "Conv" else (dim_in, dim_out // group)
        shape = [rows, columns, *window] if order == "NCHW" else [rows, *window, columns]
        inputs = [
            blob_in,
            _parameter(model, blob_out + "_w", shape, _WEIGHT, weight_init or _XAVIER, WeightInitializer),
        ]
        if not no_bias:
            inputs.append(
                _parameter(
                    model, blob_out + "_b", [dim_out], _BIAS, bias_init or _constant(0), BiasInitializer
                )
            )
        if transform_inputs:
            transform_inputs(model, blob_out, inputs)
        arguments |= {"engine": "CUDNN" if use_cudnn else None, "group": None if group == 1 else group}
        return getattr(model.net, operator)(inputs, blob_out, order=order, **arguments | kwargs)

    HELPERS[name] = layer


def _planar(kernel: Any) -> tuple[list[int], dict[str, Any]]:
    if not isinstance(kernel, list | tuple):
        return [kernel] * 2, {"kernel": kernel}
    if len(kernel) != 2:
        raise ArgumentError(f"kernel must be one size or two, not {kernel}; conv_nd takes any number")
    return list(kernel), {"kernel_h": kernel[0], "kernel_w": kernel[1]}


def _general(kernel: Any) -> tuple[list[int], dict[str, Any]]:
    window = list(kernel) if isinstance(kernel, list | tuple) else [kernel]
    return window, {"kernels": window}


_convolution("conv", "Conv", _planar)
_convolution("conv_nd", "Conv", _general)
_convolution("conv_transpose", "ConvTranspose", _planar)


@helper
def group_conv(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: int,
    dim_out: int,
    kernel: Any,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    group: int = 1,
    **kwargs: Any,
) -> Any:
    return HELPERS["conv"](
        model, blob_in, blob_out, dim_in, dim_out, kernel, weight_init, bias_init, group=group, **kwargs
    )


@helper
def prelu(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    num_channels: int = 1,
    slope_init: Fill | None = None,
    **kwargs: Any,
) -> Any:
    slope = _parameter(model, blob_out + "_slope", [num_channels], None, slope_init or _constant(0.25))
    return model.net.PRelu([blob_in, slope], blob_out, **kwargs)


@helper
def elementwise_linear(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim: int,
    weight_init: Fill | None = None,
    bias_init: Fill | None = None,
    **kwargs: Any,
) -> Any:
    blob_out = blob_out or model.net.NextName()
    weight = _parameter(model, blob_out + "_w", [dim], _WEIGHT, weight_init or _constant(1))
    bias = _parameter(model, blob_out + "_b", [dim], _BIAS, bias_init or _constant(0))
    return model.net.ElementwiseLinear([blob_in, weight, bias], blob_out, **kwargs)


def _norm(name: str, operator: str, statistics: Sequence[str], running: bool = False) -> None:
    def layer(
        model: ModelHelper,
        blob_in: Any,
        blob_out: Any,
        dim_in: int,
        init_scale: float = 1.0,
        init_bias: float = 0.0,
        ScaleInitializer: Any = None,
        BiasInitializer: Any = None,
        RunningMeanInitializer: Any = None,
        RunningVarianceInitializer: Any = None,
        **kwargs: Any,
    ) -> Any:
        blob_out = blob_out or model.net.NextName()
        table = [("_s", _WEIGHT, init_scale, ScaleInitializer), ("_b", _BIAS, init_bias, BiasInitializer)]
        if running:
            table += [
                ("_rm", _COMPUTED, 0, RunningMeanInitializer),
                ("_riv", _COMPUTED, 1, RunningVarianceInitializer),
            ]
        own = [
            _parameter(model, blob_out + suffix, [dim_in], tag, _constant(value), kind)
            for suffix, tag, value, kind in table
        ]
        more = [] if kwargs.get("is_test") else [*own[2:], *[blob_out + suffix for suffix in statistics]]
        return _first(getattr(model.net, operator)([blob_in, *own], [blob_out, *more], **kwargs))

    HELPERS[name] = layer


_norm("spatial_bn", "SpatialBN", ["_sm", "_siv"], running=True)
_norm("spatial_gn", "GroupNorm", ["_mean", "_std"])
_norm("instance_norm", "InstanceNorm", ["_sm", "_siv"])


@helper
def layer_norm(
    model: ModelHelper,
    blob_in: Any,
    blob_out: Any,
    dim_in: Any,
    axis: int = 1,
    epsilon: float = 1e-4,
    initial_scale: float = 1.0,
    initial_bias: float = 0.0,
) -> Any:
    """Gives the result, the mean and the deviation."""
    shape = [dim_in] if isinstance(dim_in, int) else dim_in
    scale = _parameter(model, f"{blob_out}_scale", shape, _WEIGHT, _constant(initial_scale))
    bias = _parameter(model, f"{blob_out}_bias", shape, _BIAS, _constant(initial_bias))
    outputs = [blob_out, blob_out + "_mean", blob_out + "_std"]
    return model.net.LayerNorm(
        [blob_in, scale, bias], outputs, axis=axis, epsilon=epsilon, elementwise_affine=True
    )
