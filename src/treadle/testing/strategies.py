"""Hypothesis strategies. This module alone needs the extra: `pip install treadle[testing]`."""

from typing import Any

from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

import treadle as tr
from treadle._errors import ArgumentError
from treadle._graph import dtypes as _dtypes
from treadle._graph.dtypes import DType
from treadle._graph.node import Shape
from treadle.testing._oracles import available_devices

__all__ = ["broadcastable_shapes", "broadcastable_tensors", "devices", "dtypes", "shapes", "tensors"]

_KINDS = {"all": _dtypes.ALL, "number": _dtypes.NUMBERS, "integer": _dtypes.INTEGERS, "float": _dtypes.FLOATS}
_MAGNITUDE = 16


def devices() -> st.SearchStrategy[str]:
    """The names of the available devices."""
    return st.sampled_from(available_devices())


def dtypes(kind: str = "all") -> st.SearchStrategy[DType]:
    """The dtypes of one kind: "all", "number", "integer" or "float"."""
    if kind not in _KINDS:
        raise ArgumentError(f"dtypes: kind must be one of {', '.join(_KINDS)}, not {kind!r}")
    return st.sampled_from(_KINDS[kind])


def shapes(
    *, min_dims: int = 0, max_dims: int = 4, min_side: int = 0, max_side: int = 5
) -> st.SearchStrategy[Shape]:
    """Shapes, which by default include those of scalars and of empty tensors."""
    return numpy_strategies.array_shapes(
        min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    )


def broadcastable_shapes(
    count: int = 2, *, min_dims: int = 0, max_dims: int = 4, min_side: int = 0, max_side: int = 5
) -> st.SearchStrategy[tuple[Shape, ...]]:
    """Tuples of `count` shapes that broadcast together."""
    return numpy_strategies.mutually_broadcastable_shapes(
        num_shapes=count, min_dims=min_dims, max_dims=max_dims, min_side=min_side, max_side=max_side
    ).map(lambda found: found.input_shapes)


@st.composite
def tensors(
    draw: st.DrawFn, dtype: Any = "float32", shape: Any = None, elements: st.SearchStrategy[Any] | None = None
) -> tr.Tensor:
    """Tensors. `dtype` and `shape` are values or strategies. Elements are within 16 of 0 by default."""
    dtype = _dtypes.as_dtype(_drawn(draw, dtype))
    shape = _drawn(draw, shapes() if shape is None else shape)
    if elements is None:
        elements = _moderate(dtype)
    # Floats are drawn wide and then rounded, so that any strategy for them suits every float dtype.
    source = _dtypes.promote(dtype, _dtypes.float64) if _dtypes.is_inexact(dtype) else dtype
    return tr.asarray(draw(numpy_strategies.arrays(source, shape, elements=elements)), dtype)


@st.composite
def broadcastable_tensors(
    draw: st.DrawFn,
    /,
    count: int = 2,
    dtype: Any = "float32",
    elements: st.SearchStrategy[Any] | None = None,
    **limits: int,
) -> tuple[tr.Tensor, ...]:
    """Tuples of tensors of one dtype that broadcast together. `limits` go to `broadcastable_shapes`."""
    dtype = _drawn(draw, dtype)
    return tuple(
        draw(tensors(dtype, shape, elements)) for shape in draw(broadcastable_shapes(count, **limits))
    )


def _drawn(draw: st.DrawFn, value: Any) -> Any:
    return draw(value) if isinstance(value, st.SearchStrategy) else value


def _moderate(dtype: DType) -> st.SearchStrategy[Any]:
    if dtype == _dtypes.bool_:
        return st.booleans()
    if _dtypes.is_float(dtype):
        return st.floats(-_MAGNITUDE, _MAGNITUDE)
    if _dtypes.is_complex(dtype):
        return st.complex_numbers(max_magnitude=_MAGNITUDE)
    return st.integers(0 if dtype in _dtypes.UNSIGNED else -_MAGNITUDE, _MAGNITUDE)
