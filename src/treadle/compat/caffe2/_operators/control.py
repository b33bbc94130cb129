"""Operators that run other nets, in the same workspace, or that stop the run."""

from collections.abc import Callable
from typing import Any

import numpy as np

import treadle as tr
from treadle.compat._engine import ArgumentError, ShapeError
from treadle.compat.caffe2._operators.registry import Call, host_operator
from treadle.compat.caffe2._operators.statistics import require_finite
from treadle.compat.caffe2.proto.caffe2_pb2 import NetDef


def _truth(condition: Any) -> bool:
    if not isinstance(condition, np.ndarray) or condition.size != 1 or condition.dtype != bool:
        raise ShapeError("the condition must be one boolean")
    return bool(condition.item())


def _runner(role: str, net: NetDef, call: Call, run: Any) -> Callable[[Any], None]:
    if role not in call.memory:
        call.memory[role] = run.schedule(net)
    return call.memory[role].run  # type: ignore[no-any-return]


@host_operator("If", opaque=True)
def branch(
    condition: Any, *_: Any, then_net: NetDef, else_net: NetDef | None = None, call: Call, run: Any
) -> None:
    if _truth(condition):
        _runner("then", then_net, call, run)(run)
    elif else_net is not None:
        _runner("else", else_net, call, run)(run)


@host_operator("While", opaque=True)
def repeat(
    condition: Any, *_: Any, loop_net: NetDef, cond_net: NetDef | None = None, call: Call, run: Any
) -> None:
    while True:
        if cond_net is not None:
            _runner("condition", cond_net, call, run)(run)
        if not _truth(run.read(call.inputs[0])):
            return
        _runner("body", loop_net, call, run)(run)


@host_operator("Assert")
def require(x: Any, *, error_msg: str = "", run: Any) -> None:
    if (failures := np.flatnonzero(np.logical_not(x))).size:
        raise ArgumentError(f"Assert failed for element {failures[0]} in tensor, value: 0\n{error_msg}")


@host_operator("EnforceFinite")
def enforce_finite(x: Any, *, run: Any) -> None:
    require_finite(tr.asarray(x))
