"""The Kullback-Leibler divergence, for the pairs that have a formula."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any, TypeVar

import treadle as tr
from treadle._errors import ArgumentTypeError, ShapeError, UnsupportedError
from treadle._tensor.functions.calls import explained
from treadle._tensor.tensor import Tensor
from treadle.distributions._continuous import LOG_ROOT_TAU, Normal, Uniform
from treadle.distributions._discrete import Bernoulli, Categorical, Discrete
from treadle.distributions._distribution import Distribution
from treadle.distributions._independent import Independent
from treadle.distributions._multivariate import MultivariateNormal

Formula = TypeVar("Formula", bound=Callable[[Any, Any], Tensor])

_FORMULAS: dict[tuple[type, type], Callable[[Any, Any], Tensor]] = {}


def register_kl(type_p: type[Distribution], type_q: type[Distribution]) -> Callable[[Formula], Formula]:
    """A decorator for a function of `(p, q)` that serves these classes, and their subclasses."""
    for kind in (type_p, type_q):
        if not (isinstance(kind, type) and issubclass(kind, Distribution)):
            raise ArgumentTypeError(f"register_kl: {kind!r} is not a subclass of Distribution")

    def register(formula: Formula) -> Formula:
        _FORMULAS[type_p, type_q] = formula
        return formula

    return register


@explained
def kl_divergence(p: Distribution, q: Distribution) -> Tensor:
    """The mean of `p.log_prob(x) - q.log_prob(x)` over draws from `p`. The batches broadcast."""
    for pair in itertools.product(type(p).__mro__, type(q).__mro__):
        if formula := _FORMULAS.get(pair):
            if p.event_shape != q.event_shape:
                raise ShapeError(f"kl_divergence: the events have shapes {p.event_shape} and {q.event_shape}")
            return formula(p, q)
    raise UnsupportedError(
        f"kl_divergence: there is no formula for a {type(p).__name__} and a {type(q).__name__}; "
        "add one with register_kl, or average p.log_prob(x) - q.log_prob(x) over draws from p"
    )


@register_kl(Normal, Normal)
def _normals(p: Normal, q: Normal) -> Tensor:
    ratio = p.stddev / q.stddev
    return (tr.square(ratio) + tr.square((p.loc - q.loc) / q.scale) - 1) / 2 - tr.log(ratio)


@register_kl(MultivariateNormal, MultivariateNormal)
def _multivariate_normals(p: MultivariateNormal, q: MultivariateNormal) -> Tensor:
    factor = tr.broadcast_to(tr.tril(p._factor), tr.broadcast_shapes(p._factor.shape, q._factor.shape))
    spread = tr.square(q._whitened(factor)).sum(axis=(-2, -1))
    return (spread + q._distance(p.loc)) / 2 + q._log_volume() - p.entropy()


@register_kl(Uniform, Uniform)
def _uniforms(p: Uniform, q: Uniform) -> Tensor:
    return tr.where((p.low < q.low) | (p.high > q.high), math.inf, q.entropy() - p.entropy())


@register_kl(Uniform, Normal)
def _uniform_and_normal(p: Uniform, q: Normal) -> Tensor:
    spread = (p.variance + tr.square(p.mean - q.loc)) / q.variance
    return spread / 2 + tr.log(q.scale) + LOG_ROOT_TAU - p.entropy()


@register_kl(Normal, Uniform)
def _normal_and_uniform(p: Normal, q: Uniform) -> Tensor:
    return tr.full_like(p.loc + q.low, math.inf)


@register_kl(Bernoulli, Bernoulli)
@register_kl(Categorical, Categorical)
def _discrete(p: Discrete, q: Discrete) -> Tensor:
    ours, theirs = p._outcomes(), q._outcomes()
    if (counts := (ours.logs.shape[-1], theirs.logs.shape[-1]))[0] != counts[1]:
        raise ShapeError(f"kl_divergence: there are {counts[0]} categories and {counts[1]}")
    terms = tr.where(theirs.possible, ours.probabilities * (ours.logs - theirs.logs), math.inf)
    return tr.where(ours.possible, terms, 0).sum(axis=-1)


@register_kl(Independent, Independent)
def _independent(p: Independent, q: Independent) -> Tensor:
    return p._summed(kl_divergence(p.base_dist, q.base_dist))
