"""The optimizers. Each is a rule of `_rules`, and the form of its state."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import Parameter, Signature
from typing import TYPE_CHECKING, Any

import treadle as tr
from treadle.compat._engine import ShapeError, trees, widened
from treadle.compat.mxnet import _rules
from treadle.compat.mxnet._rules import Step
from treadle.compat.mxnet.ndarray import NDArray
from treadle.compat.mxnet.optimizer._base import Index, Optimizer, register

# fmt: off
__all__ = [
    "DCASGD", "FTML", "LAMB", "LARS", "LBSGD", "NAG", "SGD", "SGLD", "AdaDelta", "AdaGrad", "Adam", "Adamax",
    "Ftrl", "GroupAdaGrad", "Nadam", "RMSProp", "Signum", "Test", "ccSGD",
]
# fmt: on

Slots = int | Callable[[Any], int]


class _Rule(Optimizer):
    """The rule's options become the constructor's, and attributes.

    The state is a tuple of `slots` arrays of zeros. Without `slots`, it is a velocity, if there is momentum.
    """

    _rule: Any
    _slots: Any

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            """The options."""

    def __init_subclass__(
        cls, rule: Any = None, slots: Slots | None = None, learning_rate: float | None = None, **extra: Any
    ) -> None:
        if rule is not None:  # a user's subclass inherits it
            first = {"learning_rate": learning_rate} if learning_rate else {}
            members = {
                "__init__": _constructor(cls.__name__, first | (rule.__kwdefaults__ or {}) | extra),
                "_rule": staticmethod(rule),
                "_slots": slots if callable(slots) else lambda self: slots,
            }
            for name, member in members.items():
                setattr(cls, name, member)
            register(cls)
        super().__init_subclass__()

    def create_state(self, index: Index, weight: NDArray) -> Any:
        if (count := self._slots()) is None:
            return _zeros(weight) if getattr(self, "momentum", 0) else None
        return tuple(_zeros(weight) for _ in range(count))

    def _options(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._rule.__kwdefaults__ or ()}

    def _updated(self, index: Index, step: Step, *states: tr.Tensor) -> _rules.Updated:
        return self._rule(step, *states, **self._options())  # type: ignore[no-any-return]

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        if isinstance(index, list | tuple):
            for each in zip(index, weight, grad, state, strict=True):
                self.update(*each)
            return
        if weight.shape != grad.shape:
            raise ShapeError(f"update: the weight has shape {weight.shape}, but its gradient {grad.shape}")
        self._update_count(index)
        slots = [x for x in trees.flatten(state)[0] if x is not None]
        with tr.no_grad():
            value, gradient = (
                widened(weight._tensor),
                widened(grad._tensor) * float(self.rescale_grad),
            )
            rates = self._get_lr(index), self._get_wd(index)
            step = Step(value, gradient, *rates, self.clip_gradient or None, self._index_update_count[index])
            values = self._updated(index, step, *[x._tensor for x in slots])
            for target, new in zip([weight, *slots], values, strict=True):
                target._tensor._rebind(tr.astype(new, target._tensor.dtype, copy=False))
                target._write_back()


def _zeros(weight: NDArray) -> NDArray:
    """In float32 at least, as a usual epsilon or square is zero in float16."""
    return NDArray(tr.zeros_like(widened(weight._tensor.detach())), weight.context)


def _constructor(name: str, options: Mapping[str, Any]) -> Callable[..., None]:
    defaults = {"self": Parameter.empty, **options}
    named = [Parameter(key, Parameter.POSITIONAL_OR_KEYWORD, default=x) for key, x in defaults.items()]
    signature = Signature([*named, Parameter("kwargs", Parameter.VAR_KEYWORD)])

    def construct(*args: Any, **kwargs: Any) -> None:
        (call := signature.bind(*args, **kwargs)).apply_defaults()
        own = call.arguments
        self, common = own.pop("self"), own.pop("kwargs")
        common |= {key: own.pop(key) for key in ("learning_rate", "multi_precision") if key in own}
        super(_Rule, self).__init__(**common)
        vars(self).update(own)

    construct.__qualname__ = f"{name}.__init__"
    vars(construct)["__signature__"] = signature
    return construct


class SGD(_Rule, rule=_rules.sgd, lazy_update=True):
    """The learning rate scales each gradient as it joins the momentum."""

    _master_position = 1


class ccSGD(SGD, rule=_rules.sgd):
    """An older name."""


class NAG(SGD, rule=_rules.nag):
    """Nesterov's momentum."""


class Signum(_Rule, rule=_rules.signum, learning_rate=0.01):
    """Moves by the sign of the momentum, or of the gradient."""


class SGLD(_Rule, rule=_rules.langevin):
    """Half a step, and noise whose variance is the learning rate."""


