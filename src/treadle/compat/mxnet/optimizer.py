"""MXNet's update rules, which differ from PyTorch's in where they decay, clip and add epsilon."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from treadle._errors import ArgumentError, UnsupportedError
from treadle._graph.dtypes import accumulator
from treadle._tensor import functions as xp
from treadle._tensor.autograd import no_grad
from treadle._tensor.conversion import cast, detached
from treadle._tensor.neural import updates
from treadle._tensor.tensor import Tensor
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet._names import Catalog
from treadle.compat.mxnet.ndarray import NDArray

__all__ = [
    "NAG",
    "SGD",
    "AdaDelta",
    "AdaGrad",
    "Adam",
    "Adamax",
    "Optimizer",
    "RMSProp",
    "create",
    "register",
]


class Optimizer(Partial):
    """Subclass it and define `create_state` and `update`. A parameter is known by its index."""

    def __init__(
        self,
        *,
        learning_rate: float | None = None,
        wd: float = 0.0,
        rescale_grad: float = 1.0,
        clip_gradient: float | None = None,
        lr_scheduler: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        lazy_update: bool = True,  # it concerns only sparse gradients
        param_dict: Mapping[int, Any] | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise UnsupportedError(f"{type(self).__name__} has no option {', '.join(unknown)}")
        if lr_scheduler is not None and learning_rate is not None:
            lr_scheduler.base_lr = learning_rate
        self.lr, self.lr_scheduler = 0.01 if learning_rate is None else learning_rate, lr_scheduler
        self.wd, self.rescale_grad, self.clip_gradient = wd, rescale_grad, clip_gradient
        self.multi_precision, self.param_dict = multi_precision, param_dict or {}
        self.begin_num_update = self.num_update = begin_num_update
        self._index_update_count: dict[int, int] = {}

    @staticmethod
    def register(kind: type[Optimizer]) -> Any:
        return _catalog.register(kind)

    @property
    def learning_rate(self) -> float:
        return float(self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update))

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            raise ArgumentError("set_learning_rate: this optimizer's lr_scheduler decides its learning rate")
        self.lr = lr

    def _update_count(self, index: int) -> None:
        self._index_update_count[index] = self._index_update_count.get(index, self.begin_num_update) + 1
        self.num_update = max(self.num_update, self._index_update_count[index])

    def _get_lr(self, index: int) -> float:
        return self.learning_rate * float(getattr(self.param_dict.get(index), "lr_mult", 1))

    def _get_wd(self, index: int) -> float:
        return self.wd * float(getattr(self.param_dict.get(index), "wd_mult", 1))

    def create_state(self, index: int, weight: NDArray) -> Any:
        return None

    def update(self, index: int, weight: NDArray, grad: NDArray, state: Any) -> None:
        raise UnsupportedError(f"{type(self).__name__} must define update(self, index, weight, grad, state)")


_catalog = Catalog(Optimizer, "optimizer")
register, create = _catalog.register, _catalog.create


class _Step:
    """One update of one parameter."""

    def __init__(self, optimizer: Optimizer, index: int, weight: Tensor, gradient: Tensor) -> None:
        self.count, self.lr = optimizer._index_update_count[index], optimizer._get_lr(index)
        self.weight, self.gradient = weight, gradient * float(optimizer.rescale_grad)
        self.wd, self._limit = optimizer._get_wd(index), optimizer.clip_gradient

    def decayed(self, x: Tensor) -> Tensor:
        return updates.decayed(x, self.weight, self.wd)

    def clipped(self, x: Tensor) -> Tensor:
        return _within(x, self._limit)


def _within(x: Tensor, limit: float | None) -> Tensor:
    return xp.clip(x, -limit, limit) if limit is not None and limit > 0 else x


class _Rule(Optimizer):
    """A formula of a step and some state, which starts at zero. It gives the change, then the new state."""

    _slots: int
    _rule: Callable[..., tuple[Tensor, ...]]

    def _confined(self, weight: Tensor) -> Tensor:
        return weight

    def create_state(self, index: int, weight: NDArray) -> list[NDArray]:
        value = detached(weight._tensor)
        wide = cast(value, accumulator(value.dtype))
        master = [wide] if self.multi_precision and wide.dtype != value.dtype else []
        return list(map(NDArray, [xp.zeros_like(wide) for _ in range(self._slots)] + master))

    def update(self, index: int, weight: NDArray, grad: NDArray, state: list[NDArray]) -> None:
        self._update_count(index)
        slots, copies = state[: self._slots], [*state[self._slots :], weight]
        with no_grad():
            wide = accumulator(weight._tensor.dtype)
            step = _Step(self, index, cast(copies[0]._tensor, wide), cast(grad._tensor, wide))
            change, *values = self._rule(step, *[x._tensor for x in slots])
            values += [self._confined(step.weight + change)] * len(copies)
            for target, value in zip(slots + copies, values, strict=True):
                target._tensor._rebind(cast(value, target._tensor.dtype))


@register
class SGD(_Rule):
    def __init__(self, momentum: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum, self._slots = momentum, int(momentum != 0)

    def _rule(self, step: _Step, velocity: Tensor | None = None) -> tuple[Tensor, ...]:
        descent = -step.lr * step.decayed(step.clipped(step.gradient))
        return (descent,) if velocity is None else updates.accelerate(velocity, descent, self.momentum)


@register
class NAG(SGD):
    """Nesterov's momentum."""

    def _rule(self, step: _Step, velocity: Tensor | None = None) -> tuple[Tensor, ...]:
        (descent,) = super()._rule(step)
        if velocity is None:
            return (descent,)
        change, velocity = updates.accelerate(velocity, descent, self.momentum, nesterov=True)
        return change, velocity - step.lr * step.wd * change  # MXNet decays it by the weight after the change


