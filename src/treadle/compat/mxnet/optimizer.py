"""MXNet's optimizers. Each is a rule of `_rules`, and a count of its states."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

import treadle as tr
from treadle.compat._engine import ArgumentError, UnsupportedError
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet import _rules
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


class _Rule(Optimizer):
    """The rule's options become the constructor's, and attributes. Its `slots` of state start at zero."""

    _rule: Any
    _count_slots: Any

    def __init_subclass__(
        cls, rule: Any = None, slots: int | Callable[[Any], int] = 0, learning_rate: float | None = None
    ) -> None:
        if rule is not None:  # a user's subclass inherits it
            members = {
                "__init__": _constructor(cls.__name__, rule.__kwdefaults__, learning_rate),
                "_rule": staticmethod(rule),
                "_count_slots": slots if callable(slots) else lambda self: slots,
            }
            for name, member in members.items():
                setattr(cls, name, member)
            register(cls)
        super().__init_subclass__()

    def _has_master(self, weight: NDArray) -> bool:
        """Whether the last state is the weight in float32."""
        return self.multi_precision and _wide(weight) != weight.dtype

    def create_state(self, index: int, weight: NDArray) -> list[NDArray]:
        wide = tr.astype(weight._tensor.detach(), _wide(weight))
        slots = [tr.zeros_like(wide) for _ in range(self._count_slots())]
        return list(map(NDArray, slots + [wide] * self._has_master(weight)))

    def update(self, index: int, weight: NDArray, grad: NDArray, state: list[NDArray]) -> None:
        self._update_count(index)
        count = len(state) - self._has_master(weight)
        slots, copies = list(state[:count]), [*state[count:], weight]
        with tr.no_grad():
            value, gradient = (tr.astype(x._tensor, _wide(weight), copy=False) for x in (copies[0], grad))
            step = _rules.Step(
                value,
                gradient * float(self.rescale_grad),
                self._get_lr(index),
                self._get_wd(index),
                self.clip_gradient or None,
                self._index_update_count[index],
            )
            options = {name: getattr(self, name) for name in self._rule.__kwdefaults__}
            value, *values = self._rule(step, *[x._tensor for x in slots], **options)
            for target, new in zip(slots + copies, values + [value] * len(copies), strict=True):
                target._tensor._rebind(tr.astype(new, target._tensor.dtype, copy=False))
                target._write_back()


def _wide(weight: NDArray) -> Any:
    dtype = weight._tensor.dtype
    return tr.float32 if dtype in (tr.float16, tr.bfloat16) else dtype


def _constructor(name: str, options: Mapping[str, Any], learning_rate: float | None) -> Callable[..., None]:
    first = {"self": Parameter.empty} | ({"learning_rate": learning_rate} if learning_rate else {})
    named = [
        Parameter(key, Parameter.POSITIONAL_OR_KEYWORD, default=x) for key, x in {**first, **options}.items()
    ]
    signature = Signature([*named, Parameter("kwargs", Parameter.VAR_KEYWORD)])

    def construct(*args: Any, **kwargs: Any) -> None:
        (call := signature.bind(*args, **kwargs)).apply_defaults()
        given = call.arguments
        self, others, own = given.pop("self"), given.pop("kwargs"), {key: given.pop(key) for key in options}
        super(_Rule, self).__init__(**given, **others)
        vars(self).update(own)

    construct.__qualname__ = f"{name}.__init__"
    vars(construct)["__signature__"] = signature
    return construct


class SGD(_Rule, rule=_rules.sgd, slots=lambda self: int(self.momentum != 0)):
    """The learning rate scales each gradient as it joins the momentum."""


class NAG(SGD, rule=_rules.nag, slots=SGD._count_slots):
    """Nesterov's momentum."""


class Adam(_Rule, rule=_rules.adam, slots=2, learning_rate=0.001):
    """Epsilon is added before the bias is corrected."""


class Adamax(_Rule, rule=_rules.adamax, slots=2, learning_rate=0.002):
    """Adam, with the largest recent gradient in place of a root mean square."""


class AdaGrad(_Rule, rule=_rules.adagrad, slots=1):
    """The weight decay stays out of the sum of squares."""


class AdaDelta(_Rule, rule=_rules.adadelta, slots=2):
    """The learning rate plays no part."""


class RMSProp(_Rule, rule=_rules.rmsprop, slots=lambda self: 3 if self.centered else 1, learning_rate=0.001):
    """The `centered` form subtracts the mean gradient's square, and has momentum `gamma2`."""


explain_module(__name__)
