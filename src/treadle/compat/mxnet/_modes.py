"""MXNet's two switches: whether calls are recorded, and whether layers act as in training."""

from contextlib import AbstractContextManager
from contextvars import ContextVar

from treadle.compat._engine import recording, tracing

RECORDS: ContextVar[bool] = ContextVar("mxnet.records", default=False)
TRAINS: ContextVar[bool] = ContextVar("mxnet.trains", default=False)


def is_training() -> bool:
    """Whether Dropout and BatchNorm act as in training."""
    tracing.guard(TRAINS.get)
    return TRAINS.get()


def taping() -> AbstractContextManager[None]:
    """Tensor calls go on the tape only within `autograd.record()`."""
    return recording(RECORDS.get())