@register
class Adam(_Rule):
    _slots = 2

    def __init__(
        self,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2, self.epsilon = beta1, beta2, epsilon

    def _rule(self, step: _Step, mean: Tensor, square: Tensor) -> tuple[Tensor, ...]:
        gradient = step.clipped(step.decayed(step.gradient))
        mean, square = updates.moments(mean, square, gradient, self.beta1, self.beta2)
        rate = step.lr * updates.bias_correction(step.count, self.beta1, self.beta2)
        return updates.over_root(-rate * mean, square, self.epsilon), mean, square


@register
class Adamax(_Rule):
    _slots = 2

    def __init__(
        self, learning_rate: float = 0.002, beta1: float = 0.9, beta2: float = 0.999, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.beta1, self.beta2 = beta1, beta2

    def _rule(self, step: _Step, mean: Tensor, peak: Tensor) -> tuple[Tensor, ...]:
        gradient = step.clipped(step.decayed(step.gradient))
        mean, peak = updates.average(mean, gradient, self.beta1), xp.maximum(self.beta2 * peak, abs(gradient))
        return -step.lr / (1 - self.beta1**step.count) * mean / peak, mean, peak


@register
class AdaGrad(_Rule):
    _slots = 1

    def __init__(self, eps: float = 1e-7, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.eps = eps

    def _rule(self, step: _Step, total: Tensor) -> tuple[Tensor, ...]:
        gradient = step.clipped(step.gradient)
        total = total + gradient * gradient
        return -step.lr * step.decayed(updates.over_smoothed_root(gradient, total, self.eps)), total


@register
class AdaDelta(_Rule):
    """The learning rate plays no part."""

    _slots = 2

    def __init__(self, rho: float = 0.9, epsilon: float = 1e-5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.rho, self.epsilon = rho, epsilon

    def _rule(self, step: _Step, square: Tensor, moved: Tensor) -> tuple[Tensor, ...]:
        gradient = step.clipped(step.gradient)
        square = updates.average(square, gradient * gradient, self.rho)
        move = updates.over_smoothed_root(xp.sqrt(moved + self.epsilon), square, self.epsilon) * gradient
        return -step.decayed(move), square, updates.average(moved, move * move, self.rho)


@register
class RMSProp(_Rule):
    """The `centered` form subtracts the mean gradient's square, and has momentum `gamma2`."""

    def __init__(
        self,
        learning_rate: float = 0.001,
        gamma1: float = 0.9,
        gamma2: float = 0.9,
        epsilon: float = 1e-8,
        centered: bool = False,
        clip_weights: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(learning_rate=learning_rate, **kwargs)
        self.gamma1, self.gamma2, self.epsilon, self.clip_weights = gamma1, gamma2, epsilon, clip_weights
        self._slots = 3 if centered else 1

    def _confined(self, weight: Tensor) -> Tensor:
        return _within(weight, self.clip_weights)

    def _rule(self, step: _Step, square: Tensor, *centered: Tensor) -> tuple[Tensor, ...]:
        gradient = step.clipped(step.decayed(step.gradient))
        square = updates.average(square, gradient * gradient, self.gamma1)
        if not centered:
            return updates.over_smoothed_root(-step.lr * gradient, square, self.epsilon), square
        mean = updates.average(centered[0], gradient, self.gamma1)
        descent = updates.over_smoothed_root(-step.lr * gradient, square - mean * mean, self.epsilon)
        change, velocity = updates.accelerate(centered[1], descent, self.gamma2)
        return change, square, mean, velocity


explain_module(__name__)
