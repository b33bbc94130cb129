"""The distributions."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

import treadle as tr
from treadle._errors import ArgumentError, ArgumentTypeError, DTypeError, GradientError, ShapeError
from treadle._graph import dtypes, sizes
from treadle._graph.dtypes import ALL, INTEGERS, NUMBERS, DType, accumulator, float64, int64, uint64
from treadle._graph.host import HostCall
from treadle._graph.node import Shape
from treadle._storage import Array
from treadle._tensor.conversion import asarray, cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import as_axis, as_shape
from treadle._tensor.functions.calls import explained
from treadle._tensor.functions.primitives import gathered
from treadle._tensor.modes import RECORDING
from treadle._tensor.tensor import Tensor
from treadle.random import _bits, _order, _rejection
from treadle.random._arguments import (
    Size,
    choose_dtype,
    convert,
    draw_shape,
    float_dtype,
    nan_unless,
    refuse_unless,
    require,
)
from treadle.random._stream import Stream


class Generator(Stream):
    """A source of random tensors, whose state is two integers.

    Parameters may be tensors, which broadcast against each other and against `shape`. A float result has
    their dtype, unless `dtype` is given, and is differentiable in `low`, `high`, `loc` and `scale`.
    """

    def __repr__(self) -> str:
        return "<Generator key={key} counter={counter}>".format(**self.state_dict())

    @explained
    def uniform(self, low: Any = 0.0, high: Any = 1.0, shape: Size = (), dtype: Any = None) -> Tensor:
        """Floats in [low, high)."""
        dtype = float_dtype("uniform", dtype, low, high)
        working = accumulator(dtype)
        start, stop = convert("uniform", working, low=low, high=high)
        shape = draw_shape("uniform", shape, start.shape, stop.shape)

        def finite(a: Array, b: Array) -> Any:
            return (a <= b) & np.isfinite(b.astype(working) - a.astype(working))

        require("uniform", f"low <= high, and a difference that {working} holds", finite, low=low, high=high)
        width = stop - start
        width = nan_unless(lambda: (width >= 0) & tr.isfinite(width), width, low, high)
        result = cast(start + width * _bits.unit(self._words(shape), working), dtype)
        start, stop = cast(start, dtype), cast(stop, dtype)
        return tr.where(result == stop, tr.nextafter(stop, start), result)  # rounding can reach `high`

    @explained
    def normal(self, loc: Any = 0.0, scale: Any = 1.0, shape: Size = (), dtype: Any = None) -> Tensor:
        """Floats with mean `loc` and standard deviation `scale`."""
        dtype = float_dtype("normal", dtype, loc, scale)
        mean, deviation = convert("normal", accumulator(dtype), loc=loc, scale=scale)
        shape = draw_shape("normal", shape, mean.shape, deviation.shape)
        require("normal", "scale >= 0", _not_negative, scale=scale)
        deviation = nan_unless(lambda: deviation >= 0, deviation, scale)
        standard = _bits.normal(self._words(shape), self._words(shape) if dtype == float64 else None)
        return cast(mean + deviation * standard, dtype)

    @explained
    def exponential(self, scale: Any = 1.0, shape: Size = (), dtype: Any = None) -> Tensor:
        """Waiting times with mean `scale`."""
        dtype = float_dtype("exponential", dtype, scale)
        (mean,) = convert("exponential", accumulator(dtype), scale=scale)
        shape = draw_shape("exponential", shape, mean.shape)
        require("exponential", "scale >= 0", _not_negative, scale=scale)
        mean = nan_unless(lambda: mean >= 0, mean, scale)
        return cast(mean * abs(tr.log(_bits.positive_unit(self._words(shape), mean.dtype))), dtype)

    @explained
    def gamma(self, concentration: Any, scale: Any = 1.0, shape: Size = (), dtype: Any = None) -> Tensor:
        """Floats with mean `concentration * scale`. NumPy calls the first parameter `shape`."""
        dtype = float_dtype("gamma", dtype, concentration, scale)
        (order,) = convert("gamma", float64, concentration=concentration)
        (factor,) = convert("gamma", accumulator(dtype), scale=scale)
        shape = draw_shape("gamma", shape, order.shape, factor.shape)
        require(
            "gamma", "0 <= concentration < inf", _rejection.valid_concentration, concentration=concentration
        )
        require("gamma", "scale >= 0", _not_negative, scale=scale)
        factor = nan_unless(lambda: factor >= 0, factor, scale)
        if order.requires_grad and RECORDING.get():
            raise GradientError("gamma: there is no gradient in the concentration; pass it detached")
        return cast(factor * self._on_host(_rejection.gamma, order, shape, factor.dtype), dtype)

    @explained
    def integers(self, low: Any, high: Any = None, shape: Size = (), dtype: Any = int64) -> Tensor:
        """Integers in [low, high), or in [0, low) if `high` is left out. Any range of `dtype` will do."""
        dtype = choose_dtype("integers", dtype, INTEGERS)
        low, high = (0, low) if high is None else (low, high)
        first, last = _bound("low", low, 0, dtype), _bound("high", high, 1, dtype)
        shape = draw_shape("integers", shape, first.shape, last.shape)
        if not (isinstance(low, int) and isinstance(high, int) and low < high):  # NumPy would pin a size
            require("integers", "low < high", operator.lt, low=low, high=high)
        first = refuse_unless(
            "integers",
            f"low < high, in the range of {dtype}",
            lambda: (first <= last) & _is_whole(low, 0, first) & _is_whole(high, 1, last),
            first,
            low,
            high,
        )
        # Differences wrap, so as uint64 they are exact whatever the signs.
        start, reach = cast(first, uint64), cast(last, uint64) - cast(first, uint64)
        return cast(start + _bits.up_to(reach, self._words(shape), self._words(shape)), dtype)

    @explained
    def bernoulli(self, p: Any = 0.5, shape: Size = (), dtype: Any = bool) -> Tensor:
        """True, or 1, with probability `p`."""
        dtype = choose_dtype("bernoulli", dtype, ALL)
        (chance,) = convert("bernoulli", accumulator(float_dtype("bernoulli", None, p)), p=p)
        shape = draw_shape("bernoulli", shape, chance.shape)
        require("bernoulli", "0 <= p <= 1", lambda x: (x >= 0) & (x <= 1), p=p)
        chance = refuse_unless("bernoulli", "0 <= p <= 1", lambda: (chance >= 0) & (chance <= 1), chance, p)
        return cast(_bits.positive_unit(self._words(shape), chance.dtype) <= chance, dtype)

    @explained
    def poisson(self, rate: Any = 1.0, shape: Size = (), dtype: Any = int64) -> Tensor:
        """Counts with mean `rate`. They saturate at the end of `dtype`'s range."""
        dtype = choose_dtype("poisson", dtype, NUMBERS)
        (mean,) = convert("poisson", float64, rate=rate)
        shape = draw_shape("poisson", shape, mean.shape)
        require("poisson", "0 <= rate <= 2**62", _rejection.valid_rate, rate=rate)
        return self._on_host(_rejection.poisson, mean, shape, dtype)

    @explained
    def negative_binomial(self, n: Any, p: Any, shape: Size = (), dtype: Any = int64) -> Tensor:
        """The failures before success number `n`, when each trial succeeds with probability `p`."""
        dtype = choose_dtype("negative_binomial", dtype, NUMBERS)
        successes, chance = convert("negative_binomial", float64, n=n, p=p)
        shape = draw_shape("negative_binomial", shape, successes.shape, chance.shape)
        require("negative_binomial", "0 <= n < inf", _rejection.valid_concentration, n=n)
        require("negative_binomial", "0 < p <= 1", lambda x: (x > 0) & (x <= 1), p=p)
        return self.poisson(self.gamma(successes.detach(), (1 - chance) / chance, shape), shape, dtype)

    @explained
    def categorical(self, logits: Any, shape: Size = (), dtype: Any = int64) -> Tensor:
        """Positions along the last axis, with probabilities `softmax(logits)`.

        The other axes broadcast against `shape`. If you have probabilities or weights, pass their logarithm.
        """
        dtype = choose_dtype("categorical", dtype, INTEGERS)
        scores = convert("categorical", float64, logits=logits)[0].detach()
        if not scores.shape or not scores.shape[-1]:
            raise ShapeError(f"categorical: logits of shape {scores.shape} have no last axis of categories")
        if scores.shape[-1] - 1 > dtypes.limits(dtype)[1]:
            raise DTypeError(f"categorical: {dtype} cannot number {scores.shape[-1]} categories; use int64")
        shape = draw_shape("categorical", shape, scores.shape[:-1])
        rule, peak = "a finite maximum in each row", tr.max(scores, axis=-1, keepdims=True)
        require("categorical", rule, lambda x: np.isfinite(x.max(-1)), logits=logits)
        weights = tr.exp(scores - refuse_unless("categorical", rule, lambda: tr.isfinite(peak), peak, logits))
        return cast(_order.choose(weights, _bits.positive_unit(self._words(shape), float64)), dtype)

    @explained
    def permutation(self, x: Any, axis: int = 0) -> Tensor:
        """`range(x)` in a random order; or, of a tensor, a copy in a random order along `axis`."""
        if isinstance(x, int | np.integer):
            return _order.permutation(self, *as_shape("permutation", x))
        x = asarray(x)
        axis = as_axis("permutation", axis, x.ndim)
        # `take` would check the positions, and a write would have to compute them all for that.
        rows = gathered(tr.moveaxis(x, axis, 0), _order.permutation(self, x.shape[axis]))
        return tr.moveaxis(rows, 0, axis).copy()

    @explained
    def shuffle(self, x: Tensor, axis: int = 0) -> None:
        """Put a tensor in a random order along `axis`, in place."""
        if not isinstance(x, Tensor):
            raise ArgumentTypeError(f"shuffle: cannot write to a {type(x).__name__}; use permutation")
        x._rebind(self.permutation(x, axis))

    def _on_host(
        self, sample: Callable[[Array, Array], Array], parameter: Tensor, shape: Shape, dtype: DType
    ) -> Tensor:
        function = _rejection.Blockwise(sample, dtype)
        return apply(HostCall(function, shape, dtype, pointwise=True), self._words(shape), parameter.detach())


