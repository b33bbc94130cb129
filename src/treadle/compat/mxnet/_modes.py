"""MXNet's switches: whether calls are recorded, layers act as in training, and shapes are NumPy's."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import treadle.random
from treadle.compat._engine import recording, tracing

RECORDS: ContextVar[bool] = ContextVar("mxnet.records", default=False)
TRAINS: ContextVar[bool] = ContextVar("mxnet.trains", default=False)
NP_SHAPE: ContextVar[bool] = ContextVar("mxnet.np_shape", default=False)
DRAWS: ContextVar[Callable[[], Any]] = ContextVar("mxnet.draws", default=lambda: treadle.random)
"""Gives what operators draw from. An executor has its own generator, so that it can repeat a pass."""


def generator() -> treadle.random.Generator:
    return DRAWS.get()()  # type: ignore[no-any-return]


def is_training() -> bool:
    """Whether Dropout and BatchNorm act as in training."""
    tracing.guard(TRAINS.get)
    return TRAINS.get()


def is_np_shape() -> bool:
    """Whether an array may have no axes or no elements. A size that is not known is then -1, and not 0."""
    tracing.guard(NP_SHAPE.get)
    return NP_SHAPE.get()


def taping() -> AbstractContextManager[None]:
    """Tensor calls go on the tape only within `autograd.record()`."""
    return recording(RECORDS.get())
