"""Finding a plan for a graph, and making one if none serves."""

from collections.abc import Callable, Collection, Hashable, Sequence
from typing import NamedTuple

from treadle import _settings, _stats
from treadle._backends.interfaces import Executable, Plannable, Template
from treadle._graph import forms
from treadle._graph.graph import Graph
from treadle._graph.sizes import SMALLEST, Evaluate, Guard, Symbols, evaluator
from treadle._graph.sizes.varying import Varying, symbolic
from treadle._interrupts import import_whole
from treadle._recent import Recent
from treadle._system import engine_lock

TEMPLATES = 32
BINDINGS = 16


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
        build: Callable[[Graph], Template] = import_whole(f"treadle._backends.{self._device}").build
        if self._graph.symbols is None:
            return build(self._graph)
        graph = self._graph.over(symbols := Symbols(sizes, traced=False))
        with symbols.used():
            template = build(graph)
        symbols.memo.clear()
        return template


class _AtSizes(NamedTuple):
    """A graph of fixed sizes, as a case of one that may be more general."""

    planned: Planned
    sizes: tuple[int, ...]

    def at(self, sizes: tuple[int, ...] = ()) -> Executable:
        return self.planned.at(self.sizes)

    def guards_at(self, sizes: tuple[int, ...]) -> Collection[Guard]:
        return ()


class _General(NamedTuple):
    planned: Planned
    places: Sequence[int]
    """Where among the numbers each symbol's value is."""
    predict: Evaluate
    """All the numbers, from those."""


class _Form:
    """Graphs that differ only in their sizes. The first is planned as it is. In others, each number that has
    been seen to change is a symbol.
    """

    def __init__(self, graph: Graph, numbers: tuple[int, ...], device: str) -> None:
        self._first, self._device = numbers, device
        self._fixed = _AtSizes(Planned(graph.detached(), device), ())
        self._varying = Varying([numbers], {})
        self._general: list[_General] = []

    def get(self, graph: Graph, numbers: tuple[int, ...]) -> _AtSizes:
        if numbers == self._first:
            return self._fixed
        for planned, places, predict in self._general:
            sizes = tuple([numbers[place] for place in places])
            if all(size >= SMALLEST for size in sizes) and predict(sizes) == numbers:
                return _AtSizes(planned, sizes)
        (pattern,), sizes = self._varying.abstract([numbers])
        with (symbols := Symbols()).used():
            [general] = symbolic((pattern,), sizes, symbols)
            graph = forms.with_numbers(graph, iter(general), symbols).at_rest()
        places = [pattern.index(~n) for n in range(len(sizes))]
        found = _General(Planned(graph, self._device), places, evaluator(list(symbols.guards), general))
        self._general = [found, *self._general][:TEMPLATES]
        return _AtSizes(found.planned, sizes)


class Plans:
    """A bounded cache of plans. A graph with symbols must be `at_rest`."""

    def __init__(self, capacity: int) -> None:
        self._planned: Recent[Hashable, Planned] = Recent(capacity)
        self._forms: Recent[Hashable, _Form] = Recent(capacity)

    def get(self, graph: Graph, device: str) -> Plannable:
        if graph.symbols is None:
            split = forms.split(graph)
            with engine_lock:
                return self.find(graph, *split, device) or self.add(graph, *split, device)
        key = graph.structure(), device, _settings.current().fast_algorithms
        with engine_lock:
            if (planned := self._planned.get(key)) is None:
                self._planned.put(key, planned := Planned(graph, device))
        return planned

    def find(self, graph: Graph, form: Hashable, numbers: tuple[int, ...], device: str) -> Plannable | None:
        """For a graph of fixed sizes, if one of its form has been added."""
        with engine_lock:
            known = self._forms.get((form, device, _settings.current().fast_algorithms))
            return known.get(graph, numbers) if known else None

    def add(self, graph: Graph, form: Hashable, numbers: tuple[int, ...], device: str) -> Plannable:
        self._forms.put(
            (form, device, _settings.current().fast_algorithms), known := _Form(graph, numbers, device)
        )
        return known.get(graph, numbers)
