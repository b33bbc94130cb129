"""The helpers of MXNet's own tests that other projects' tests use too."""

from typing import Any

import numpy as np

from treadle.compat._engine import Array
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.context import Context, current_context, num_gpus
from treadle.compat.mxnet.ndarray import _functions, random
from treadle.compat.mxnet.ndarray._array import NDArray, _require_dense

# fmt: off
__all__ = [
    "almost_equal", "assert_allclose", "assert_almost_equal", "assert_exception", "create_2d_tensor",
    "create_vector", "default_context", "default_dtype", "list_gpus", "rand_coord_2d", "rand_ndarray",
    "rand_shape_2d", "rand_shape_3d", "rand_shape_nd", "random_arrays", "same",
]
# fmt: on

_TOLERANCES = {"float16": (1e-2, 1e-1), "float32": (1e-4, 1e-3), "float64": (1e-5, 1e-20)}
"""Relative and absolute. Other dtypes compare exactly."""

default_context = current_context


def default_dtype() -> type:
    return np.float32


def list_gpus() -> range:
    return range(num_gpus())


def _compared(a: Any, b: Any, rtol: float | None, atol: float | None) -> tuple[Array, Array, float, float]:
    first, second = np.asarray(a), np.asarray(b)
    relative, absolute = zip(*[_TOLERANCES.get(x.dtype.name, (0, 0)) for x in (first, second)], strict=True)
    return first, second, max(relative) if rtol is None else rtol, max(absolute) if atol is None else atol


def same(a: Any, b: Any) -> bool:
    return np.array_equal(np.asarray(a), np.asarray(b))


def almost_equal(
    a: Any, b: Any, rtol: float | None = None, atol: float | None = None, equal_nan: bool = False
) -> bool:
    return np.allclose(*_compared(a, b, rtol, atol), equal_nan)


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: float | None = None,
    atol: float | None = None,
    names: tuple[str, str] = ("a", "b"),
    equal_nan: bool = False,
) -> None:
    """By default, within the tolerance of the less precise dtype."""
    first, second, rtol, atol = _compared(a, b, rtol, atol)
    np.testing.assert_allclose(
        *np.broadcast_arrays(first, second), rtol, atol, equal_nan, " and ".join(names)
    )  # type: ignore[call-overload]


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def assert_exception(f: Any, exception_type: type[Exception], *args: Any, **kwargs: Any) -> None:
    np.testing.assert_raises(exception_type, f, *args, **kwargs)


def create_vector(size: int, dtype: Any = np.int64) -> Any:
    return _functions.arange(0, size, dtype=dtype)


def create_2d_tensor(rows: int, columns: int, dtype: Any = np.int64) -> Any:
    """Each element is the number of its row."""
    return create_vector(rows, dtype).reshape(rows, 1).broadcast_to((rows, columns))


def rand_ndarray(
    shape: Any, stype: str = "default", density: Any = None, dtype: Any = None, *, ctx: Context | None = None
) -> NDArray:
    """Uniform in [-1, 1). `density` concerns only sparse arrays."""
    _require_dense(stype)
    values: NDArray = random.uniform(-1, 1, shape, ctx=ctx, dtype=np.float64).astype(dtype or np.float32)
    return values


def random_arrays(*shapes: Any) -> Any:
    arrays = [np.asarray(np.random.randn(*shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def rand_coord_2d(x_low: int, x_high: int, y_low: int, y_high: int) -> tuple[int, int]:
    x, y = np.random.randint((x_low, y_low), (x_high, y_high), dtype=np.int64).tolist()
    return x, y


def _random_shape(*most: int) -> tuple[int, ...]:
    return tuple(np.random.randint(1, size + 1) for size in most)


def rand_shape_2d(dim0: int = 10, dim1: int = 10) -> tuple[int, ...]:
    return _random_shape(dim0, dim1)


def rand_shape_3d(dim0: int = 10, dim1: int = 10, dim2: int = 10) -> tuple[int, ...]:
    return _random_shape(dim0, dim1, dim2)


def rand_shape_nd(num_dim: int, dim: int = 10) -> tuple[int, ...]:
    return _random_shape(*[dim] * num_dim)


explain_module(__name__)
