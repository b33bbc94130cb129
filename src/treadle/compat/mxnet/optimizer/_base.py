"""What every optimizer has: rates and decays for each parameter, and counts of updates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import treadle as tr
from treadle.compat._engine import ArgumentError, UnsupportedError
from treadle.compat._gaps import Partial
from treadle.compat.mxnet._names import Catalog
from treadle.compat.mxnet.base import as_list
from treadle.compat.mxnet.ndarray import NDArray

Index = int | str


class ScheduledRateError(ArgumentError, UserWarning):
    """MXNet raises a UserWarning here."""


class Optimizer(Partial):
    """Subclass it and define `create_state` and `update`. A parameter is known by its index."""

    opt_registry: ClassVar[dict[str, Any]]
    _decaying: ClassVar[tuple[str, ...]] = ("_weight", "_gamma")
    _master_position: ClassVar[int] = 0
    """Where the weight in float32 stands, in the pair that is a multi-precision state."""

    def __init__(
        self,
        rescale_grad: float = 1.0,
        param_idx2name: Mapping[Index, str] | None = None,
        wd: float = 0.0,
        clip_gradient: float | None = None,
        learning_rate: float | None = None,
        lr_scheduler: Any = None,
        sym: Any = None,
        begin_num_update: int = 0,
        multi_precision: bool = False,
        param_dict: Mapping[Any, Any] | None = None,
        lazy_update: bool = True,  # it concerns only sparse gradients
        **unknown: Any,
    ) -> None:
        if unknown:
            raise UnsupportedError(f"{type(self).__name__} has no option {', '.join(unknown)}")
        if lr_scheduler is not None and learning_rate is not None:
            lr_scheduler.base_lr = learning_rate
        self.lr, self.lr_scheduler = 0.01 if learning_rate is None else learning_rate, lr_scheduler
        self.wd, self.rescale_grad, self.clip_gradient = wd, rescale_grad, clip_gradient
        self.multi_precision, self.aggregate_num = multi_precision, 0
        self.param_dict, self.idx2name = param_dict or {}, dict(param_idx2name or {})
        self.sym_info: Any = () if sym is None else (sym.attr_dict(), sym.list_arguments())
        self.begin_num_update = self.num_update = begin_num_update
        self._index_update_count: dict[Index, int] = {}
        self.set_lr_mult({})
        self.set_wd_mult({})

    @staticmethod
    def register(klass: type[Optimizer]) -> Any:
        return _catalog.register(klass)

    @staticmethod
    def create_optimizer(name: str | Optimizer, **kwargs: Any) -> Optimizer:
        return _catalog.create(name, **kwargs)

    @property
    def learning_rate(self) -> float:
        return float(self.lr if self.lr_scheduler is None else self.lr_scheduler(self.num_update))

    def set_learning_rate(self, lr: float) -> None:
        if self.lr_scheduler is not None:
            raise ScheduledRateError("set_learning_rate: this optimizer's lr_scheduler decides its rate")
        self.lr = lr

    def _from_symbol(self, key: str) -> dict[Index, float]:
        attributes, names = self.sym_info or ({}, [])
        return {name: float(attributes[name][key]) for name in names if key in attributes.get(name, ())}

    def set_lr_mult(self, args_lr_mult: Mapping[Index, float]) -> None:
        """Factors on the learning rate, by index or by name. They override the symbol's `lr_mult`."""
        self.lr_mult = self._from_symbol("__lr_mult__") | dict(args_lr_mult)

    def set_wd_mult(self, args_wd_mult: Mapping[Index, float]) -> None:
        """Likewise for the decay. Of named parameters, only weights and gammas decay by default."""
        spared: dict[Index, float] = {
            x: 0.0 for x in self.idx2name.values() if not x.endswith(self._decaying)
        }
        self.wd_mult = spared | self._from_symbol("__wd_mult__") | dict(args_wd_mult)

    def _factor(self, kind: str, index: Index) -> float:
        if index in self.param_dict:
            return float(getattr(self.param_dict[index], kind))
        factors = getattr(self, kind)
        return float(factors.get(index, factors.get(self.idx2name.get(index), 1)))

    def _get_lrs(self, indices: Sequence[Index]) -> list[float]:
        return [self.learning_rate * self._factor("lr_mult", index) for index in indices]

    def _get_wds(self, indices: Sequence[Index]) -> list[float]:
        return [self.wd * self._factor("wd_mult", index) for index in indices]

    def _get_lr(self, index: Index) -> float:
        return self._get_lrs([index])[0]

    def _get_wd(self, index: Index) -> float:
        return self._get_wds([index])[0]

    def _update_count(self, index: Index | Sequence[Index]) -> None:
        for each in as_list(index):
            self._index_update_count[each] = self._index_update_count.get(each, self.begin_num_update) + 1
            self.num_update = max(self.num_update, self._index_update_count[each])

    def create_state(self, index: Index, weight: NDArray) -> Any:
        return None

    def update(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        raise UnsupportedError(f"{type(self).__name__} must define update(self, index, weight, grad, state)")

    def _has_master(self, weight: NDArray) -> bool:
        return self.multi_precision and weight._tensor.dtype in (tr.float16, tr.bfloat16)

    def create_state_multi_precision(self, index: Index, weight: NDArray) -> Any:
        if not self._has_master(weight):
            return self.create_state(index, weight)
        master = weight.detach().astype("float32")
        state = self.create_state(index, master)
        return (state, master) if self._master_position else (master, state)

    def update_multi_precision(self, index: Any, weight: Any, grad: Any, state: Any) -> None:
        """Update one weight, or lists of them. A half one follows its float32 copy, if it has one."""
        if isinstance(index, list | tuple):
            for each in zip(index, weight, grad, state, strict=True):
                self.update_multi_precision(*each)
        elif self._has_master(weight):
            master, own = state[::-1] if self._master_position else state
            self.update(index, master, grad.astype("float32"), own)
            master.copyto(weight)
        else:
            self.update(index, weight, grad, state)

    def __getstate__(self) -> dict[str, Any]:
        """A copy leaves the network behind."""
        return vars(self) | {"param_dict": {}}


_catalog = Catalog(Optimizer, "optimizer")
Optimizer.opt_registry = _catalog.classes
register, create = Optimizer.register, Optimizer.create_optimizer
