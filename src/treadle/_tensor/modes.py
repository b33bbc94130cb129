"""The state that changes what a tensor call does. Each thread has its own."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING

from treadle._context_variables import Change

if TYPE_CHECKING:
    from treadle._tensor.tracing import Trace

TRACE: ContextVar[Trace | None] = ContextVar("treadle.trace", default=None)
RECORDING: ContextVar[bool] = ContextVar("treadle.recording", default=True)
"""Whether calls go on the tape."""
INSIDE_GRAD: ContextVar[bool] = ContextVar("treadle.inside_grad", default=False)

changed = Change
