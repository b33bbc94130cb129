"""What all distributions share."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import treadle as tr
from treadle._errors import ArgumentError, ShapeError, UnsupportedError
from treadle._graph.node import Shape
from treadle._graph.shapes import broadcast_shapes
from treadle._graph.sizes import same
from treadle._tensor.conversion import promote
from treadle._tensor.functions.arguments import as_shape
from treadle._tensor.functions.operands import beside
from treadle._tensor.tensor import Tensor
from treadle._tensor.tracing import is_tracing

Sizes = int | Sequence[int]


class Distribution:
    """A batch of distributions, of `batch_shape`, over values of `event_shape`. Subclass it as in PyTorch.

    Parameters and values are checked, unless `validate_args` is False. In a trace, a bad one gives NaN.
    """

    has_rsample: ClassVar[bool] = False
    _validate_args = True

    def __init__(
        self, batch_shape: Sizes = (), event_shape: Sizes = (), validate_args: bool | None = None
    ) -> None:
        self._batch_shape = as_shape(type(self).__name__, batch_shape)
        self._event_shape = as_shape(type(self).__name__, event_shape)
        self._set_validation(validate_args)

    @staticmethod
    def set_default_validate_args(value: bool) -> None:
        """For those made from now on. A check evaluates its tensors, which takes time."""
        Distribution._validate_args = bool(value)

    @property
    def batch_shape(self) -> Shape:
        return self._batch_shape

    @property
    def event_shape(self) -> Shape:
        return self._event_shape

    @property
    def mean(self) -> Tensor:
        raise self._lacks("mean")

    @property
    def mode(self) -> Tensor:
        raise self._lacks("mode")

    @property
    def variance(self) -> Tensor:
        raise self._lacks("variance")

    @property
    def stddev(self) -> Tensor:
        return tr.sqrt(self.variance)

    def sample(self, sample_shape: Sizes = ()) -> Tensor:
        """Draws of `(*sample_shape, *batch_shape, *event_shape)`, off the tape."""
        with tr.no_grad():
            return self.rsample(sample_shape)

    def rsample(self, sample_shape: Sizes = ()) -> Tensor:
        """Draws through which gradients reach the parameters. Only those with `has_rsample` give them."""
        raise self._lacks("rsample")

    def log_prob(self, value: Any) -> Tensor:
        """The logarithm of the density, or of the probability."""
        raise self._lacks("log_prob")

    def entropy(self) -> Tensor:
        raise self._lacks("entropy")

    def perplexity(self) -> Tensor:
        return tr.exp(self.entropy())

    def expand(self, batch_shape: Sizes) -> Self:
        """The same distributions, broadcast to a larger batch."""
        raise self._lacks("expand")

    def _lacks(self, name: str) -> UnsupportedError:
        return UnsupportedError(f"{type(self).__name__} has no {name}")

    def _extended_shape(self, sample_shape: Sizes = ()) -> Shape:
        return (*as_shape("sample", sample_shape), *self.batch_shape, *self.event_shape)

    def _set_validation(self, validate_args: bool | None) -> None:
        self._validate_args = Distribution._validate_args if validate_args is None else validate_args

    def _require(self, rule: str, holds: Callable[[], Tensor]) -> None:
        if self._validate_args:
            with tr.no_grad():
                verdict = holds()
            if not verdict._local()._node.traced and not verdict.numpy().all():
                raise ArgumentError(f"{type(self).__name__}: needs {rule}")

    def _sound(self, x: Tensor, holds: Callable[[], Tensor]) -> Tensor:
        """`x`, with NaN where a rule fails that `_require` could not check, since a trace reads nothing."""
        return tr.where(holds(), x, math.nan) if self._validate_args and is_tracing() else x

    def _value(self, value: Any, like: Tensor) -> Tensor:
        """An argument such as that of `log_prob`, whose shape is checked."""
        x, name, rank = beside(value, like), type(self).__name__, len(self.event_shape)
        if x.ndim < rank or x.shape[x.ndim - rank :] != self.event_shape:
            raise ShapeError(f"{name}: a value of shape {x.shape} must end in {self.event_shape}")
        broadcast_shapes(name, [x.shape[: x.ndim - rank], self.batch_shape])
        return x


@dataclasses.dataclass(init=False, eq=False, repr=False)
class Record(Distribution):
    """One that holds nothing but its fields, so that it passes in and out of `jit`, `vmap` and `scan`."""

    _validate_args: bool

    @property
    def event_shape(self) -> Shape:
        return ()

    def expand(self, batch_shape: Sizes) -> Self:
        twin, shape = copy.copy(self), as_shape("expand", batch_shape)
        for name, x in vars(self).items():
            if isinstance(x, Tensor):
                setattr(twin, name, tr.broadcast_to(x, (*shape, *x.shape[len(self.batch_shape) :])))
        return twin

    def __repr__(self) -> str:
        return f"{type(self).__name__}(batch_shape={self.batch_shape}, event_shape={self.event_shape})"


def alike(name: str, *parameters: Any) -> list[Tensor]:
    """Floats of one dtype and shape."""
    tensors = promote(name, *parameters, floating=True)
    shape = broadcast_shapes(name, [x.shape for x in tensors])
    return [spread(x, shape) for x in tensors]


def spread(x: Tensor, shape: Shape) -> Tensor:
    """A broadcast refuses writes, so none is made where none is needed."""
    return x if same(x.shape, shape) else tr.broadcast_to(x, shape)
