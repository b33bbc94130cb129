"""Distributions over a few outcomes."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import treadle as tr
from treadle import random
from treadle._errors import ArgumentError, ShapeError
from treadle._graph.dtypes import is_float
from treadle._graph.node import Shape
from treadle._tensor.conversion import cast
from treadle._tensor.functions.calls import explained
from treadle._tensor.functions.indexing import as_index
from treadle._tensor.neural import activation
from treadle._tensor.neural.common import weigh
from treadle._tensor.tensor import Tensor
from treadle.distributions._distribution import Record, Sizes, alike


class Outcomes(NamedTuple):
    """Each has the outcomes along its last axis."""

    probabilities: Tensor
    logs: Tensor
    """Finite even where an outcome is impossible, so that its terms vanish and spoil no gradient."""
    possible: Tensor


@dataclass(init=False, eq=False, repr=False)
class Discrete(Record):
    """One that is given by either probabilities or logits, and computes the other when asked."""

    _given: Tensor
    _by_logits: bool
    has_enumerate_support: ClassVar[bool] = True

    def __init__(self, probs: Any, logits: Any, validate_args: bool | None) -> None:
        if (probs is None) == (logits is None):
            raise ArgumentError(f"{type(self).__name__}: give either probs or logits")
        self._set_validation(validate_args)
        self._by_logits = probs is None
        [self._given] = alike(type(self).__name__, logits if probs is None else probs)

    def _outcomes(self) -> Outcomes:
        raise NotImplementedError

    def entropy(self) -> Tensor:
        outcomes = self._outcomes()
        return -(outcomes.probabilities * outcomes.logs).sum(axis=-1)

    def _enumerated(self, values: Tensor, expand: bool) -> Tensor:
        column = values.reshape(-1, *[1] * len(self.batch_shape))
        return tr.broadcast_to(column, (values.size, *self.batch_shape)) if expand else column


def _finite(logs: Tensor) -> Tensor:
    return tr.where(logs == -math.inf, 0, logs)


def _off_the_ends(probabilities: Tensor) -> Tensor:
    """As in PyTorch, so that a logarithm and its gradient are finite."""
    margin = float(tr.finfo(probabilities.dtype).eps)
    return tr.clip(probabilities, margin, 1 - margin)


class Categorical(Discrete):
    """Over the positions along the last axis of `probs` or `logits`. Neither need be normalised."""

    @explained
    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(probs, logits, validate_args)
        if not (given := self._given).ndim or not given.shape[-1]:
            raise ShapeError(f"Categorical: shape {given.shape} has no last axis of categories")
        if self._by_logits:
            self._require("logits with a finite maximum in each row", lambda: tr.isfinite(given.max(axis=-1)))
        else:
            self._require("finite probs >= 0, and not all zero", lambda: (given >= 0) & (self.probs >= 0))

    @property
    def batch_shape(self) -> Shape:
        return self._given.shape[:-1]

    @property
    def probs(self) -> Tensor:
        given = self._given
        return (
            activation.softmax(given, given.ndim - 1)
            if self._by_logits
            else given / self._sound(given, lambda: given >= 0).sum(axis=-1, keepdims=True)
        )

    @property
    def logits(self) -> Tensor:
        """The logarithms of `probs`."""
        given = self._given
        return (
            activation.log_softmax(given, given.ndim - 1)
            if self._by_logits
            else tr.log(_off_the_ends(self.probs))
        )

    @property
    def mean(self) -> Tensor:
        """NaN, since categories are not quantities."""
        return tr.full_like(self._given[..., 0], math.nan)

    variance = mean

    @property
    def mode(self) -> Tensor:
        return self._given.argmax(axis=-1)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        given = self._given.detach()
        return random.categorical(
            given if self._by_logits else tr.log(given), self._extended_shape(sample_shape)
        )

    def log_prob(self, value: Any) -> Tensor:
        x, count = self._value(value, self._given), self._given.shape[-1]
        self._require(
            "values that number a category",
            lambda: (x == cast(x, tr.int64)) & (x >= 0) & (cast(x, tr.int64) < count),
        )
        index, logs = as_index("log_prob", cast(x, tr.int64), count, wrap=False)[..., None], self.logits
        rank = max(index.ndim, logs.ndim)
        logs, index = (y.reshape((1,) * (rank - y.ndim) + y.shape) for y in (logs, index))
        return self._sound(tr.take_along_axis(logs, index, -1).squeeze(-1), lambda: x == cast(x, tr.int64))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All the values, along a new first axis."""
        return self._enumerated(tr.arange(self._given.shape[-1]), expand)

    def _outcomes(self) -> Outcomes:
        possible = self._given != (-math.inf if self._by_logits else 0)
        return Outcomes(self.probs, _finite(self.logits), possible)


class Bernoulli(Discrete):
    """1 with probability `probs`, or with the log-odds `logits`; and otherwise 0."""

    @explained
    def __init__(self, probs: Any = None, logits: Any = None, validate_args: bool | None = None) -> None:
        super().__init__(probs, logits, validate_args)
        if self._by_logits:
            self._require("logits that are not NaN", lambda: ~tr.isnan(self._given))
        else:
            self._require("0 <= probs <= 1", lambda: (self._given >= 0) & (self._given <= 1))

    @property
    def batch_shape(self) -> Shape:
        return self._given.shape

    @property
    def probs(self) -> Tensor:
        given = self._given
        return (
            tr.sigmoid(given) if self._by_logits else self._sound(given, lambda: (given >= 0) & (given <= 1))
        )

    @property
    def logits(self) -> Tensor:
        if self._by_logits:
            return self._given
        chance = _off_the_ends(self.probs)
        return tr.log(chance) - tr.log1p(-chance)

    mean = probs

    @property
    def mode(self) -> Tensor:
        return tr.where(self.probs == 0.5, math.nan, cast(self.probs > 0.5, self._given.dtype))

    @property
    def variance(self) -> Tensor:
        return self.probs * (1 - self.probs)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        return random.bernoulli(self.probs.detach(), self._extended_shape(sample_shape), self._given.dtype)

    def _logs(self) -> tuple[Tensor, Tensor]:
        return -activation.softplus(logits := self.logits), -activation.softplus(-logits)

    def log_prob(self, value: Any) -> Tensor:
        x, (of_zero, of_one) = self._value(value, self._given), self._logs()
        self._require("values of 0 or 1", lambda: (x == 0) | (x == 1))
        x = x if is_float(x.dtype) else cast(x, self._given.dtype)
        return self._sound(weigh(of_zero, 1 - x) + weigh(of_one, x), lambda: (x == 0) | (x == 1))

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """All the values, along a new first axis."""
        return self._enumerated(tr.arange(2, dtype=self._given.dtype), expand)

    def _outcomes(self) -> Outcomes:
        given = self._given
        never, always = (-math.inf, math.inf) if self._by_logits else (0, 1)
        possible = tr.stack([given != always, given != never], axis=-1)
        chances = tr.stack([tr.sigmoid(-given) if self._by_logits else 1 - given, self.probs], axis=-1)
        return Outcomes(chances, _finite(tr.stack(self._logs(), axis=-1)), possible)
