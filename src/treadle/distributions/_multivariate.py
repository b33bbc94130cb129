"""The normal distribution over vectors."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import treadle as tr
from treadle import linalg, random
from treadle._errors import ArgumentError, ShapeError
from treadle._graph.node import Shape
from treadle._graph.shapes import broadcast_shapes
from treadle._tensor.conversion import promote
from treadle._tensor.functions.arguments import as_shape
from treadle._tensor.functions.calls import explained
from treadle._tensor.functions.operands import real
from treadle._tensor.tensor import Tensor
from treadle.distributions._continuous import LOG_ROOT_TAU
from treadle.distributions._distribution import Record, Sizes, spread


@dataclass(init=False, eq=False, repr=False)
class MultivariateNormal(Record):
    """With mean `loc`, and one of: the covariance, its inverse, or its lower Cholesky factor `scale_tril`."""

    loc: Tensor
    _factor: Tensor
    """It is not broadcast, so that a batch which shares it is solved at once."""
    has_rsample = True

    @explained
    def __init__(
        self,
        loc: Any,
        covariance_matrix: Any = None,
        precision_matrix: Any = None,
        scale_tril: Any = None,
        validate_args: bool | None = None,
    ) -> None:
        name = "MultivariateNormal"
        given = [x for x in (covariance_matrix, precision_matrix, scale_tril) if x is not None]
        if len(given) != 1:
            raise ArgumentError(f"{name}: give one of covariance_matrix, precision_matrix and scale_tril")
        self._set_validation(validate_args)
        mean, matrix = promote(name, loc, given[0], floating=True)
        if not mean.ndim or matrix.shape[-2:] != mean.shape[-1:] * 2:
            raise ShapeError(
                f"{name}: shapes {mean.shape} and {matrix.shape} are not [..., n] and [..., n, n]"
            )
        self.loc = spread(
            mean, (*broadcast_shapes(name, [mean.shape[:-1], matrix.shape[:-2]]), mean.shape[-1])
        )
        self._require("no NaN in loc", lambda: ~tr.isnan(mean))
        if scale_tril is not None:
            self._factor = self._checked(
                "a scale_tril that is lower triangular", matrix, lambda: tr.triu(matrix, k=1) == 0
            )
        else:
            matrix = self._checked(
                "a symmetric matrix", matrix, lambda: tr.isclose(matrix, matrix.mT, atol=1e-6)
            )
            self._factor = linalg.cholesky(matrix) if precision_matrix is None else _factor_of_inverse(matrix)
        self._require("a positive definite covariance", lambda: _diagonal(self._factor) > 0)

    def _checked(self, rule: str, matrix: Tensor, holds: Callable[[], Tensor]) -> Tensor:
        """Only one triangle is read, so a fault in the other has to spoil the whole matrix."""
        self._require(rule, holds)
        return self._sound(matrix, lambda: holds().all(axis=(-2, -1), keepdims=True))

    @property
    def batch_shape(self) -> Shape:
        return self.loc.shape[:-1]

    @property
    def event_shape(self) -> Shape:
        return self.loc.shape[-1:]

    def _for_each(self, matrix: Tensor) -> Tensor:
        return spread(matrix, self.loc.shape + self.event_shape)

    @property
    def scale_tril(self) -> Tensor:
        return self._for_each(self._factor)

    @property
    def covariance_matrix(self) -> Tensor:
        return self._for_each((lower := tr.tril(self._factor)) @ lower.mT)

    @property
    def precision_matrix(self) -> Tensor:
        return self._for_each((inverse := _inverse(self._factor)).mT @ inverse)

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def variance(self) -> Tensor:
        return spread(tr.square(tr.tril(self._factor)).sum(axis=-1), self.loc.shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        noise = random.normal(shape=self._extended_shape(sample_shape), dtype=self.loc.dtype)
        return self.loc + self._by_columns(lambda columns: tr.tril(self._factor) @ columns, noise)

    def _by_columns(self, function: Callable[[Tensor], Tensor], vectors: Tensor) -> Tensor:
        """Vectors that share a factor go side by side, so that it is not repeated for each."""
        extra = vectors.ndim - (self._factor.ndim - 1)
        columns = tr.moveaxis(
            vectors.reshape(math.prod(vectors.shape[:extra]), *vectors.shape[extra:]), 0, -1
        )
        return tr.moveaxis(function(columns), -1, 0).reshape(vectors.shape)

    def _whitened(self, columns: Tensor) -> Tensor:
        return linalg.solve_triangular(self._factor, columns, upper=False)

    def _distance(self, x: Tensor) -> Tensor:
        """The square of Mahalanobis's."""
        return tr.square(self._by_columns(self._whitened, x - self.loc)).sum(axis=-1)

    def _log_volume(self) -> Tensor:
        """Minus the log-density at the mean."""
        return (tr.log(_diagonal(self._factor)) + LOG_ROOT_TAU).sum(axis=-1)

    def log_prob(self, value: Any) -> Tensor:
        x = self._value(value, self.loc)
        self._require("a value that is not NaN", lambda: ~tr.isnan(x))
        return -self._distance(x) / 2 - self._log_volume()

    def entropy(self) -> Tensor:
        return spread(self._log_volume() + real(self.loc.shape[-1]) / 2, self.batch_shape)

    def expand(self, batch_shape: Sizes) -> Self:
        twin = copy.copy(self)
        twin.loc = spread(self.loc, as_shape("expand", batch_shape) + self.event_shape)
        return twin


def _diagonal(matrix: Tensor) -> Tensor:
    return matrix.diagonal(0, -2, -1)


def _inverse(lower: Tensor) -> Tensor:
    identity = tr.broadcast_to(tr.eye(lower.shape[-1], dtype=lower.dtype), lower.shape)
    return linalg.solve_triangular(lower, identity, upper=False)


def _factor_of_inverse(precision: Tensor) -> Tensor:
    """Factorized from the far corner it is `U @ U.T`, and the inverse of `U.T` is the lower factor."""
    return _inverse(tr.flip(linalg.cholesky(tr.flip(precision, (-2, -1))), (-2, -1)).mT)
