"""What optimizers share. Each adds the operators that update one parameter. Blobs have Caffe2's names."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from treadle.compat._engine import ArgumentError, ArgumentTypeError, UnsupportedError
from treadle.compat.caffe2.python import core, utils
from treadle.compat.caffe2.python.core import BlobReference, GradientSlice, Net
from treadle.compat.caffe2.python.modeling.parameter_info import ParameterInfo
from treadle.compat.caffe2.python.scope import CurrentDeviceScope

INSTANCES = Counter[str]()


class AuxOptimizerParams(NamedTuple):
    local: list[BlobReference]
    shared: list[BlobReference]


def constant(net: Net, name: Any, value: float) -> Any:
    return net.ConstantFill([], name, shape=[1], value=float(value))


def one(net: Net) -> Any:
    device = CurrentDeviceScope() or core.DeviceOption(0)
    return constant(net, f"ONE_{device.device_type}_{device.device_id}{device.node_name}", 1)


class Optimizer:
    """A subclass defines `_run`."""

    def __init__(self) -> None:
        self._aux_params = AuxOptimizerParams([], [])
        self._instance_num = INSTANCES[type(self).__name__]
        INSTANCES[type(self).__name__] += 1
        self._lr_multiplier: Any = None

    def __call__(self, net: Net, param_init_net: Net, param: Any, grad: Any = None) -> None:
        """`param` is a ParameterInfo that has its gradient, or else a blob."""
        self._run(
            net,
            param_init_net,
            param if grad is None else ParameterInfo(None, BlobReference(param), grad=grad),
        )

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        raise UnsupportedError(f"{type(self).__name__} must define _run")

    @property
    def attributes(self) -> dict[str, Any]:
        return copy.deepcopy({name: value for name, value in vars(self).items() if name != "_instance_num"})

    def get_auxiliary_parameters(self) -> AuxOptimizerParams:
        return self._aux_params

    def add_lr_multiplier(self, lr_multiplier: Any) -> None:
        self._lr_multiplier = lr_multiplier

    def get_cpu_blob_name(self, base_str: str, node_name: str = "") -> str:
        return f"{type(self).__name__}_{self._instance_num}_{base_str}{node_name}_cpu"

    def get_gpu_blob_name(self, base_str: str, gpu_id: int, node_name: str) -> str:
        return f"{self.get_cpu_blob_name(base_str, node_name).removesuffix('cpu')}gpu{gpu_id}"

    def make_unique_blob_name(self, base_str: str) -> str:
        device = CurrentDeviceScope() or core.DeviceOption(0)
        if core.IsGPUDeviceType(device.device_type):
            return self.get_gpu_blob_name(base_str, device.device_id, device.node_name)
        return self.get_cpu_blob_name(base_str, device.node_name)

    def build_lr(
        self,
        net: Net,
        param_init_net: Net,
        base_learning_rate: float,
        learning_rate_blob: Any = None,
        policy: str = "fixed",
        iter_val: int = 0,
        **kwargs: Any,
    ) -> tuple[Any, Any]:
        """The blobs of the negated rate and of the iteration."""
        count = utils.BuildUniqueMutexIter(param_init_net, net, iter_val=iter_val)
        rate = learning_rate_blob or self.make_unique_blob_name("lr")
        if net.BlobIsDefined(rate):
            rate = net.GetBlobRef(rate)
        else:
            rate = net.LearningRate(count, rate, base_lr=-float(base_learning_rate), policy=policy, **kwargs)
        if self._lr_multiplier is not None:
            factor = net.CopyFromCPUInput(self._lr_multiplier, self.make_unique_blob_name("lr_multiplier"))
            rate = net.Mul([rate, factor], self.make_unique_blob_name("scaled_lr"), broadcast=1)
        return rate, count


class Tabled(Optimizer):
    """Its settings become attributes. Other keywords are for the learning rate's policy."""

    _SETTINGS: ClassVar[dict[str, Any]]
    """With their defaults, in the order of the constructor. The first is the rate."""
    _ABSENT: ClassVar[Sequence[str]] = ()
    _OPERATOR: ClassVar[str]
    _STATES: ClassVar[Sequence[str]]
    _ARGUMENTS: ClassVar[Sequence[str]]
    """The settings that are arguments of the operator."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        given = dict(zip(self._SETTINGS, args, strict=False))
        if len(args) > len(given) or given.keys() & kwargs.keys():
            raise ArgumentTypeError(f"{type(self).__name__} takes each of {', '.join(self._SETTINGS)} once")
        if absent := [name for name in self._ABSENT if kwargs.pop(name, None)]:
            raise UnsupportedError(f"{type(self).__name__}: {absent[0]} is not implemented")
        vars(self).update(
            {name: kwargs.pop(name, default) for name, default in self._SETTINGS.items()} | given
        )
        self.init_kwargs = kwargs

    def _setting(self, name: str) -> Any:
        return getattr(self, name, None)

    def scale_learning_rate(self, scale: float) -> None:
        vars(self)[next(iter(self._SETTINGS))] *= scale

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        self._base = self._setting(next(iter(self._SETTINGS)))
        if self._base < 0:
            raise ArgumentError(
                f"{type(self).__name__}: the learning rate must not be negative, as {self._base} is"
            )
        info = copy.copy(param_info)
        if isinstance(info.grad, GradientSlice) and (aggregator := self._setting("sparse_dedup_aggregator")):
            info.grad = net.DeduplicateGradientSlices(info.grad, aggregator)
        if self._setting("rowWise") and not isinstance(info.grad, GradientSlice):
            raise ArgumentError(f"rowWise needs a sparse gradient, which {info} lacks")
        if self._base:
            self._update(net, param_init_net, info)

    def _rate(self, net: Net, init: Net, info: ParameterInfo, sign: int = 1) -> tuple[Any, Any]:
        rate, count = self.build_lr(
            net, init, sign * self._base, policy=self._setting("policy"), **self.init_kwargs
        )
        if self._setting("lars") is not None and not isinstance(info.grad, GradientSlice):
            limits = {"weight_decay": 0, "trust": 1, "lr_max": float(np.finfo(np.float32).max)}
            inputs = [info.blob, info.grad, *[constant(init, *item) for item in limits.items()]]
            factor = net.Lars(
                inputs,
                self.make_unique_blob_name(f"{info}_lars"),
                offset=float(self._setting("lars")),
                lr_min=0.0,
            )
            rate = net.Mul([rate, factor], self.make_unique_blob_name("local_scaled_lr"), broadcast=1)
        return rate, count

    def _state(self, init: Net, like: Any, name: Any, value: float = 0.0, **fill: Any) -> Any:
        self._aux_params.local.append(state := init.ConstantFill(like, name, value=value, **fill))
        return state

    def _row_state(self, init: Net, info: ParameterInfo, name: Any, value: float = 0.0, **fill: Any) -> Any:
        rows = init.Shape(info.blob, f"{info}_shape").Slice([], f"{info}_shape_numrows", starts=[0], ends=[1])
        return self._state(init, rows, name, value, input_as_shape=1, **fill)

    def _states(self, init: Net, info: ParameterInfo) -> list[Any]:
        *whole, last = self._STATES
        states = [self._state(init, info.blob, f"{info}_{suffix}") for suffix in whole]
        if self._setting("rowWise"):
            return [*states, self._row_state(init, info, f"{info}_avg_{last}")]
        return [*states, self._state(init, info.blob, f"{info}_{last}")]

    def _apply(
        self,
        net: Net,
        init: Net,
        info: ParameterInfo,
        rest: Sequence[Any],
        more: Sequence[Any] = (),
        **arguments: Any,
    ) -> None:
        """The operator takes the parameter, its states, its gradient, and the `rest`."""
        kept, sparse = [info.blob, *self._states(init, info)], isinstance(info.grad, GradientSlice)
        prefix = "RowWiseSparse" if self._setting("rowWise") else "Sparse" if sparse else ""
        gradient = [info.grad] if not sparse else info.grad[::-1] if self._OPERATOR == "Storm" else info.grad
        shown = (
            2
            if self._setting("output_effective_lr_and_update")
            else bool(self._setting("output_effective_lr"))
        )
        more = [*more, *[f"{info}_effective_lr", f"{info}_update"][: 0 if sparse else shown]]
        arguments = {name: float(self._setting(name)) for name in self._ARGUMENTS} | arguments
        getattr(net, prefix + self._OPERATOR)([*kept, *gradient, *rest], [*kept, *more], **arguments)

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        self._apply(net, init, info, self._rate(net, init, info)[:1])
