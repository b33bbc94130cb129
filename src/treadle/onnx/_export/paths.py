"""Following a function down every path that its comparisons of sizes can take.

A comparison that a domain leaves open splits it. The trace goes on in one part, and the other gets a trace
of its own, in which the comparison is answered the other way. So the paths cover every size between them.
"""

from __future__ import annotations

import itertools
import linecache
import re
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NoReturn

from treadle._errors import TraceError, UnsupportedError
from treadle._graph.node import LABEL
from treadle._graph.sizes import Guard, Size, Symbols, greatest, least
from treadle._graph.sizes.expressions import Expression
from treadle.onnx._export import arithmetic
from treadle.onnx._export.domains import Domain, guard_that, opposite

MOST_PATHS = 2000
_MECHANISM = "treadle._graph.sizes", "treadle.onnx._export"
_LOGGING = re.compile(r"\s*(print|[\w.]*\.(debug|info|warn|warning))\(")


class NotGeneralError(UnsupportedError):
    """No one graph serves every size."""


class Place(NamedTuple):
    """A line of the user's program, or else of ours."""

    file: str
    line: int
    node: str

    @classmethod
    def here(cls) -> Place:
        frames = [(x.f_globals.get("__name__", ""), x, line) for x, line in traceback.walk_stack(None)]
        inside = itertools.takewhile(lambda x: x[1].f_code is not _outcome.__code__, frames)
        _, frame, line = min(
            inside, key=lambda x: (x[0].startswith(_MECHANISM), x[0].startswith(arithmetic.LIBRARIES))
        )
        return cls(frame.f_code.co_filename, line, LABEL.get())

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        node = f"\n  in node {self.node!r}" if self.node else ""
        return f"{node}\n  at {self.file}:{self.line}: {self.source}".removesuffix(": ")


class PinnedError(NotGeneralError):
    """Python took the value of an expression, which a model could not follow."""

    def __init__(self, expression: Expression, place: Place) -> None:
        super().__init__()
        self.expression, self.place = expression, place


class Turn(NamedTuple):
    """A guard that holds on one path, and not on another."""

    guard: Guard
    place: Place


@dataclass(frozen=True)
class Path:
    domain: Domain
    turns: Sequence[Turn]
    questions: Sequence[Turn]
    result: Any
    """What the trace returned, or the exception that it raised."""


class Walk(Symbols):
    """The symbols of one trace. They answer from a domain, and leave the `others` for later."""

    general = True

    def __init__(self, examples: Sequence[int], domain: Domain, turns: Sequence[Turn]) -> None:
        super().__init__(examples, smallest=0)
        self.domain, self.turns = domain, list(turns)
        self.questions: list[Turn] = []
        """The comparisons that the user's own code made."""
        self.others: list[tuple[Domain, list[Turn]]] = []
        self.refusal: NotGeneralError | None = None
        """It is kept as well as raised, since the function may catch it."""
        self.text: PinnedError | None = None
        """A size that became text. That is harmless in the message of an error."""

    def decide(self, difference: Expression, relation: Literal["==", ">="], answer: bool) -> bool:
        guard = guard_that(difference, relation)
        while (verdict := self.domain.verdict(guard)) is None:
            if edge := self.domain.edge(guard):
                self._fork(opposite(edge))
            else:
                verdict = self._fork(guard if answer else opposite(guard)) == answer
                break
        if not sys._getframe(2).f_globals.get("__name__", "").startswith(arithmetic.LIBRARIES):
            self.questions.append(Turn(guard if verdict else opposite(guard), Place.here()))
        return verdict

    def _fork(self, guard: Guard) -> bool:
        """Go on where the guard holds, if it can."""
        inside, outside = self.domain.narrowed(guard), self.domain.narrowed(opposite(guard))
        if inside and outside:
            if len(self.others) > MOST_PATHS:
                self.refuse(PinnedError(guard.expression, Place.here()))
            self.others.append((outside, [*self.turns, Turn(opposite(guard), place := Place.here())]))
            self.turns.append(Turn(guard, place))
        if not (domain := inside or outside):
            raise ArithmeticError("no sizes lead here")
        self.domain = domain
        return inside is not None

    def choose(self, test: Size, a: int, b: int) -> int:
        guard = guard_that(test.expression, ">=")
        usual = Domain(tuple((min(max(low, 2), high), high) for low, high in self.domain.box))
        if test.is_spent or usual.verdict(guard) is not None:  # the graph is simpler for asking
            return super().choose(test, a, b)
        return a + (b - a) * least(greatest(-test, 0), 1)

    def pin(self, size: Size) -> int:
        if size.is_spent:
            return size.example
        value = self.domain.simplified(size.expression)
        return value if isinstance(value, int) else self.refuse(PinnedError(value, Place.here()))

    def pin_all(self) -> None:
        """Only a host function asks for this, and those are refused by name."""

    def call(self, function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
        size = next(x for x in (*operands, None) if x is None or type(x) is Size)
        if size is None or size.is_spent or options:
            return super().call(function, *operands, **options)
        if function not in (repr, format):
            result = arithmetic.on_sizes(function, *operands)
            return super().call(function, *operands) if result is None else result
        if not _LOGGING.match((place := Place.here()).source):
            self.text = self.text or PinnedError(size.expression, place)
        return function(size.example, *operands[1:])

    def refuse(self, error: NotGeneralError) -> NoReturn:
        self.refusal = self.refusal or error
        raise error


def paths(trace: Callable[[Walk], object], examples: Sequence[int], domain: Domain) -> Iterator[Path]:
    """The example's path comes first. Where the function raises, that is the result."""
    pending: list[tuple[Domain, list[Turn]]] = [(domain, [])]
    for _ in range(MOST_PATHS):
        walk = Walk(examples, *pending.pop())
        result = _outcome(trace, walk)
        yield Path(walk.domain, walk.turns, walk.questions, result)
        pending += walk.others
        if not pending:
            return
    raise NotGeneralError(f"its comparisons of sizes lead down more than {MOST_PATHS} paths")


def _outcome(trace: Callable[[Walk], object], walk: Walk) -> object:
    try:
        with walk.used():
            result = trace(walk)
    except Exception as error:
        if walk.refusal:
            raise walk.refusal from None
        # These may come of tracing, where the function itself would have run.
        if isinstance(error, TraceError | UnsupportedError):
            raise
        if isinstance(error, TypeError | AttributeError) and not isinstance(error, ValueError):
            raise NotGeneralError(f"with symbols for their sizes, it fails: {error}") from error
        return error
    if refusal := walk.refusal or walk.text:
        raise refusal
    return result
