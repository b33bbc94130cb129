"""Gradients of zero that stand for no gradient at all.

Whether any rank of a job has a gradient is known only when a plan runs, too late to set `.grad` to None.
So it is a flag in a tensor, which the next update reads and clears.
"""

from __future__ import annotations

import weakref

import treadle as tr
from treadle._tensor import tracing
from treadle._tensor.tensor import Tensor


class Unused:
    """A parameter's flag, which optimizers heed for as long as someone holds this."""

    def __init__(self, parameter: Tensor) -> None:
        self._parameter = parameter  # so that no other tensor takes its id
        with tracing.untraced():
            self.flag = tr.zeros((), dtype=tr.bool, device=parameter.device)


_all: weakref.WeakValueDictionary[int, Unused] = weakref.WeakValueDictionary()


def watch(parameter: Tensor) -> Unused:
    return find(parameter) or _all.setdefault(id(parameter), Unused(parameter))


def find(parameter: Tensor) -> Unused | None:
    return _all.get(id(parameter))


def watched() -> list[int]:
    """It changes when `find` would give something else."""
    return list(map(id, _all.values())) if _all else []
