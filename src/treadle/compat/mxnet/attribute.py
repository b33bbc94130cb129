"""Attributes for all the symbols that are made within a `with` block."""

from collections import Counter
from collections.abc import Mapping
from typing import ClassVar, Self

from treadle.compat._engine import ArgumentError
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet._names import current

__all__ = ["AttrScope"]


class AttrScope(Partial):
    """Scopes nest, and a symbol's own attributes win."""

    _subgraph_names: ClassVar[Counter[str]] = Counter()

    def __init__(self, **kwargs: str) -> None:
        if not all(isinstance(value, str) for value in kwargs.values()):
            raise ArgumentError(f"AttrScope: attributes are strings, not {kwargs}")
        self._attr, self._outer = kwargs, list[dict[str, str]]()

    def get(self, attr: Mapping[str, str] | None) -> dict[str, str]:
        return {**self._attr, **(attr or {})}

    def __enter__(self) -> Self:
        self._outer.append(current.attributes)
        current.attributes = current.attributes | self._attr
        return self

    def __exit__(self, *error: object) -> None:
        current.attributes = self._outer.pop()


explain_module(__name__)
