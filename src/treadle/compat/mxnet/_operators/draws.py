"""Random operators. `_random_X` takes numbers; `_sample_X` draws `shape` for each element of arrays."""

import inspect
from collections.abc import Callable
from typing import Any

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import FLOATS
from treadle.compat._engine import choose
from treadle.compat.mxnet._modes import generator
from treadle.compat.mxnet._operators.table import DType, Ints, operator

AS_ARRAY = {"loc": "mu", "scale": "sigma"}
DISTRIBUTIONS: list[str] = []


def _method(name: str) -> Callable[..., Tensor]:
    return lambda *arguments: getattr(generator(), name)(*arguments)


def _exponential(lam: Any, shape: Ints, dtype: DType) -> Tensor:
    return generator().exponential(1 / lam, shape, dtype)


def _generalized_negative_binomial(mu: Any, alpha: Any, shape: Ints, dtype: DType) -> Tensor:
    """Poisson counts whose rate has mean `mu` and variance `alpha * mu**2`, which may be zero."""
    fixed = alpha == 0
    spread = alpha + fixed
    return generator().poisson(
        tr.where(fixed, mu, generator().gamma(1 / spread, spread * mu, shape)), shape, dtype
    )


def _enter(name: str, draw: Callable[..., Tensor], *aliases: str, **defaults: float) -> None:
    """`defaults` names the distribution's parameters, so the two signatures are built from it."""

    def of_numbers(*, shape: Ints = (), dtype: DType = tr.float32, **parameters: float) -> Tensor:
        return draw(*[parameters[key] for key in defaults], shape, dtype)

    def of_arrays(*parameters: Tensor, shape: Ints = (), dtype: DType | None = None) -> Tensor:
        first = parameters[0]
        if dtype is None:
            dtype = first.dtype if first.dtype in FLOATS else tr.float32
        widened = [x.detach().reshape(x.shape + (1,) * len(shape)) for x in parameters]
        return draw(*widened, first.shape + shape, dtype)

    def like(data: Tensor, **parameters: float) -> Tensor:
        return of_numbers(shape=data.shape, dtype=data.dtype, **parameters)

    Parameter = inspect.Parameter
    numbers = [
        Parameter(key, Parameter.KEYWORD_ONLY, default=x, annotation=float) for key, x in defaults.items()
    ]
    arrays = [Parameter(AS_ARRAY.get(key, key), Parameter.POSITIONAL_OR_KEYWORD) for key in defaults]
    operator(f"_random_{name}", f"random_{name}", *aliases)(_led_by(numbers, of_numbers))
    operator(f"_sample_{name}", f"sample_{name}")(_led_by(arrays, of_arrays))
    operator(f"_random_{name}_like")(
        _led_by([Parameter("data", Parameter.POSITIONAL_OR_KEYWORD), *numbers], like)
    )
    DISTRIBUTIONS.append(name)


def _led_by(parameters: list[inspect.Parameter], function: Any) -> Any:
    rest = [x for x in inspect.signature(function).parameters.values() if x.kind is x.KEYWORD_ONLY]
    function.__signature__ = inspect.Signature([*parameters, *rest])
    return function


_enter("uniform", _method("uniform"), "uniform", low=0, high=1)
_enter("normal", _method("normal"), "normal", loc=0, scale=1)
_enter("gamma", _method("gamma"), alpha=1, beta=1)
_enter("exponential", _exponential, lam=1)
_enter("poisson", _method("poisson"), lam=1)
_enter("negative_binomial", _method("negative_binomial"), k=1, p=1)
_enter("generalized_negative_binomial", _generalized_negative_binomial, mu=1, alpha=1)


@operator("_random_randint", "random_randint")
def randint(*, low: int, high: int, shape: Ints = (), dtype: DType = tr.int32) -> Tensor:
    return generator().integers(low, high, shape, dtype)


@operator(
    "_sample_multinomial",
    "sample_multinomial",
    outputs=lambda given: ["output0", "output1"] if given["get_prob"] else ["output"],
)
def multinomial(
    data: Tensor, *, shape: Ints = (), get_prob: bool = False, dtype: DType = tr.int32
) -> list[Tensor]:
    """The last axis holds probabilities. `get_prob` adds the logarithm of each draw's, with its gradient."""
    *batch, count = data.shape
    weights = tr.astype(data.detach(), tr.float64).reshape(*batch, *[1] * len(shape), count)
    # MXNet does not normalise: what lies past a total of 1 is never drawn, and the last class takes any lack.
    drawn = choose(weights, 1 - generator().uniform(shape=(*batch, *shape), dtype=tr.float64), of_total=False)
    if not get_prob:
        return [tr.astype(drawn, dtype)]
    chances = tr.take_along_axis(data, drawn.reshape(*batch, -1)).reshape(drawn.shape)
    return [tr.astype(drawn, dtype), tr.log(chances)]


@operator("_shuffle", "shuffle")
def shuffle(data: Tensor) -> Tensor:
    return generator().permutation(data)
