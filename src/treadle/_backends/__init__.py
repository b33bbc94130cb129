"""Back ends turn graphs into something that runs. Each is loaded when it is first used."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Protocol, cast

from treadle import _settings, _stats
from treadle._compiler.report import StepReport
from treadle._errors import DeviceError
from treadle._graph.graph import Graph
from treadle._graph.sizes import Guard, Symbols
from treadle._interrupts import import_whole
from treadle._recent import Recent
from treadle._storage import Buffer
from treadle._system import engine_lock

TEMPLATES = 32
BINDINGS = 16


class Executable(Protocol):
    def run(self, inputs: Sequence[Buffer], targets: Sequence[Buffer] = ()) -> list[Buffer]:
        """Compute the graph's outputs, the first ones into `targets`. Several threads may call it at once."""

    def report(self, inputs: Sequence[Buffer] | None = None) -> list[StepReport]:
        """Describe each step. Given inputs, also run the steps one by one and time them."""


class Template(Protocol):
    """What a back end builds from a graph."""

    guards: Collection[Guard]

    def bind(self, sizes: tuple[int, ...]) -> Executable | None:
        """For these values of the graph's symbols. None if a choice that was made does not hold for them."""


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


class Planned:
    """One graph, at any sizes. A few plans serve them all, and each is made when it is first needed."""

    def __init__(self, graph: Graph, device: str) -> None:
        self._graph, self._device = graph, device
        self._templates: list[Template] = []
        self._bound: Recent[tuple[int, ...], Executable] = Recent(BINDINGS)

    def at(self, sizes: tuple[int, ...] = ()) -> Executable:
        if (executable := self._bound.get(sizes)) is None:
            self._bound.put(sizes, executable := self._choose(sizes)[1])
        return executable

    def guards_at(self, sizes: tuple[int, ...]) -> Collection[Guard]:
        return self._choose(sizes)[0].guards

    def _find(self, sizes: tuple[int, ...]) -> tuple[Template, Executable] | None:
        return next(((x, bound) for x in self._templates if (bound := x.bind(sizes))), None)

    def _choose(self, sizes: tuple[int, ...]) -> tuple[Template, Executable]:
        if found := self._find(sizes):
            return found
        with engine_lock:
            if not (found := self._find(sizes)):
                self._templates = [self._build(sizes), *self._templates][:TEMPLATES]
                _stats.totals.plans_built += 1
                found = self._find(sizes)
        assert found is not None
        return found

    def _build(self, sizes: tuple[int, ...]) -> Template:
        build: Callable[[Graph], Template] = import_whole(f"{__name__}.{self._device}").build
        if self._graph.symbols is None:
            return build(self._graph)
        graph = self._graph.over(symbols := Symbols(sizes, traced=False))
        with symbols.used():
            return build(graph)


class Plans:
    """A bounded cache of plans, by graph structure."""

    def __init__(self, capacity: int) -> None:
        self._recent: Recent[Hashable, Planned] = Recent(capacity)

    def get(self, graph: Graph, device: str) -> Planned:
        if graph.symbols:
            graph = graph.over(Symbols(graph.symbols.examples, traced=False))
        key = graph.structure(), device, _settings.current().fast_algorithms
        with engine_lock:
            if (planned := self._recent.get(key)) is None:
                self._recent.put(
                    key, planned := Planned(graph if graph.symbols else graph.detached(), device)
                )
        return planned
