"""Finding the one graph that serves every size at which a function runs, or saying why there is none."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from treadle._graph.graph import Graph, resized
from treadle._graph.sizes import Guard, Symbols, show
from treadle._graph.sizes.expressions import subtract
from treadle.onnx._export.comparing import serves
from treadle.onnx._export.domains import Domain, guard_that, opposite, symbol, symbols_in
from treadle.onnx._export.paths import NotGeneralError, Path, PinnedError, Walk, paths

PATIENCE = 64
"""If none of so many graphs serves the others' sizes, no later one is likely to."""


class Generaliser:
    def __init__(self, trace: Callable[[Walk], Graph], examples: dict[str, int]) -> None:
        self._trace, self._labels, self._given = trace, list(examples), list(examples.values())
        self._examples = [max(size, 3) for size in self._given]  # shortcuts are for smaller ones
        self._failures: list[Path] = []

    def graph(self) -> Graph:
        """Its sizes are at rest. Their examples are the greatest that they take, and they know the least."""
        try:
            ties = self._ties()
            general, found = self._general(Domain(Domain.of(len(self._given)).box, ties))
        except PinnedError as error:
            raise NotGeneralError(
                f"Python takes {self._show(error.expression)} as a plain number, as when it loops or "
                "branches on it. Use x.shape[i] as it is, without int(), float() or range(); divide with "
                f"//; and compute tables from tr.arange{error.place}"
            ) from None
        ends = [[*zip(*column, strict=True)] for column in zip(*[x.domain.box for x in found], strict=True)]
        hull = Domain(tuple((min(lows), max(highs)) for lows, highs in ends), ties)
        for number, (low, high) in enumerate(hull.box):
            if low == high:
                raise self._stuck(number)
        symbols = Symbols([high for _, high in hull.box], traced=False)
        graph = general.result
        return Graph(
            *resized(graph.inputs, graph.outputs, lambda n: symbols.size(hull.rebased(n.expression)))
        )

    def _working(self, domain: Domain | None) -> Iterator[Path]:
        for path in paths(self._trace, self._examples, domain) if domain else ():
            if isinstance(path.result, Exception):
                self._failures.append(path)
            else:
                yield path

    def _ties(self) -> list[Guard]:
        """Axes with different names may have to agree, as those of ids and their mask do."""
        ties: list[Guard] = []
        box = Domain.of(len(self._given), smallest=2).box  # an axis of size 1 broadcasts against any other
        if len(set(self._given)) == len(self._given):
            return ties
        for path in itertools.islice(self._working(Domain(box)), 1):
            for first, second in self._equated(path):
                tie = guard_that(subtract(symbol(first), symbol(second)), "==")
                if not any(self._working(Domain(box, ties).narrowed(opposite(tie)))):
                    ties.append(tie)
        return ties

    def _equated(self, path: Path) -> Iterator[tuple[int, int]]:
        """Pairs of axes that are equal in the example and on the path, in the order that they met."""
        domain = Domain.of(len(self._given), smallest=2)
        for guard, _ in path.turns:
            if guard.relation == "==" and len(pair := symbols_in(domain.simplified(guard.expression))) == 2:
                first, second = pair
                tie = guard_that(subtract(symbol(first), symbol(second)), "==")
                if self._given[first] == self._given[second] and path.domain.verdict(tie):
                    domain = Domain(domain.box, [*domain.facts, tie])
                    yield first, second

    def _general(self, domain: Domain) -> tuple[Path, list[Path]]:
        """The first path whose graph serves all that work, and those."""
        found: list[Path] = []
        candidate, conflict = 0, None
        for path in self._working(domain):
            unchecked = [path] if candidate < len(found) else found
            found.append(path)
            while candidate < len(found) and (other := _objector(found[candidate], unchecked)):
                conflict = conflict or (found[candidate], other)
                candidate, unchecked = candidate + 1, found
            if candidate > PATIENCE:
                candidate = len(found)
                break
        if not found:
            raise NotGeneralError(f"with symbols for their sizes, it fails: {self._failures[0].result}")
        if conflict and candidate == len(found):
            raise self._branch(*conflict)
        return found[candidate], found

    def _branch(self, first: Path, second: Path) -> NotGeneralError:
        pairs = [
            *zip(first.questions, second.questions, strict=False),
            *zip(first.turns, second.turns, strict=False),
        ]
        guard, place = next(a for a, b in pairs if a != b)
        return NotGeneralError(
            f"it computes something else unless {self._show(guard)}, as when Python loops or branches on "
            f"a size. Choose with tr.where, or fix the axis{place}"
        )

    def _stuck(self, number: int) -> NotGeneralError:
        turned = [x for x in self._failures if x.turns and number in symbols_in(x.turns[-1].guard.expression)]
        failure = (turned or self._failures)[0]
        guard, place = failure.turns[-1]
        error = NotGeneralError(
            f"it fails at other sizes of {self._labels[number]!r}, where {self._show(guard)}{place}"
        )
        error.__cause__ = failure.result
        return error

    def _show(self, thing: object) -> str:
        return re.sub(r"\bn(\d+)\b", lambda match: self._labels[int(match[1])], show(thing))


def _objector(candidate: Path, others: Sequence[Path]) -> Path | None:
    return next(
        (x for x in others if x is not candidate and not serves(candidate.result, x.result, x.domain)), None
    )
