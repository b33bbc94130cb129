"""Several distributions as one."""

from __future__ import annotations

import copy
import numbers
from dataclasses import dataclass
from typing import Any, Self

from treadle._errors import ArgumentError, ArgumentTypeError
from treadle._graph.node import Shape
from treadle._tensor.functions.arguments import as_shape
from treadle._tensor.functions.calls import explained
from treadle._tensor.tensor import Tensor
from treadle.distributions._distribution import Distribution, Record, Sizes


@dataclass(init=False, eq=False, repr=False)
class Independent(Record):
    """Makes the last axes of a batch part of the event, so that `log_prob` and `entropy` add up over them."""

    base_dist: Distribution
    reinterpreted_batch_ndims: int

    @explained
    def __init__(
        self,
        base_distribution: Distribution,
        reinterpreted_batch_ndims: int,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(base_distribution, Distribution):
            raise ArgumentTypeError(
                f"Independent: got {type(base_distribution).__name__}, not a distribution"
            )
        count, shape = reinterpreted_batch_ndims, base_distribution.batch_shape
        if not isinstance(count, numbers.Integral) or not 0 <= count <= len(shape):
            raise ArgumentError(f"Independent: cannot take {count!r} axes from a batch of shape {shape}")
        self._set_validation(validate_args)
        self.base_dist, self.reinterpreted_batch_ndims = base_distribution, count

    @property
    def has_rsample(self) -> bool:  # type: ignore[override]
        return self.base_dist.has_rsample

    @property
    def batch_shape(self) -> Shape:
        shape = self.base_dist.batch_shape
        return shape[: len(shape) - self.reinterpreted_batch_ndims]

    @property
    def event_shape(self) -> Shape:
        return (*self._taken, *self.base_dist.event_shape)

    @property
    def _taken(self) -> Shape:
        return self.base_dist.batch_shape[len(self.batch_shape) :]

    @property
    def mean(self) -> Tensor:
        return self.base_dist.mean

    @property
    def mode(self) -> Tensor:
        return self.base_dist.mode

    @property
    def variance(self) -> Tensor:
        return self.base_dist.variance

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.base_dist.sample(sample_shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return self.base_dist.rsample(sample_shape)

    def _summed(self, x: Tensor) -> Tensor:
        return x.sum(axis=tuple(range(-self.reinterpreted_batch_ndims, 0)))

    def log_prob(self, value: Any) -> Tensor:
        return self._summed(self.base_dist.log_prob(value))

    def entropy(self) -> Tensor:
        return self._summed(self.base_dist.entropy())

    def expand(self, batch_shape: Sizes) -> Self:
        twin = copy.copy(self)
        twin.base_dist = self.base_dist.expand((*as_shape("expand", batch_shape), *self._taken))
        return twin
