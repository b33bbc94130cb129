"""A step, with the node that should run it. There are no sessions: give `get_step()` to `RunPlan`."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from treadle.compat._gaps import Partial, explain_module
from treadle.compat.caffe2.python.core import ExecutionStep, to_execution_step

__all__ = ["Node", "Task"]

_NODE: ContextVar[Node] = ContextVar("caffe2.node")


class Node(Partial):
    def __init__(self, node: str = "local") -> None:
        self._name = str(node)

    def __str__(self) -> str:
        return self._name

    def __enter__(self) -> Node:
        self._outer = _NODE.set(self)
        return self

    def __exit__(self, *error: object) -> None:
        _NODE.reset(self._outer)

    @staticmethod
    def current() -> Node:
        return _NODE.get(Node())


class Task(Partial):
    def __init__(self, step: Any, *, node: Any = None, name: str = "task") -> None:
        self.node, self.name = str(node or Node.current()), name
        self._step = to_execution_step(step, name)

    def get_step(self) -> ExecutionStep:
        return self._step


explain_module(__name__)
