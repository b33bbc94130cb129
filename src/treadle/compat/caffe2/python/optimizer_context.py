"""Giving some parameters an optimizer of their own."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from treadle.compat._engine import changed
from treadle.compat._gaps import explain_module

__all__ = ["DEFAULT_OPTIM", "OptimizerContext", "UseOptimizer"]

DEFAULT_OPTIM = "DEFAULT"
_CHOSEN: ContextVar[Mapping[str, Any]] = ContextVar("caffe2.optimizers", default=MappingProxyType({}))


def UseOptimizer(modifier_or_dict: Any) -> AbstractContextManager[None]:
    """For the parameters made inside: one optimizer, or one for each tag."""
    given = modifier_or_dict if isinstance(modifier_or_dict, dict) else {DEFAULT_OPTIM: modifier_or_dict}
    return changed(_CHOSEN, {**_CHOSEN.get(), **given})


class OptimizerContext:
    @classmethod
    def current(cls) -> "OptimizerContext":
        return cls()

    def has_optimizer(self, name: str) -> bool:
        return name in _CHOSEN.get()

    def get_optimizer(self, name: str) -> Any:
        return _CHOSEN.get()[name]


explain_module(__name__)