def _not_negative(x: Array) -> Any:
    return x >= 0


def _bound(label: str, value: Any, excess: int, dtype: DType) -> Tensor:
    """`value - excess` in `dtype`: an excluded bound may itself lie one past the dtype's range."""
    if not isinstance(value, int) and asarray(value).dtype not in INTEGERS:
        raise DTypeError(f"integers: {label} must be an integer, not {value!r}")
    if isinstance(value, Tensor):
        return cast(value, dtype) - excess
    lowest, highest = dtypes.limits(dtype)
    if type(value) is sizes.Size and lowest <= value - excess <= highest:
        return asarray(value - excess, dtype)
    exact = np.asarray(value).astype(object) - excess
    if np.any(exact < lowest) or np.any(exact > highest):
        raise ArgumentError(
            f"integers: {dtype} holds [{lowest}, {highest + 1}), which {label}={value} exceeds"
        )
    return asarray(np.asarray(exact, dtype))


def _is_whole(value: Any, excess: int, bound: Tensor) -> Tensor | bool:
    """Whether `_bound` got a tensor's `value - excess` without wrapping around."""
    if not isinstance(value, Tensor):
        return True
    (lowest, highest), (least, most) = dtypes.limits(bound.dtype), dtypes.limits(value.dtype)
    return (value >= max(lowest + excess, least)) & (value <= min(highest + excess, most))
