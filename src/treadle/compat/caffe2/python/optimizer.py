"""Adding to a model the operators that train it. Call its `AddGradientOperators` first."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.python import core, workspace
from treadle.compat.caffe2.python._optimizers import (
    AdadeltaOptimizer,
    AdagradOptimizer,
    AdamOptimizer,
    FtrlOptimizer,
    GFtrlOptimizer,
    MultiPrecisionSgdOptimizer,
    RmsPropOptimizer,
    SgdOptimizer,
    StormOptimizer,
    WeightDecayBuilder,
    WngradOptimizer,
    YellowFinOptimizer,
)
from treadle.compat.caffe2.python._optimizing import (
    INSTANCES,
    AuxOptimizerParams,
    Optimizer,
    Tabled,
    constant,
)
from treadle.compat.caffe2.python.model_helper import ModelHelper
from treadle.compat.caffe2.python.modeling.parameter_info import ParameterInfo

# fmt: off
__all__ = [
    "AdadeltaOptimizer", "AdagradOptimizer", "AdamOptimizer", "AuxOptimizerParams", "FtrlOptimizer",
    "GFtrlOptimizer", "MultiPrecisionSgdOptimizer", "Optimizer", "RmsPropOptimizer", "SgdOptimizer",
    "StormOptimizer", "WeightDecayBuilder", "WngradOptimizer", "YellowFinOptimizer", "add_weight_decay",
    "build_adadelta", "build_adagrad", "build_adam", "build_ftrl", "build_gftrl", "build_multi_precision_sgd",
    "build_rms_prop", "build_sgd", "build_storm", "build_wngrad", "build_yellowfin", "get_lr_injection",
    "get_param_device", "set_lr_injection",
]
# fmt: on

_INJECTION = "lr_injection"
_optimizer_instance_count = INSTANCES


def get_lr_injection() -> Any:
    return workspace.FetchBlob(_INJECTION)


def set_lr_injection(lr_injection_value: float) -> None:
    """A factor on the rate of optimizers that were built with `allow_lr_injection`."""
    workspace.FeedBlob(_INJECTION, np.array([lr_injection_value], np.float32))


def _get_param_to_device(model: ModelHelper) -> dict[str, Any]:
    """Where each blob is written. A seed is no part of that."""
    return {
        blob: core.DeviceOption(
            at.device_type, at.device_id, None, at.node_name or None, extra_info=at.extra_info
        )
        for net in (model.Proto(), model.InitProto())
        for op in net.op
        for at in [op.device_option if op.HasField("device_option") else net.device_option]
        for blob in op.output
    }


def get_param_device(
    param_name: Any, grad: Any, param_to_device: Mapping[Any, Any] | None = None, default_device: Any = None
) -> Any:
    known, blobs = (
        param_to_device or {},
        [param_name, *(grad if isinstance(grad, core.GradientSlice) else [grad])],
    )
    return next((known[blob] for blob in blobs if blob in known), default_device or core.DeviceOption(0))


def _clipping(model: ModelHelper, params: Sequence[ParameterInfo], most: float) -> Any:
    """The factor that brings the norm of all gradients down to `most`. It scales the rate, not them."""
    net = model.net
    with core.NameScope("norm_clipped_grad_update"):
        gradients = [x.grad.values if isinstance(x.grad, core.GradientSlice) else x.grad for x in params]
        squares = [net.SumSqrElements(x, f"grad_{n}_squared_sum") for n, x in enumerate(gradients)]
        norm = net.Sum(squares, "grad_squared_full_sum").Pow([], "global_norm", exponent=0.5)
        limit = model.param_init_net.ConstantFill([], "clip_norm", shape=[], value=float(most))
        return net.Div([limit, net.Max([norm, limit], "max_norm")], "norm_ratio")


def _build(
    model: ModelHelper,
    optimizer: Optimizer,
    weights_only: bool = False,
    use_param_info_optim: bool = True,
    max_gradient_norm: float | None = None,
    allow_lr_injection: bool = False,
) -> Optimizer:
    model.Validate()
    params = [x for x in model.GetOptimizationParamInfo() if not weights_only or x.blob in model.weights]
    factor = None if max_gradient_norm is None else _clipping(model, params, max_gradient_norm)
    if allow_lr_injection:
        injected = (
            _INJECTION
            if model.net.BlobIsDefined(_INJECTION)
            else constant(model.param_init_net, _INJECTION, 1)
        )
        factor = (
            injected if factor is None else model.net.Mul([factor, injected], "lr_multiplier", broadcast=1)
        )
    optimizer.add_lr_multiplier(factor)
    devices = _get_param_to_device(model)
    for info in params:
        with core.DeviceScope(get_param_device(info.name, info.grad, devices)):
            ((use_param_info_optim and info.optimizer) or optimizer)(model.net, model.param_init_net, info)
    return optimizer


def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    """Adds a multiple of each weight, but of no bias, to its gradient. Call it before a builder."""
    _build(model, WeightDecayBuilder(weight_decay), weights_only=True, use_param_info_optim=False)


def _builder(kind: type[Tabled]) -> Callable[..., Optimizer]:
    def build(
        model: ModelHelper,
        base_learning_rate: float,
        max_gradient_norm: float | None = None,
        allow_lr_injection: bool = False,
        **kwargs: Any,
    ) -> Optimizer:
        kwargs.pop("parameters", None)  # Caffe2 takes it, and updates them all
        return _build(
            model, kind(base_learning_rate, **kwargs), False, True, max_gradient_norm, allow_lr_injection
        )

    return build


build_sgd = _builder(SgdOptimizer)
build_multi_precision_sgd = _builder(MultiPrecisionSgdOptimizer)
build_adadelta = _builder(AdadeltaOptimizer)
build_adagrad = _builder(AdagradOptimizer)
build_adam = _builder(AdamOptimizer)
build_rms_prop = _builder(RmsPropOptimizer)
build_storm = _builder(StormOptimizer)
build_wngrad = _builder(WngradOptimizer)


def build_ftrl(model: ModelHelper, engine: str | None = None, **kwargs: Any) -> Optimizer:
    return _build(model, FtrlOptimizer(**kwargs))


def build_gftrl(model: ModelHelper, engine: str | None = None, **kwargs: Any) -> Optimizer:
    return _build(model, GFtrlOptimizer(**kwargs))


def build_yellowfin(model: ModelHelper, base_learning_rate: float = 0.1, **kwargs: Any) -> Optimizer:
    return _build(model, YellowFinOptimizer(base_learning_rate, **kwargs))


explain_module(__name__)
