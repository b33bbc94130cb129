"""A session's profile: events in Chrome's trace format, under the names that onnxruntime gives them."""

import json
import os
import threading
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from treadle._compiler.report import StepReport
from treadle._tensor.files.atomic import replacing
from treadle.compat.onnxruntime._devices import PROVIDER
from treadle.onnx._model import Graph

MOST_EVENTS = 1_000_000
_MAIN_OPERATORS = ("Attention", "Conv", "Gemm", "MatMul")


class Profile:
    def __init__(self, prefix: str, origin: float, graph: Graph) -> None:
        self._origin = origin
        stamp = datetime.now().strftime("%Y-%m-%d_%H-%M-%S_%f")
        self.path, self._folder = f"{prefix}_{stamp}.json", os.getcwd()
        self._events: list[dict[str, Any]] = []
        self._operators = {
            x.name: x.operator.rpartition(".")[2] for inner in graph.walk() for x in inner.nodes
        }

    def add(self, name: str, start: float, seconds: float, category: str = "Session", **details: Any) -> None:
        if len(self._events) < MOST_EVENTS:
            times = {"ts": round((start - self._origin) * 1e6), "dur": round(seconds * 1e6)}
            where = {"pid": os.getpid(), "tid": threading.get_native_id()}
            self._events.append({"cat": category, **where, **times, "ph": "X", "name": name, "args": details})

    def add_run(self, start: float, seconds: float, steps: Sequence[StepReport]) -> None:
        """A step computes several nodes. It goes by the name of its product, or else of its last node."""
        work = sum(step.seconds or 0 for step in steps)
        now = first = start + max(seconds - work, 0)
        for index, step in enumerate(steps):
            nodes = [name for name in step.labels if name in self._operators]
            products = [x for x in nodes if any(part in self._operators[x] for part in _MAIN_OPERATORS)]
            name = (products or nodes or [step.kind])[-1]
            details = {
                "op_name": self._operators.get(name, step.kind),
                "provider": PROVIDER,
                "node_index": str(index),
                "activation_size": str(step.bytes_read),
                "parameter_size": "0",
                "output_size": str(step.bytes_written),
                "kernel": step.kind,
                "nodes": nodes,
                "flops": step.flops,
            }
            self.add(f"{name}_kernel_time", now, step.seconds or 0, "Node", **details)
            now += step.seconds or 0
        self.add("SequentialExecutor::Execute", first, work)
        self.add("model_run", start, now - start)

    def write(self) -> str:
        with replacing(os.path.join(self._folder, self.path)) as draft:
            draft.write_text("[\n" + ",\n".join(map(json.dumps, self._events)) + "\n]\n")
        return self.path
