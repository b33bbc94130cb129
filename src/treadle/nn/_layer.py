"""What the built-in layers have in common."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar

import treadle as tr
from treadle._errors import ArgumentError
from treadle._tensor.functions.calls import explained
from treadle._tensor.tensor import Tensor
from treadle.nn import init
from treadle.nn._module import Module
from treadle.nn._parameter import Parameter

Sizes = int | Sequence[int]


def explain_constructors(namespace: Mapping[str, Any]) -> None:
    """Make each public layer answer a call that does not fit with what would, under its own name."""
    for name, kind in namespace.items():
        if isinstance(kind, type) and issubclass(kind, Module) and kind is not Module:
            constructor = explained(kind.__init__)
            constructor.__qualname__ = f"{name}.__init__"
            kind.__init__ = constructor  # type: ignore[method-assign]


class Layer(Module):
    """A module that is set up by options, which become its attributes and its `repr`."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._options = tuple(options)
        for name, value in options.items():
            setattr(self, name, value)

    def _add_parameter(self, name: str, shape: Sequence[int] | None, device: str | None, dtype: Any) -> None:
        """Zeros, for `reset_parameters` to fill; or None, where the layer goes without."""
        parameter = None
        if shape is not None:
            if not all(hasattr(size, "__index__") and size >= 0 for size in shape):
                raise ArgumentError(
                    f"{type(self).__name__}: {name} cannot have shape {tuple(shape)}; use whole numbers"
                )
            parameter = Parameter(tr.zeros(tuple(map(operator.index, shape)), dtype=dtype, device=device))
        self.register_parameter(name, parameter)

    def extra_repr(self) -> str:
        shown = {name: getattr(self, name) for name in self._options if name != "inplace" or self.inplace}
        weighted = self._parameters.get("weight") is not None or "weight" in self._computed
        if weighted and self._parameters.get("bias", True) is None:
            shown["bias"] = False
        return ", ".join(f"{name}={value!r}" for name, value in shown.items())


class Functional(Layer):
    """A layer that passes its options, by name, to a function of `nn.functional`."""

    _function: ClassVar[Callable[..., Any]]

    def __init_subclass__(cls, function: Callable[..., Any] | None = None) -> None:
        super().__init_subclass__()
        if function is not None:
            cls._function = function

    def _call(self, *inputs: Any) -> Any:
        return type(self)._function(*inputs, **{name: getattr(self, name) for name in self._options})

    def forward(self, input: Tensor) -> Any:
        return self._call(input)


class Affine(Layer):
    """A layer with a weight of shape (outputs, inputs, *window), and perhaps a bias."""

    def reset_parameters(self) -> None:
        fan_in = math.prod(self.weight.shape[1:])
        bound = fan_in**-0.5 if fan_in else 0.0
        for parameter in (self.weight, self.bias):
            if parameter is not None:
                init.uniform_(parameter, -bound, bound)
