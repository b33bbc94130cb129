"""Blocks made of other blocks, or of a function."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

from treadle.compat.mxnet import ndarray
from treadle.compat.mxnet.gluon._block import Block
from treadle.compat.mxnet.gluon._hybrid import HybridBlock


class _Chain(Block):
    _summarized = False

    def add(self, *blocks: Block) -> None:
        for block in blocks:
            self.register_child(block)

    def __len__(self) -> int:
        return len(self._children)

    def __iter__(self) -> Iterator[Block]:
        return iter(self._children.values())

    def __getitem__(self, key: int | slice) -> Any:
        if not isinstance(key, slice):
            return list(self)[key]
        part = type(self)(prefix=self.prefix)
        part.add(*list(self)[key])
        return part

    def _through(self, *args: Any) -> Any:
        for block in self:
            args = (block(*args),)
        return args[0]


class Sequential(_Chain):
    def forward(self, *args: Any) -> Any:
        return self._through(*args)

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        if active and self._children and all(isinstance(x, HybridBlock) for x in self):
            warnings.warn(f"{self.name} would become one plan if it were a HybridSequential", stacklevel=3)
        super().hybridize(active, **kwargs)


class HybridSequential(_Chain, HybridBlock):
    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        return self._through(*args)


class Lambda(Block):
    """Calls a function of arrays, or the operator of that name."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._function = getattr(ndarray, function) if isinstance(function, str) else function

    def _summary(self) -> str:
        return getattr(self._function, "__name__", "")

    def forward(self, *args: Any) -> Any:
        return self._function(*args)


class HybridLambda(HybridBlock):
    """Calls `function(F, *arrays)`, or the operator of that name."""

    def __init__(self, function: str | Callable[..., Any], prefix: str | None = None) -> None:
        super().__init__(prefix)
        self._function = function

    def _summary(self) -> str:
        return getattr(self._function, "__name__", str(self._function))

    def hybrid_forward(self, F: Any, *args: Any) -> Any:
        if isinstance(self._function, str):
            return getattr(F, self._function)(*args)
        return self._function(F, *args)
