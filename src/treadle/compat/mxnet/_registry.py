"""Initializers and metrics by name, or by the JSON or the dict that describes one."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any, TypeVar

from treadle import FormatError
from treadle.compat.mxnet._names import Catalog

T = TypeVar("T")


class Registry(Catalog[T]):
    def alias(self, *names: str) -> Callable[[Any], Any]:
        def enter(kind: Any) -> Any:
            self.classes.update(dict.fromkeys(map(str.lower, names), kind))
            return kind

        return enter

    def build(self, choice: Any, /, *args: Any, **kwargs: Any) -> T:
        try:
            if isinstance(choice, str) and choice.startswith(("[", "{")):
                described = json.loads(choice)
                choice, kwargs = (described, {}) if isinstance(described, dict) else described
            if isinstance(choice, dict):
                choice = (kwargs := dict(choice)).pop(self._noun)
            kwargs = {**kwargs}
        except (KeyError, TypeError, ValueError):
            raise FormatError(f'the {self._noun} is written as ["name", {{options}}], not {choice}') from None
        return self.create(choice, *args, **kwargs)
