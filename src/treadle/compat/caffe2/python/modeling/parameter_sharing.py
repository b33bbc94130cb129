"""Name scopes whose parameters are those of another scope."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from types import MappingProxyType

from treadle.compat._engine import ArgumentError, changed
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.python.scope import CurrentNameScope, as_prefix

__all__ = ["ParameterSharing", "ParameterSharingContext", "parameter_sharing_context"]

_SHARED: ContextVar[Mapping[str, str]] = ContextVar("caffe2.shared", default=MappingProxyType({}))


def ParameterSharing(shared_scopes: Mapping[str, str]) -> AbstractContextManager[None]:
    """Parameters that are made under each key become those under its value."""
    here = CurrentNameScope()
    if inner := [value for key, value in shared_scopes.items() if value.startswith(key)]:
        raise ArgumentError(f"ParameterSharing: a scope cannot share with {inner[0]!r}, which is inside it")
    more = {as_prefix(here + key): as_prefix(here + value) for key, value in shared_scopes.items()}
    return changed(_SHARED, {**_SHARED.get(), **more})


def _resolved(prefix: str) -> str:
    shared = _SHARED.get()
    longest = max(filter(prefix.startswith, shared), key=len, default=None)
    return prefix if longest is None else _resolved(shared[longest]) + prefix.removeprefix(longest)


class ParameterSharingContext:
    def get_parameter_name(self, name: str) -> str:
        return _resolved(CurrentNameScope()) + name


parameter_sharing_context = ParameterSharingContext()

explain_module(__name__)
