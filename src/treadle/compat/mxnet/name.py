"""How the symbols that are made within a `with` block are named."""

from typing import Self

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet._names import Scope, current

__all__ = ["NameManager", "Prefix"]


class NameManager(Scope):
    """It numbers each kind of operator from 0. Override `get(name, hint)` to name them otherwise."""

    def __enter__(self) -> Self:
        self._outer, current.scope = current.scope, self
        return self

    def __exit__(self, *error: object) -> None:
        current.scope = self._outer


class Prefix(NameManager):
    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)


explain_module(__name__)
