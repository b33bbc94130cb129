"""Layers for a ModelHelper. An argument comes from the call, or else `arg_scope`, or else the model's own."""

import functools
import inspect
from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import MappingProxyType
from typing import Any

from treadle.compat._engine import ArgumentTypeError, SpellingError, changed
from treadle.compat._gaps import lacking
from treadle.compat.caffe2.python import _chores  # noqa: F401 (it registers its helpers)
from treadle.compat.caffe2.python._layers import HELPERS, Helper
from treadle.compat.caffe2.python.model_helper import ModelHelper

__all__ = ["Register", "arg_scope", "has_helper"]

_SCOPE: ContextVar[Mapping[str, Mapping[str, Any]]] = ContextVar(
    "caffe2.arg_scope", default=MappingProxyType({})
)


def arg_scope(single_helper_or_list: Helper | list[Helper], **kwargs: Any) -> AbstractContextManager[None]:
    helpers = [single_helper_or_list] if callable(single_helper_or_list) else single_helper_or_list
    if not all(map(callable, helpers)):
        raise ArgumentTypeError(f"arg_scope takes a helper or a list of them, not {helpers!r}")
    outer = _SCOPE.get()
    return changed(
        _SCOPE, {**outer, **{x.__name__: {**outer.get(x.__name__, {}), **kwargs} for x in helpers}}
    )


def has_helper(helper_or_helper_name: Helper | str) -> bool:
    return getattr(helper_or_helper_name, "__name__", helper_or_helper_name) in HELPERS


def Register(helper: Helper) -> None:
    """Make a function, whose first argument is a model, a helper of its name."""
    if has_helper(helper):
        raise SpellingError(f"brew already has a helper named {helper.__name__!r}")
    HELPERS[helper.__name__] = helper


def __getattr__(name: str) -> Helper:
    if name not in HELPERS:
        raise SpellingError(lacking(f"{__name__}.{name}"))
    helper = HELPERS[name]

    @functools.wraps(helper)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        model = args[0] if args else kwargs.get("model")
        if not isinstance(model, ModelHelper):
            raise ArgumentTypeError(f"brew.{name} takes a ModelHelper first, not {type(model).__name__}")
        spec = inspect.getfullargspec(helper)
        defaults = {
            key: x for key, x in model.arg_scope.items() if spec.varkw or key in spec.args + spec.kwonlyargs
        }
        defaults |= _SCOPE.get().get(name, {})
        return helper(
            *args, **{key: x for key, x in defaults.items() if key not in spec.args[: len(args)]} | kwargs
        )

    scoped.__name__ = name
    return scoped


def __dir__() -> list[str]:
    return [*__all__, *HELPERS]
