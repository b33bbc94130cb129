"""The optimizers: their settings, their states, and the operators that they emit."""
# ruff: noqa: RUF012

from typing import Any

from treadle.compat._engine import ArgumentError
from treadle.compat.caffe2.python import utils, workspace
from treadle.compat.caffe2.python._optimizing import Optimizer, Tabled, constant, one
from treadle.compat.caffe2.python.core import DataType, GradientSlice, Net
from treadle.compat.caffe2.python.modeling.parameter_info import ParameterInfo

_FIXED = {"policy": "fixed"}
_SPARSE = {"sparse_dedup_aggregator": None}
_SHOWN = {"lars": None, "output_effective_lr": False, "output_effective_lr_and_update": False}


def _dense(info: ParameterInfo, user: str) -> Any:
    if isinstance(info.grad, GradientSlice):
        raise ArgumentError(f"{user} needs a dense gradient, but that of {info} is sparse")
    return info.grad


class WeightDecayBuilder(Optimizer):
    def __init__(self, weight_decay: float) -> None:
        super().__init__()
        self.weight_decay = weight_decay

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        gradient, unit = _dense(param_info, "weight decay"), one(param_init_net)
        decay = constant(param_init_net, unit.GetUnscopedName().replace("ONE", "wd"), self.weight_decay)
        net.WeightedSum([gradient, unit, param_info.blob, decay], gradient)


class SgdOptimizer(Tabled):
    _SETTINGS = {
        "base_learning_rate": 0.01,
        **_FIXED,
        "momentum": 0.0,
        "nesterov": True,
        **_SPARSE,
        "lars": None,
    }
    momentum: float
    nesterov: bool

    def _accelerate(self, net: Net, init: Net, info: ParameterInfo, x: Any, gradient: Any) -> None:
        rate, _ = self._rate(net, init, info, sign=-1)
        velocity = self._state(init, x, f"{info}_momentum")
        arguments = {"momentum": float(self.momentum), "nesterov": self.nesterov}
        if isinstance(gradient, GradientSlice):
            rows, values = gradient
            net.SparseMomentumSGDUpdate([values, velocity, rate, x, rows], [values, velocity, x], **arguments)
        else:
            net.MomentumSGDUpdate([gradient, velocity, rate, x], [gradient, velocity, x], **arguments)

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        self._aux_params.shared.append(unit := one(init))
        if self.momentum:
            self._accelerate(net, init, info, info.blob, info.grad)
        elif isinstance(info.grad, GradientSlice):
            net.ScatterWeightedSum([info.blob, unit, *info.grad, self._rate(net, init, info)[0]], info.blob)
        else:
            net.WeightedSum([info.blob, unit, info.grad, self._rate(net, init, info)[0]], info.blob)


class MultiPrecisionSgdOptimizer(SgdOptimizer):
    """A float16 parameter is updated through its float32 copy."""

    _SETTINGS = {
        "base_learning_rate": 0.1,
        "momentum": 0.0,
        **_FIXED,
        "nesterov": True,
        **_SPARSE,
        "lars": None,
    }

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        if (wide := (info.blob_copy or {}).get(DataType["FLOAT"])) is None:
            super()._update(net, init, info)
            return
        gradient = _dense(info, "a float16 parameter")
        self._accelerate(net, init, info, wide, net.HalfToFloat(gradient, gradient + "_fp32"))
        net.FloatToHalf(wide, info.blob)


class AdagradOptimizer(Tabled):
    _SETTINGS = {
        "alpha": 0.01,
        "epsilon": 1e-4,
        "decay": 1,
        "weight_decay": 0.0,
        **_FIXED,
        **_SPARSE,
        "rowWise": False,
        "engine": "",
        **_SHOWN,
        "counter_halflife": -1,
    }
    _ABSENT = "pruning_options", "swa_options", "ema_options", "weight_scale"
    _OPERATOR, _STATES, _ARGUMENTS = "Adagrad", ["squared_sum"], ["epsilon"]
    decay: float
    weight_decay: float
    counter_halflife: int

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        rate, count = self._rate(net, init, info)
        decay = None if self.decay == 1 else float(self.decay)
        if decay is not None:
            _dense(info, "Adagrad's decay")
        # Vectors, which are mostly biases, do not decay.
        decays = (
            self.weight_decay and len(info.shape or workspace.InferShapesAndTypes([init])[0][info.name]) != 1
        )
        self._apply(
            net, init, info, [rate], decay=decay, weight_decay=float(self.weight_decay) if decays else None
        )
        if self.counter_halflife > 0 and isinstance(info.grad, GradientSlice):
            self._aux_params.shared.append(count)
            uses = self._row_state(init, info, f"{info}_update_counter", dtype=DataType["DOUBLE"])
            seen = self._row_state(init, info, f"{info}_prev_update_iter", 0, dtype=DataType["INT64"])
            net.RowWiseCounter(
                [seen, uses, info.grad.indices, count], [seen, uses], counter_halflife=self.counter_halflife
            )


class AdadeltaOptimizer(Tabled):
    _SETTINGS = {"alpha": 0.01, "epsilon": 1e-4, "decay": 0.95, **_FIXED, **_SPARSE, "engine": ""}
    _OPERATOR, _STATES, _ARGUMENTS = (
        "Adadelta",
        ["squared_moment", "squared_moment_update"],
        ["epsilon", "decay"],
    )


