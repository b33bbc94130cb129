"""What flows along a graph's edges. All of it is made of tensors, so that plans need know nothing else."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import ml_dtypes
import numpy as np

from treadle._graph import dtypes
from treadle._graph.dtypes import DType
from treadle._graph.node import Shape, stored
from treadle._storage import Buffer
from treadle._tensor.devices import ANY
from treadle._tensor.tensor import Tensor
from treadle.onnx._nibbles import WIDTHS, holder
from treadle.onnx._strings import STRING, table

_FLOAT8 = "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu"
NARROW = frozenset([*WIDTHS, *(np.dtype(getattr(ml_dtypes, f"float8_{name}")) for name in _FLOAT8)])
ELEMENTS = frozenset([*dtypes.ALL, *NARROW, STRING])
"""The element types that a model may use."""


class Coded:
    """A tensor of a type that kernels lack, as a tensor of integers that stand for its elements."""

    __slots__ = ("codes", "dtype")

    def __init__(self, codes: Tensor, dtype: DType) -> None:
        self.codes, self.dtype = codes, dtype

    @property
    def shape(self) -> Shape:
        return self.codes.shape

    @property
    def ndim(self) -> int:
        return self.codes.ndim

    @property
    def size(self) -> int:
        return self.codes.size


class Strings(Coded):
    """The codes are those of `_strings`."""

    __slots__ = ()

    def __init__(self, codes: Tensor) -> None:
        super().__init__(codes, STRING)

    @classmethod
    def constant(cls, texts: Iterable[str], shape: Shape = (-1,)) -> Strings:
        """Of strings that the model holds."""
        codes = np.fromiter(map(table().lexicon.codes.__getitem__, texts), dtypes.int64)
        return cls(Tensor(stored(Buffer(codes.reshape(shape))), ANY))


class Narrow(Coded):
    """Numbers of a type in `NARROW`. The codes are bytes: the values of integers, or the bits of floats."""

    __slots__ = ()


class Maps:
    """A map, or with `values` of two axes, a sequence of maps that have the same keys."""

    __slots__ = ("keys", "values")

    def __init__(self, keys: Tensor | Strings, values: Tensor | Strings) -> None:
        self.keys, self.values = keys, values


AnyTensor = Tensor | Strings | Narrow
Value = AnyTensor | Maps | list[Any] | None
"""A list is a sequence, and None an empty optional."""


def coded(codes: Tensor, dtype: DType | None) -> AnyTensor:
    """The value of type `dtype` that a tensor stands for. With the type of a plain one, that is itself."""
    if dtype in NARROW:
        return Narrow(codes, dtype)
    return Strings(codes) if dtype is not None and dtype.hasobject else codes


def codes_of(value: Any) -> Any:
    return value.codes if isinstance(value, Coded) else value


def coded_type(value: object) -> DType | None:
    return value.dtype if isinstance(value, Coded) else None


def holder_of(dtype: DType) -> DType:
    """The dtype of the tensor that stands for one of this type."""
    if dtype in NARROW:
        return holder(dtype)
    return dtypes.int64 if dtype.hasobject else dtype


def type_name(dtype: DType) -> str:
    return "string" if dtype.hasobject else dtype.name
