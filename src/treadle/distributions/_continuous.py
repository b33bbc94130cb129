"""Distributions over one real number."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import treadle as tr
from treadle import random
from treadle._graph.node import Shape
from treadle._tensor.conversion import cast
from treadle._tensor.functions.calls import explained
from treadle._tensor.tensor import Tensor
from treadle.distributions._distribution import Record, Sizes, alike

LOG_ROOT_TAU = math.log(math.tau) / 2


@dataclass(init=False, eq=False, repr=False)
class Normal(Record):
    """With mean `loc` and standard deviation `scale`."""

    loc: Tensor
    scale: Tensor
    has_rsample = True

    @explained
    def __init__(self, loc: Any, scale: Any, validate_args: bool | None = None) -> None:
        self._set_validation(validate_args)
        self.loc, self.scale = alike("Normal", loc, scale)
        self._require("scale > 0, and no NaN in loc", lambda: (self.scale > 0) & ~tr.isnan(self.loc))

    @property
    def batch_shape(self) -> Shape:
        return self.loc.shape

    @property
    def mean(self) -> Tensor:
        return self.loc

    mode = mean

    @property
    def stddev(self) -> Tensor:
        return self._sound(self.scale, lambda: self.scale > 0)

    @property
    def variance(self) -> Tensor:
        return tr.square(self.stddev)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return random.normal(self.loc, self.scale, self._extended_shape(sample_shape))

    def _standardised(self, value: Any) -> Tensor:
        x = self._value(value, self.loc)
        self._require("a value that is not NaN", lambda: ~tr.isnan(x))
        return (x - self.loc) / self.stddev

    def log_prob(self, value: Any) -> Tensor:
        return -tr.square(self._standardised(value)) / 2 - tr.log(self.scale) - LOG_ROOT_TAU

    def entropy(self) -> Tensor:
        return tr.log(self.scale) + (0.5 + LOG_ROOT_TAU)

    def cdf(self, value: Any) -> Tensor:
        return (1 + tr.erf(self._standardised(value) * math.sqrt(0.5))) / 2

    def icdf(self, value: Any) -> Tensor:
        root = _inverse_erf(2 * cast(self._value(value, self.loc), tr.float64) - 1)
        return self.loc + self.stddev * cast(root * math.sqrt(2), self.loc.dtype)


def _inverse_erf(target: Tensor) -> Tensor:
    """Newton's method, from Winitzki's formula, which is right to two digits."""
    at_end = abs(target) == 1
    y = tr.where(at_end, 0, target)
    depth = -tr.log1p(-tr.square(y.detach()))
    middle = 2 / (math.pi * 0.147) - depth / 2
    x = tr.copysign(tr.sqrt(abs(tr.sqrt(middle * middle + depth / 0.147) - middle)), y.detach())
    for _ in range(5):
        x = x - (tr.erf(x) - y) * tr.exp(x * x) * (math.sqrt(math.pi) / 2)
    return tr.where(at_end, tr.copysign(math.inf, target.detach()), x)


@dataclass(init=False, eq=False, repr=False)
class Uniform(Record):
    """Over [low, high)."""

    low: Tensor
    high: Tensor
    has_rsample = True

    @explained
    def __init__(self, low: Any, high: Any, validate_args: bool | None = None) -> None:
        self._set_validation(validate_args)
        self.low, self.high = alike("Uniform", low, high)
        self._require("low < high", lambda: self.low < self.high)

    @property
    def batch_shape(self) -> Shape:
        return self.low.shape

    def _if_ordered(self, x: Tensor) -> Tensor:
        return self._sound(x, lambda: self.low < self.high)

    @property
    def _width(self) -> Tensor:
        return self._if_ordered(self.high - self.low)

    @property
    def mean(self) -> Tensor:
        return self._if_ordered((self.low + self.high) / 2)

    @property
    def mode(self) -> Tensor:
        return tr.full_like(self.low, math.nan)

    @property
    def variance(self) -> Tensor:
        return tr.square(self._width) / 12

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        return random.uniform(self.low, self.high, self._extended_shape(sample_shape))

    def _within(self, value: Any) -> Tensor:
        x = self._value(value, self.low)
        self._require("low <= value <= high", lambda: (self.low <= x) & (x <= self.high))
        return x

    def log_prob(self, value: Any) -> Tensor:
        x = self._within(value)
        return self._if_ordered(tr.where((self.low <= x) & (x < self.high), -self.entropy(), -math.inf))

    def entropy(self) -> Tensor:
        return tr.log(self._width)

    def cdf(self, value: Any) -> Tensor:
        return tr.clip((self._within(value) - self.low) / self._width, 0, 1)

    def icdf(self, value: Any) -> Tensor:
        return self.low + self._value(value, self.low) * self._width