class AdamOptimizer(Tabled):
    _SETTINGS = {
        "alpha": 0.001,
        "beta1": 0.9,
        "beta2": 0.999,
        "epsilon": 1e-8,
        **_FIXED,
        "use_lr_adaption": False,
        "lr_alpha": 0.01,
        "normalized_lr_adaption": True,
        **_SPARSE,
        "rowWise": False,
        "engine": "",
        "enableRAdam": False,
    }
    _OPERATOR, _STATES, _ARGUMENTS = "Adam", ["first_moment", "second_moment"], ["beta1", "beta2", "epsilon"]

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        (rate, count), sparse = self._rate(net, init, info), isinstance(info.grad, GradientSlice)
        self._aux_params.shared.append(count)
        direction = [f"{info}_effective_grad"] if self._setting("use_lr_adaption") else []
        self._apply(
            net,
            init,
            info,
            [rate, count],
            direction,
            enableRAdam=(sparse and self._setting("enableRAdam")) or None,
        )
        if direction:
            arguments = {name: self._setting(name) for name in ("lr_alpha", "normalized_lr_adaption")}
            net.LearningRateAdaption(
                [rate, info.grad.values if sparse else info.grad, *direction], rate, **arguments
            )


class WngradOptimizer(Tabled):
    _SETTINGS = {
        "alpha": 1.0,
        "epsilon": 1e-9,
        **_FIXED,
        **_SPARSE,
        "engine": "",
        "moment_init": 100.0,
        **_SHOWN,
    }
    _OPERATOR, _ARGUMENTS = "Wngrad", ["epsilon"]

    def _states(self, init: Net, info: ParameterInfo) -> list[Any]:
        return [self._state(init, [], f"{info}_moment", float(self._setting("moment_init")), shape=[1])]


class StormOptimizer(Tabled):
    _SETTINGS = {
        "lr": 0.1,
        "momentum": 10.0,
        "beta": 0.1,
        "grad_sq_init": 0.01,
        **_FIXED,
        **_SPARSE,
        "lars": None,
    }
    _OPERATOR, _STATES, _ARGUMENTS = "Storm", ["moment"], ["momentum", "beta"]

    def _states(self, init: Net, info: ParameterInfo) -> list[Any]:
        first = float(self._setting("grad_sq_init"))
        return [*super()._states(init, info), self._state(init, [], f"{info}_grad_sq_sum", first, shape=[1])]


class FtrlOptimizer(Tabled):
    _SETTINGS = {"alpha": 0.01, "beta": 1e-4, "lambda1": 0, "lambda2": 0, **_SPARSE, "engine": ""}
    _OPERATOR, _ARGUMENTS = "Ftrl", ["alpha", "beta", "lambda1", "lambda2"]

    def _states(self, init: Net, info: ParameterInfo) -> list[Any]:
        return [self._state(init, info.blob, f"{info}_{self._OPERATOR.lower()}_nz", extra_shape=[2])]

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        self._apply(net, init, info, [], **self.init_kwargs)


class GFtrlOptimizer(FtrlOptimizer):
    _OPERATOR = "GFtrl"


class RmsPropOptimizer(Tabled):
    _SETTINGS = {"alpha": 0.01, "decay": 0.9, "momentum": 0.0, "epsilon": 1e-5, **_FIXED, "engine": ""}
    _STATES = "mean_squares", "momentum"

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        gradient, (rate, _) = _dense(info, "RMSProp"), self._rate(net, init, info, sign=-1)
        step, (square, velocity) = init.ConstantFill(info.blob, f"{info}_grad_o"), self._states(init, info)
        arguments = {name: float(self._setting(name)) for name in ("decay", "momentum", "epsilon")}
        net.RmsProp([gradient, square, velocity, one(init)], [step, square, velocity], **arguments)
        net.MomentumSGDUpdate([step, velocity, rate, info.blob], [step, velocity, info.blob])


class YellowFinOptimizer(Tabled):
    _SETTINGS = {
        "alpha": 0.1,
        "mu": 0.0,
        "beta": 0.999,
        "curv_win_width": 20,
        "zero_debias": True,
        "epsilon": 1e-6,
        **_FIXED,
        **_SPARSE,
    }
    _OPERATOR, _ARGUMENTS = "YellowFin", ["beta", "epsilon"]

    def _states(self, init: Net, info: ParameterInfo) -> list[Any]:
        sized = {"lr_avg": (1, self._base), "mu_avg": (1, self._setting("mu")), "scalars_memory": (5, 0)}
        sized["curv_win"] = self._setting("curv_win_width"), 0
        return [
            self._state(init, [], f"{info}_{name}", float(sized[name][1]), shape=sized[name][:1])
            if name in sized
            else self._state(init, info.blob, f"{info}_{name}")
            for name in ("moment", "lr_avg", "mu_avg", "curv_win", "g_avg", "g2_avg", "scalars_memory")
        ]

    def _update(self, net: Net, init: Net, info: ParameterInfo) -> None:
        _dense(info, "YellowFin")
        self._aux_params.shared.append(count := utils.BuildUniqueMutexIter(init, net))
        self._apply(
            net, init, info, [count], **{x: self._setting(x) for x in ("curv_win_width", "zero_debias")}
        )
