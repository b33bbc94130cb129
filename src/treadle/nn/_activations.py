"""Activations and dropout. With `inplace`, the input takes the result."""

from __future__ import annotations

from typing import Any

from treadle._errors import ArgumentError
from treadle._tensor.tensor import Tensor
from treadle.nn import functional, init
from treadle.nn._layer import Functional, Layer


class _Bare(Functional):
    def __init__(self) -> None:
        super().__init__()


class _Plain(Functional):
    def __init__(self, inplace: bool = False) -> None:
        super().__init__(inplace=inplace)


class ReLU(_Plain, function=functional.relu): ...


class ReLU6(_Plain, function=functional.relu6): ...


class SELU(_Plain, function=functional.selu): ...


class SiLU(_Plain, function=functional.silu): ...


class Mish(_Plain, function=functional.mish): ...


class Sigmoid(_Bare, function=functional.sigmoid): ...


class LogSigmoid(_Bare, function=functional.logsigmoid): ...


class Hardsigmoid(_Plain, function=functional.hardsigmoid): ...


class Hardswish(_Plain, function=functional.hardswish): ...


class Tanh(_Bare, function=functional.tanh): ...


class Softsign(_Bare, function=functional.softsign): ...


class LeakyReLU(Functional, function=functional.leaky_relu):
    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        super().__init__(negative_slope=negative_slope, inplace=inplace)


class ELU(Functional, function=functional.elu):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class CELU(Functional, function=functional.celu):
    def __init__(self, alpha: float = 1.0, inplace: bool = False) -> None:
        super().__init__(alpha=alpha, inplace=inplace)


class GELU(Functional, function=functional.gelu):
    def __init__(self, approximate: str = "none") -> None:
        super().__init__(approximate=approximate)


class Hardtanh(Functional, function=functional.hardtanh):
    def __init__(self, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False) -> None:
        super().__init__(min_val=min_val, max_val=max_val, inplace=inplace)


class Softplus(Functional, function=functional.softplus):
    def __init__(self, beta: float = 1.0, threshold: float = 20.0) -> None:
        super().__init__(beta=beta, threshold=threshold)


class GLU(Functional, function=functional.glu):
    def __init__(self, dim: int = -1) -> None:
        super().__init__(dim=dim)


class Softmax(Functional, function=functional.softmax):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class LogSoftmax(Functional, function=functional.log_softmax):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class Softmin(Functional, function=functional.softmin):
    def __init__(self, dim: int | None = None) -> None:
        super().__init__(dim=dim)


class Tanhshrink(_Bare, function=functional.tanhshrink): ...


class _Shrink(Functional):
    def __init__(self, lambd: float = 0.5) -> None:
        super().__init__(lambd=lambd)


class Hardshrink(_Shrink, function=functional.hardshrink): ...


class Softshrink(_Shrink, function=functional.softshrink): ...


class Threshold(Functional, function=functional.threshold):
    def __init__(self, threshold: float, value: float, inplace: bool = False) -> None:
        super().__init__(threshold=threshold, value=value, inplace=inplace)


class PReLU(Layer):
    """A leaky ReLU that learns its slope: one in all, or one for each channel."""

    def __init__(
        self, num_parameters: int = 1, init: float = 0.25, device: str | None = None, dtype: Any = None
    ) -> None:
        super().__init__(num_parameters=num_parameters, init=init)
        self._add_parameter("weight", (num_parameters,), device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return functional.prelu(input, self.weight)


class _Dropout(Functional):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        if not 0 <= p <= 1:
            raise ArgumentError(f"{type(self).__name__}: p must be from 0 to 1, not {p}")
        super().__init__(p=p, inplace=inplace)

    def forward(self, input: Tensor) -> Any:
        return type(self)._function(input, self.p, self.training, self.inplace and self.training)


class Dropout(_Dropout, function=functional.dropout): ...


class Dropout1d(_Dropout, function=functional.dropout1d): ...


class Dropout2d(_Dropout, function=functional.dropout2d): ...


class Dropout3d(_Dropout, function=functional.dropout3d): ...
