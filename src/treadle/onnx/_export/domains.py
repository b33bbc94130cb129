"""Sets of sizes for the dynamic axes, and what can be proved about them.

Nothing here guesses. An answer that cannot be proved is None, and a domain may be empty without knowing it.
"""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable, Mapping, Sequence

from treadle._graph.sizes import Guard, bounds, expressions
from treadle._graph.sizes.expressions import Atom, Expression, Polynomial, add, subtract, terms_of

LONGEST = 2**31 - 1
"""No dynamic axis is longer."""
BEYOND = 2**62
"""No size or count of elements comes near this."""

Interval = tuple[float, float]
Box = tuple[tuple[int, int], ...]
"""The least and the greatest value of each symbol."""


def symbol(number: int, smallest: int = 0) -> Expression:
    return expressions.variable("symbol", number, smallest)


def symbols_in(a: Expression) -> list[int]:
    return sorted(x.operands[0] for x in expressions.atoms_in([a]) if x.kind == "symbol")


def opposite(guard: Guard) -> Guard:
    if guard.relation == ">=":
        return guard_that(subtract(-1, guard.expression), ">=")
    return Guard(guard.expression, "!=" if guard.relation == "==" else "==")


def guard_that(a: Expression, relation: str) -> Guard:
    """Here a guard may be on a plain number too."""
    return Guard(a, relation)  # type: ignore[arg-type]


class Domain:
    """The sizes in a `box` for which some `facts` hold."""

    def __init__(self, box: Box, facts: Sequence[Guard] = ()) -> None:
        self.box, self.facts = box, tuple(facts)
        self._solved = [_solution(x.expression) for x in facts if x.relation == "=="]
        self._simplified: dict[Expression, Expression] = {}
        self._verdicts: dict[Guard, bool | None] = {}

    @classmethod
    def of(cls, count: int, smallest: int = 0) -> Domain:
        return cls(((smallest, LONGEST),) * count)

    def simplified(self, a: Expression) -> Expression:
        if a not in self._simplified:
            simpler = _within(a, self.box)
            for solution in filter(None, self._solved):
                simpler = _within(_replaced(simpler, solution), self.box)
            self._simplified[a] = simpler
        return self._simplified[a]

    def rebased(self, a: Expression) -> Expression:
        """Simplified, and in symbols that know their least values."""
        return _rebased(self.simplified(a), self.box)

    def verdict(self, guard: Guard) -> bool | None:
        """Whether the guard holds throughout, or nowhere."""
        if guard not in self._verdicts:
            self._verdicts[guard] = self._judge(guard)
        return self._verdicts[guard]

    def _judge(self, guard: Guard) -> bool | None:
        a = self.simplified(guard.expression)
        if (answer := _verdict(guard_that(a, guard.relation), self.box)) is not None:
            return answer
        for side, answer in (guard, True), (opposite(guard), False):
            if side in self.facts or any(self._implies(fact, side) for fact in self.facts):
                return answer
        return None

    def _implies(self, fact: Guard, guard: Guard) -> bool:
        known, a = self.simplified(fact.expression), self.simplified(guard.expression)
        gaps = subtract(a, known), add(a, known)
        if fact.relation != ">=" or guard.relation == "==":
            return fact.relation == guard.relation and 0 in gaps
        if guard.relation == ">=":
            return _interval(gaps[0], self.box)[0] >= 0
        return _interval(gaps[0], self.box)[0] > 0 or _interval(gaps[1], self.box)[1] < 0

    def narrowed(self, guard: Guard) -> Domain | None:
        """The part in which the guard holds, or None if there is none."""
        facts = [*self.facts, guard, self._sharpened(guard)]
        box = self.box
        for fact in reversed(facts):
            for number in symbols_in(_within(fact.expression, box)):
                if (trimmed := _trimmed(box, number, fact)) is None:
                    return None
                box = trimmed
        verdicts = {fact: _verdict(fact, box) for fact in facts}
        return None if False in verdicts.values() else Domain(box, [x for x in verdicts if not verdicts[x]])

    def _sharpened(self, guard: Guard) -> Guard:
        """An equality if the guard leaves one value, as `n % 2 != 0` does."""
        a = self.simplified(guard.expression)
        low, high = _range(a, self.box)
        if guard.relation == "!=" and high - low == 1:
            return guard_that(subtract(a, int(low + high)), "==")
        return guard_that(a, "==" if guard.relation == ">=" and high == 0 else guard.relation)

    def edge(self, guard: Guard) -> Guard | None:
        """A question to ask first, if only sizes of 0 and 1 leave the guard open, as they do `m * n > 1`."""
        a = self.simplified(guard.expression)
        small = [n for n in symbols_in(a) if self.box[n][0] < 2 <= self.box[n][1]]
        rest = tuple((2, high) if n in small else (low, high) for n, (low, high) in enumerate(self.box))
        if len(symbols_in(a)) < 2 or not small or _verdict(guard_that(a, guard.relation), rest) is None:
            return None
        number = min(small, key=lambda n: self.box[n][0])
        return guard_that(subtract(symbol(number), self.box[number][0]), "==")


