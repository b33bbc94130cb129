"""Running a PlanDef: nested steps that repeat nets."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING

from treadle.compat._engine import UnsupportedError
from treadle.compat.caffe2._errors import EnforceError
from treadle.compat.caffe2.proto.caffe2_pb2 import ExecutionStep, PlanDef

if TYPE_CHECKING:
    from treadle.compat.caffe2._workspace import Workspace

_ABSENT = "criteria_network", "report_net", "run_every_ms", "create_workspace", "num_concurrent_instances"


def _check(step: ExecutionStep, concurrent: bool = False) -> None:
    """Concurrent steps run in turn, which is right unless one waits for another."""
    absent = [name for name in _ABSENT if getattr(step, name)]
    if absent or (concurrent and step.should_stop_blob):
        what = absent[0] if absent else "should_stop_blob among concurrent steps"
        raise UnsupportedError(f"step {step.name!r}: {what} is not implemented")
    for substep in step.substep:
        _check(substep, concurrent or step.concurrent_substeps)


def run_plan(plan: PlanDef, space: Workspace) -> None:
    nets, created = {net.name: net for net in plan.network}, set()

    def stopped(step: ExecutionStep) -> bool:
        name = step.should_stop_blob
        return bool(name and space._values.get(name) is not None and space.fetch_blob(name).item())

    def run_net(name: str) -> None:
        if name not in nets:
            raise EnforceError(f"the plan has no net {name!r}")
        if name not in created:
            space.create_net(nets[name], overwrite=True)
            created.add(name)
        space._run_net(name)

    def run_step(step: ExecutionStep) -> None:
        count = step.num_iter if step.HasField("num_iter") else 1
        for _ in itertools.count() if step.should_stop_blob and not step.only_once else range(count):
            for part in step.substep or step.network:
                run_step(part) if step.substep else run_net(part)
                if stopped(step):
                    return

    for step in plan.execution_step:
        _check(step)
    for step in plan.execution_step:
        run_step(step)
