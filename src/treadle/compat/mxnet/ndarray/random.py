"""Random arrays. A parameter is a number, or an NDArray with one distribution for each element."""

from typing import Any

from treadle.compat._engine import ArgumentError
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet._operators import OPERATORS
from treadle.compat.mxnet.ndarray import _calls
from treadle.compat.mxnet.ndarray._array import NDArray

# fmt: off
__all__ = [
    "exponential", "gamma", "generalized_negative_binomial", "multinomial", "negative_binomial", "normal",
    "normal_like", "poisson", "randint", "randn", "shuffle", "uniform", "uniform_like",
]
# fmt: on


def _draw(name: str, parameters: list[Any], shape: Any, dtype: Any, ctx: Any, out: Any) -> Any:
    arrays = [isinstance(x, NDArray) for x in parameters]
    if any(arrays) != all(arrays):
        raise ArgumentError(f"random.{name}: the parameters must be all numbers or all NDArrays")
    if out is not None and not any(arrays):
        shape, dtype = out.shape if shape is None else shape, out.dtype if dtype is None else dtype
    operator = OPERATORS[f"_sample_{name}" if any(arrays) else f"_random_{name}"]
    return _calls.call(operator, *parameters, shape=shape, dtype=dtype, ctx=ctx, out=out)


def uniform(
    low: Any = 0, high: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> Any:
    return _draw("uniform", [low, high], shape, dtype, ctx, out)


def normal(
    loc: Any = 0, scale: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> Any:
    return _draw("normal", [loc, scale], shape, dtype, ctx, out)


def randn(
    *shape: int, loc: Any = 0, scale: Any = 1, dtype: Any = None, ctx: Any = None, out: Any = None
) -> Any:
    return normal(loc, scale, shape or None, dtype, ctx, out)


def randint(
    low: int, high: int, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> Any:
    return _draw("randint", [low, high], shape, dtype, ctx, out)


def poisson(lam: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None) -> Any:
    return _draw("poisson", [lam], shape, dtype, ctx, out)


def exponential(
    scale: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> Any:
    return _draw("exponential", [1 / scale], shape, dtype, ctx, out)


def gamma(
    alpha: Any = 1, beta: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> Any:
    return _draw("gamma", [alpha, beta], shape, dtype, ctx, out)


def negative_binomial(
    k: Any = 1, p: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> Any:
    return _draw("negative_binomial", [k, p], shape, dtype, ctx, out)


def generalized_negative_binomial(
    mu: Any = 1, alpha: Any = 1, shape: Any = None, dtype: Any = None, ctx: Any = None, out: Any = None
) -> Any:
    return _draw("generalized_negative_binomial", [mu, alpha], shape, dtype, ctx, out)


def multinomial(
    data: NDArray, shape: Any = None, get_prob: bool = False, out: Any = None, dtype: Any = "int32"
) -> Any:
    return _calls.call(OPERATORS["_sample_multinomial"], data, shape, get_prob, dtype, out=out)


def shuffle(data: NDArray, out: Any = None) -> Any:
    return _calls.call(OPERATORS["_shuffle"], data, out=out)


def uniform_like(data: NDArray, low: float = 0, high: float = 1, out: Any = None) -> Any:
    return uniform(low, high, data.shape, data.dtype, data.context, out)


def normal_like(data: NDArray, loc: float = 0, scale: float = 1, out: Any = None) -> Any:
    return normal(loc, scale, data.shape, data.dtype, data.context, out)


explain_module(__name__)
