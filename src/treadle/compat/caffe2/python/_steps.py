"""Plans under construction."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from treadle.compat._engine import ArgumentError
from treadle.compat._gaps import Partial
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python._net import Net


class ExecutionStep(Partial):
    """Nets, or else other steps, that run in order: `num_iter` times, or until a blob is true."""

    def __init__(self, name: str, nets: Net | list[Net] | None = None, num_iter: int | None = None) -> None:
        self._step = caffe2_pb2.ExecutionStep(name=name or "step", num_iter=num_iter)
        self._nets: dict[str, Net] = {}
        self._substeps: list[ExecutionStep] = []
        for net in [nets] if isinstance(nets, Net) else list(nets or ()):
            self.AddNet(net)

    def Name(self) -> str:
        return str(self._step.name)

    def Proto(self) -> caffe2_pb2.ExecutionStep:
        return self._step

    def Nets(self) -> list[Net]:
        return list(self._nets.values())

    def Substeps(self) -> list[ExecutionStep]:
        return self._substeps

    def SetIter(self, num_iter: int) -> None:
        self._step.num_iter = num_iter

    def SetShouldStopBlob(self, should_stop_blob: Any) -> None:
        self._step.should_stop_blob = str(should_stop_blob)

    def AddNet(self, net: Net) -> ExecutionStep:
        if self._substeps:
            raise ArgumentError(f"step {self.Name()!r} has substeps, and so cannot have nets")
        self._nets[net.Name()] = net
        self._step.network.append(net.Name())
        return self

    def AddSubstep(self, substep: ExecutionStep) -> ExecutionStep:
        if self._step.network:
            raise ArgumentError(f"step {self.Name()!r} has nets, and so cannot have substeps")
        self._nets |= substep._nets
        self._substeps.append(substep)
        self._step.substep.append(substep.Proto())
        return self


class Plan(Partial):
    def __init__(self, name_or_step: str | ExecutionStep) -> None:
        self._plan = caffe2_pb2.PlanDef(
            name=name_or_step if isinstance(name_or_step, str) else name_or_step.Name()
        )
        self._nets: dict[str, Net] = {}
        self._steps: list[ExecutionStep] = []
        if isinstance(name_or_step, ExecutionStep):
            self.AddStep(name_or_step)

    def Proto(self) -> caffe2_pb2.PlanDef:
        return self._plan

    def Nets(self) -> list[Net]:
        return list(self._nets.values())

    def Steps(self) -> list[ExecutionStep]:
        return self._steps

    def AddNets(self, nets: Iterable[Net]) -> None:
        for net in nets:
            if net.Name() not in self._nets:
                self._nets[net.Name()] = net
                self._plan.network.append(net.Proto())

    def AddStep(self, step: ExecutionStep) -> None:
        self._steps.append(step)
        self._plan.execution_step.append(step.Proto())
        self.AddNets(step.Nets())


def to_execution_step(step_or_nets: Any, default_name: str = "") -> ExecutionStep:
    return (
        step_or_nets
        if isinstance(step_or_nets, ExecutionStep)
        else execution_step(default_name, step_or_nets)
    )


def execution_step(
    default_name: str,
    steps_or_nets: Any,
    num_iter: int | None = None,
    *,
    concurrent_substeps: bool | None = None,
    should_stop_blob: Any = None,
    only_once: bool | None = None,
) -> ExecutionStep:
    if should_stop_blob is not None and num_iter is not None:
        raise ArgumentError("execution_step: give num_iter or should_stop_blob, not both")
    parts = steps_or_nets if isinstance(steps_or_nets, list) else [steps_or_nets]
    plain = all(isinstance(part, Net) for part in parts)
    step = ExecutionStep(default_name, parts if plain else None, num_iter)
    for part in () if plain else parts:
        step.AddSubstep(to_execution_step(part))
    step.Proto().MergeFrom(
        caffe2_pb2.ExecutionStep(concurrent_substeps=concurrent_substeps, only_once=only_once)
    )
    if should_stop_blob is not None:
        step.SetShouldStopBlob(should_stop_blob)
    return step
