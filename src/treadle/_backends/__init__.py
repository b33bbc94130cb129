"""Back ends turn graphs into something that runs. Each is loaded when it is first used."""

from collections.abc import Hashable, Sequence
from typing import Protocol, cast

from treadle import _settings, _stats
from treadle._compiler.report import StepReport
from treadle._errors import DeviceError
from treadle._graph.graph import Graph
from treadle._interrupts import import_whole
from treadle._recent import Recent
from treadle._storage import Buffer
from treadle._system import engine_lock


class Executable(Protocol):
    def run(self, inputs: Sequence[Buffer], targets: Sequence[Buffer] = ()) -> list[Buffer]:
        """Compute the graph's outputs, the first ones into `targets`. Several threads may call it at once."""

    def report(self, inputs: Sequence[Buffer] | None = None) -> list[StepReport]:
        """Describe each step. Given inputs, also run the steps one by one and time them."""


def buffer_class(device: str) -> type[Buffer]:
    """The kind of buffer that a device's plans make. Raises DeviceError if the device is not there."""
    if device != "cuda":
        return Buffer
    cuda = import_whole(f"{__name__}.cuda")
    cuda.connected()
    return cast(type[Buffer], cuda.DeviceBuffer)


def is_available(device: str) -> bool:
    try:
        return bool(buffer_class(device))
    except DeviceError:
        return False


class Plans:
    """A bounded cache of executables, by graph structure."""

    def __init__(self, capacity: int) -> None:
        self._recent: Recent[Hashable, Executable] = Recent(capacity)

    def get(self, graph: Graph, device: str) -> Executable:
        key = graph.structure(), device, _settings.current().fast_algorithms
        with engine_lock:
            executable = self._recent.get(key)
            if executable is None:
                executable = import_whole(f"{__name__}.{device}").build(graph.detached())
                self._recent.put(key, executable)
                _stats.totals.plans_built += 1
        return executable