def _solution(zero: Expression) -> Mapping[Atom, Expression] | None:
    """One atom in terms of the others: for choice a symbol, and the last of those."""
    atoms = [monomial[0] for monomial in terms_of(zero) if len(monomial) == 1]
    for x in sorted(atoms, key=lambda x: (0, -x.operands[0]) if x.kind == "symbol" else (1, -x.serial)):
        if (parts := expressions.isolate(zero, x)) and abs(parts[0]) == 1:
            return {x: expressions.multiply(parts[1], -parts[0])}
    return None


def _rewritten(a: Expression, rewrite: Callable[[Atom], Expression]) -> Expression:
    total: Expression = 0
    for monomial, factor in terms_of(a).items():
        total = add(total, functools.reduce(expressions.multiply, map(rewrite, monomial), 1), factor)  # type: ignore[arg-type]
    return total


def _rebuilt(x: Atom, change: Callable[[Expression], Expression]) -> Expression:
    if x.kind == "positive":
        return bounds.positive(change(x.operands[0]))
    if x.kind == "quotient":
        a, b = map(change, x.operands)
        return bounds.quotient(a, b) if b else 0
    if x.kind == "call":
        function, *arguments = (change(a) if isinstance(a, Polynomial) else a for a in x.operands)
        if expressions.atoms_in(arguments):
            return expressions.variable("call", function, *arguments)
        return function(*arguments)  # type: ignore[no-any-return, operator]
    return expressions.of_terms({(x,): 1})


def _replaced(a: Expression, solution: Mapping[Atom, Expression]) -> Expression:
    return _rewritten(
        a, lambda x: solution[x] if x in solution else _rebuilt(x, lambda b: _replaced(b, solution))
    )


@functools.lru_cache(1 << 12)
def _rebased(a: Expression, box: Box) -> Expression:
    def rewrite(x: Atom) -> Expression:
        if x.kind == "symbol":
            return symbol(x.operands[0], box[x.operands[0]][0])
        return _rebuilt(x, lambda b: _rebased(b, box))

    return _rewritten(a, rewrite)


@functools.lru_cache(1 << 12)
def _within(a: Expression, box: Box) -> Expression:
    """Without the atoms that the box settles."""

    def rewrite(x: Atom) -> Expression:
        if x.kind == "positive":
            low, high = _range(inner := _within(x.operands[0], box), box)
            return inner if low >= 0 else 0 if high <= 0 else bounds.positive(inner)
        low, high = _interval(new := _rebuilt(x, lambda b: _within(b, box)), box)
        return int(low) if low == high else new

    return _rewritten(a, rewrite)


def _interval(a: Expression, box: Box) -> Interval:
    """Bounds that take each atom by itself."""
    low: float = 0
    high: float = 0
    for monomial, factor in terms_of(a).items():
        ends: list[float] = [factor]
        for x in monomial:
            ends = [p * q if p and q else 0 for p in (min(ends), max(ends)) for q in _of_atom(x, box)]
        low, high = low + min(ends), high + max(ends)
    return low, high


@functools.lru_cache(1 << 12)
def _of_atom(x: Atom, box: Box) -> Interval:
    if x.kind == "symbol":
        return box[int(x.operands[0])]
    if x.kind not in ("positive", "quotient"):
        return 0, math.inf
    low, high = _interval(x.operands[0], box)
    if x.kind == "positive":
        return max(low, 0), max(high, 0)
    least, most = _interval(x.operands[1], box)
    if least <= 0 or math.inf in (-low, high, most):
        return 0 if min(low, least) >= 0 else -math.inf, max(high, -low)
    return min(low // least, low // most), max(high // least, high // most)


@functools.lru_cache(1 << 12)
def _range(a: Expression, box: Box) -> Interval:
    """The best bounds that are known."""
    low, high = _interval(a, box)
    if isinstance(a, Polynomial):
        a = _rebased(a, box)
        low, high = max(low, bounds.lowest(a)), min(high, -bounds.lowest(subtract(0, a)))
    return low, high


def _verdict(guard: Guard, box: Box) -> bool | None:
    a = _within(guard.expression, box)
    constant = terms_of(a).get((), 0)
    low, high = (constant, constant) if abs(constant) >= BEYOND else _range(a, box)
    if guard.relation == ">=":
        return True if low >= 0 else False if high < 0 else None
    equal = True if low == high == 0 else False if low > 0 or high < 0 else None
    return None if equal is None else equal == (guard.relation == "==")


def _trimmed(box: Box, number: int, fact: Guard) -> Box | None:
    """Without the first and last values of one symbol, as far as the fact is proved false for them."""

    def having(low: int, high: int) -> Box:
        return (*box[:number], (low, high), *box[number + 1 :])

    def excludes(low: int, high: int) -> bool:
        return _verdict(fact, having(low, high)) is False

    low, high = box[number]
    first = _first(lambda n: not excludes(low, n), low, high)
    if first > high:
        return None
    return having(
        first, _first(lambda n: excludes(n, high), first + 1, high) - 1 if excludes(high, high) else high
    )


def _first(test: Callable[[int], bool], low: int, high: int) -> int:
    """Where `test` turns true, or else `high + 1`. That is seldom far from `low`."""
    reach = 0
    while low + reach < high and not test(low + reach):
        reach = 2 * reach + 1
    return low + bisect.bisect_left(range(low, min(low + reach, high) + 1), True, key=test)
