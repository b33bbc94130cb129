"""Random draws. Every run draws afresh; a `seed` makes the series of runs repeatable."""

from typing import Any

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._tensor.conversion import cast
from treadle._tensor.tracing import untraced
from treadle.onnx._operators.common import check_rank, dtype_of, integer
from treadle.onnx._operators.registry import Site, operator
from treadle.onnx._values import Strings


def source(seed: float | None, site: Site) -> Any:
    """Where a node's draws come from: the shared generator, or with a seed one of the node's own."""
    with untraced():  # or each run of the plan would seed it again
        own = None if seed is None else tr.random.Generator(int(np.float32(seed).view(np.uint32)))
        return site.state.setdefault("generator", own or tr.random._shared)


@operator("RandomUniform")
def uniform(
    *,
    shape: tuple[int, ...],
    dtype: int = 1,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    site: Site,
) -> Any:
    return source(seed, site).uniform(low, high, shape, dtype_of(dtype))


@operator("RandomUniformLike")
def uniform_like(
    x: Tensor | Strings,
    *,
    dtype: int = 0,
    low: float = 0.0,
    high: float = 1.0,
    seed: float | None = None,
    site: Site,
) -> Any:
    return source(seed, site).uniform(low, high, x.shape, dtype_of(dtype) if dtype else x.dtype)


@operator("RandomNormal")
def normal(
    *,
    shape: tuple[int, ...],
    dtype: int = 1,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    site: Site,
) -> Any:
    return source(seed, site).normal(mean, scale, shape, dtype_of(dtype))


@operator("RandomNormalLike")
def normal_like(
    x: Tensor | Strings,
    *,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float | None = None,
    site: Site,
) -> Any:
    return source(seed, site).normal(mean, scale, x.shape, dtype_of(dtype) if dtype else x.dtype)


@operator("Bernoulli", since=15)
def bernoulli(x: Tensor, *, dtype: int = 0, seed: float | None = None, site: Site) -> Tensor:
    return cast(source(seed, site).bernoulli(x), dtype_of(dtype) if dtype else x.dtype)


@operator("Multinomial", since=7)
def multinomial(
    x: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None, site: Site
) -> Tensor:
    check_rank(x, "input", 2)
    shape = x.shape[0], integer(sample_size, "sample_size", least=1)
    return cast(source(seed, site).categorical(x[:, None], shape), dtype_of(dtype))