class Adam(_Rule, rule=_rules.adam, slots=2, learning_rate=0.001):
    """Epsilon is added before the bias is corrected."""


class Adamax(_Rule, rule=_rules.adamax, slots=2, learning_rate=0.002):
    """Adam, with the largest recent gradient in place of a root mean square."""


class AdaDelta(_Rule, rule=_rules.adadelta, slots=2):
    """The learning rate plays no part."""


class RMSProp(_Rule, rule=_rules.rmsprop, slots=lambda self: 3 if self.centered else 1, learning_rate=0.001):
    """The `centered` form subtracts the mean gradient's square, and has momentum `gamma2`."""


class FTML(_Rule, rule=_rules.ftml, slots=3):
    """Follow the moving leader."""


class Ftrl(_Rule, rule=_rules.ftrl, slots=2, learning_rate=0.1):
    """Follow the regularized leader. `lamda1` draws weights to exactly zero."""


class LAMB(_Rule, rule=_rules.lamb, slots=2, learning_rate=0.001):
    """Adam's direction, at a length that is in proportion to the weight's."""


class AdaGrad(_Rule, rule=_rules.adagrad):
    """The weight decay stays out of the sum of squares."""

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros(weight)


class GroupAdaGrad(_Rule, rule=_rules.group_adagrad):
    """AdaGrad with one sum for each row of a matrix."""

    def create_state(self, index: Index, weight: NDArray) -> Any:
        if weight.ndim != 2:
            raise ShapeError(f"GroupAdaGrad: needs matrices, not shape {weight.shape}")
        return _zeros(weight[:, :1])


class Test(AdaGrad, rule=_rules.accumulate):
    """Adds the gradient. Tests of key-value stores use it."""


class DCASGD(_Rule, rule=_rules.delay_compensated):
    """Corrects the gradient for how far the weight has moved since the last update."""

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return super().create_state(index, weight), weight.detach().copy()


class Nadam(_Rule, rule=_rules.nadam, slots=2, learning_rate=0.001):
    """Adam with Nesterov's momentum. As in MXNet, every parameter's update advances the one schedule."""

    m_schedule = 1.0

    def _updated(self, index: Index, step: Step, *states: tr.Tensor) -> _rules.Updated:
        self.m_schedule *= _rules.warming_momentum(step.count, self.beta1, self.schedule_decay)
        return _rules.nadam(step, states[0], states[1], self.m_schedule, **self._options())


class LARS(SGD, rule=_rules.sgd, lazy_update=True, eta=0.001, eps=0, momentum_correction=True):
    """SGD at a rate that follows the ratio of the weight's norm to its gradient's."""

    _decaying = ("_weight",)
    cur_lr: float | None = None

    def _updated(self, index: Index, step: Step, *states: tr.Tensor) -> _rules.Updated:
        last, self.cur_lr = self.cur_lr, self.learning_rate
        momentum = self.momentum * (self.cur_lr / last if self.momentum_correction and last else 1)
        if not self.idx2name.get(index, str(index)).endswith(("gamma", "beta", "bias")):
            step = replace(step, lr=step.lr * _rules.trust(step, self.eta, self.eps))
        return _rules.sgd(step, *states, momentum=momentum)


class LBSGD(
    SGD,
    rule=_rules.sgd,
    multi_precision=False,
    warmup_strategy="linear",
    warmup_epochs=5,
    batch_scale=1,
    updates_per_epoch=32,
    begin_epoch=0,
    num_epochs=60,
):
    """SGD on the mean of `batch_scale` gradients, at a rate that rises to `batch_scale` times its own."""

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return _zeros(weight), super().create_state(index, weight)

    def _updated(self, index: Index, step: Step, *states: tr.Tensor) -> _rules.Updated:
        total, count = states[0] + step.gradient, self.begin_epoch * self.updates_per_epoch + step.count
        if count % self.batch_scale:
            return step.weight, total, *states[1:]
        mean, warmup = total / self.batch_scale, self.warmup_epochs * self.updates_per_epoch
        if self.warmup_strategy == "lars":
            weights, gradients = (tr.sum(x * x) for x in (step.weight, mean / self.rescale_grad))
            factor: Any = tr.clip(tr.sqrt(weights / (gradients + step.wd * weights + 1e-18)), 0.01, 100)
        else:
            power = {"linear": 1, "power2": 2, "sqrt": 0.5}.get(self.warmup_strategy, math.inf)
            factor = 1 + (self.batch_scale - 1) * (1 if count >= warmup else (count / warmup) ** power)
        step = replace(step, gradient=mean, lr=step.lr * factor)
        weight, *velocity = super()._updated(index, step, *states[1:])
        return weight, tr.zeros_like(total), *velocity
