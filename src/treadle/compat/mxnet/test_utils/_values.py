"""Making and comparing arrays."""

from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from treadle.compat._engine import Array
from treadle.compat.mxnet.context import Context
from treadle.compat.mxnet.ndarray import _functions
from treadle.compat.mxnet.ndarray._array import NDArray, _require_dense

_EXACT = "bool", "int8", "uint8", "int32", "uint32", "int64", "uint64"


def _by_dtype(*floats: float) -> dict[Any, float]:
    pairs = zip(("float16", "float32", "float64"), floats, strict=True)
    return {np.dtype(name): x for name, x in (dict.fromkeys(_EXACT, 0.0) | dict(pairs)).items()}


def default_rtols() -> dict[Any, float]:
    return _by_dtype(1e-2, 1e-4, 1e-5)


def default_atols() -> dict[Any, float]:
    return _by_dtype(1e-1, 1e-3, 1e-20)


def default_numeric_eps() -> dict[Any, float]:
    return _by_dtype(2**-6, 2**-9, 2**-14)


def default_dtype() -> type:
    return np.float32


def effective_dtype(dat: Any) -> Any:
    return np.dtype(dat.dtype)


def get_tolerance(dat: Any, tol: Any, default_tol: dict[Any, float]) -> Any:
    """`tol` is a number, a dict by dtype, or None."""
    return tol if isinstance(tol, Number) else (default_tol | (tol or {})).get(effective_dtype(dat), 0)


def get_tols(x: Any, y: Any, rtol: Any, atol: Any) -> tuple[float, float]:
    """Those of the less precise array."""
    pair = [z if hasattr(z, "dtype") else np.asarray(z) for z in (x, y)]
    return (
        max(get_tolerance(z, rtol, default_rtols()) for z in pair),
        max(get_tolerance(z, atol, default_atols()) for z in pair),
    )


def same(a: Any, b: Any) -> bool:
    return np.array_equal(np.asarray(a), np.asarray(b))


def same_array(array1: NDArray, array2: NDArray) -> bool:
    """Whether a write to one shows in the other."""
    original = array1.copy()
    array1[:] = original + 1
    followed = same(array1, array2)
    array1[:] = original
    return followed and same(array1, array2)


def _compared(a: Any, b: Any, use_broadcast: bool) -> tuple[Array, ...]:
    first, second = np.asarray(a), np.asarray(b)
    if not use_broadcast and first.shape != second.shape:
        raise AssertionError(f"shapes {first.shape} and {second.shape} differ")
    return np.broadcast_arrays(first, second)


def almost_equal(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, equal_nan: bool = False, use_broadcast: bool = True
) -> bool:
    first, second = _compared(a, b, use_broadcast)
    return np.allclose(first, second, *get_tols(first, second, rtol, atol), equal_nan)


def assert_almost_equal(
    a: Any,
    b: Any,
    rtol: Any = None,
    atol: Any = None,
    names: tuple[str, str] = ("a", "b"),
    equal_nan: bool = False,
    use_broadcast: bool = True,
    mismatches: Any = None,
) -> None:
    """By default, within the tolerance of the less precise dtype."""
    first, second = _compared(a, b, use_broadcast)
    rtol, atol = get_tols(first, second, rtol, atol)
    np.testing.assert_allclose(first, second, rtol, atol, equal_nan, " and ".join(names))


def assert_almost_equal_with_err(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, etol: float | None = None, **options: Any
) -> None:
    """A share `etol` of the elements may differ."""
    if not etol or 1 - np.isclose(np.asarray(a), np.asarray(b), *get_tols(a, b, rtol, atol)).mean() > etol:
        assert_almost_equal(a, b, rtol, atol, **options)


def assert_almost_equal_ignore_nan(
    a: Any, b: Any, rtol: Any = None, atol: Any = None, names: tuple[str, str] = ("a", "b")
) -> None:
    first, second = _compared(a, b, True)
    kept = ~(np.isnan(first) | np.isnan(second))
    assert_almost_equal(first[kept], second[kept], rtol, atol, names)


def assert_allclose(a: Any, b: Any, rtol: float = 1e-7, atol: float = 0, equal_nan: bool = True) -> None:
    assert_almost_equal(a, b, rtol, atol, equal_nan=equal_nan)


def compare_ndarray_tuple(t1: Any, t2: Any, rtol: Any = None, atol: Any = None) -> None:
    if isinstance(t1, tuple | list) and t2 is not None:
        for pair in zip(t1, t2, strict=False):
            compare_ndarray_tuple(*pair, rtol, atol)
    elif t1 is not None and t2 is not None:
        assert_almost_equal(t1, t2, rtol, atol)


def assert_exception(f: Any, exception_type: type[Exception], *args: Any, **kwargs: Any) -> None:
    np.testing.assert_raises(exception_type, f, *args, **kwargs)


def np_reduce(dat: Array, axis: Any, keepdims: bool, numpy_reduce_func: Callable[..., Any]) -> Any:
    axes = range(dat.ndim) if axis is None else sorted(np.atleast_1d(axis).astype(int) % dat.ndim)
    for place in reversed(axes):
        dat = numpy_reduce_func(dat, axis=place)
    return np.expand_dims(dat, tuple(axes)) if keepdims else dat


def create_vector(size: int, dtype: Any = np.int64) -> Any:
    return _functions.arange(0, size, dtype=dtype)


def create_2d_tensor(rows: int, columns: int, dtype: Any = np.int64) -> Any:
    """Each element is the number of its row."""
    return create_vector(rows, dtype).reshape(rows, 1).broadcast_to((rows, columns))


def rand_ndarray(
    shape: Any, stype: str = "default", density: Any = None, dtype: Any = None, *, ctx: Context | None = None
) -> NDArray:
    """Normal draws of `np.random`. `density` concerns only sparse arrays."""
    _require_dense(stype)
    return _functions.array(random_arrays(shape), ctx, dtype)


def random_sample(population: list[Any], k: int) -> list[Any]:
    return [population[x] for x in np.random.permutation(len(population))[:k]]


def random_uniform_arrays(
    *shapes: Any, low: float = 0, high: float = 1, dtype: Any = np.float32
) -> list[Array]:
    return [np.random.uniform(low, high, shape).astype(dtype) for shape in shapes]


def random_arrays(*shapes: Any) -> Any:
    arrays = [np.asarray(np.random.randn(*shape), np.float32) for shape in shapes]
    return arrays[0] if len(arrays) == 1 else arrays


def rand_coord_2d(x_low: int, x_high: int, y_low: int, y_high: int) -> tuple[int, int]:
    x, y = np.random.randint((x_low, y_low), (x_high, y_high), dtype=np.int64).tolist()
    return x, y


def _random_shape(most: list[int], allow_zero_size: bool) -> tuple[int, ...]:
    return tuple(np.random.randint(not allow_zero_size, size + 1) for size in most)


def rand_shape_2d(dim0: int = 10, dim1: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return _random_shape([dim0, dim1], allow_zero_size)


def rand_shape_3d(
    dim0: int = 10, dim1: int = 10, dim2: int = 10, allow_zero_size: bool = False
) -> tuple[int, ...]:
    return _random_shape([dim0, dim1, dim2], allow_zero_size)


def rand_shape_nd(num_dim: int, dim: int = 10, allow_zero_size: bool = False) -> tuple[int, ...]:
    return _random_shape([dim] * num_dim, allow_zero_size)
