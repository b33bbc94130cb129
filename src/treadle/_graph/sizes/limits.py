"""Guards as limits that a person can use: `3 <= n0 <= 256`, `n0*n1 <= 4096` and `n0 % 2 == 0`."""

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence

from treadle._graph.sizes.bounds import lowest, remainder
from treadle._graph.sizes.expressions import Expression, add, atoms_in, of_terms, subtract, terms_of
from treadle._graph.sizes.source import evaluator, show
from treadle._graph.sizes.symbols import SMALLEST, Guard

UNREACHED = 1 << 40
NEAR = 1024
"""A range is tried at so many sizes around its ends and the example, since bisection cannot see a gap."""

Range = tuple[Expression, float, float]


def show_limits(guards: Iterable[Guard], sizes: Sequence[int]) -> list[str]:
    """The tightest limits that the guards come to, given `sizes` at which they hold.

    Those on what a function makes of the sizes, such as a kernel's tiles, are of no use and are left out.
    """
    ranges: dict[Expression, tuple[float, float]] = {}
    others: list[str] = []
    for guard in guards:
        if any(x.kind == "call" for x in atoms_in([guard.expression])):
            continue
        if text := _as_remainder(guard):
            others.append(text)
        elif found := _searched(guard, sizes) or _solved(guard):
            quantity, low, high = found
            before = ranges.get(quantity, (low, high))
            ranges[quantity] = max(low, before[0]), min(high, before[1])
        else:
            others.append(show(guard))

    def is_implied(quantity: Expression, high: float) -> bool:
        larger = [x for x in ranges if x is not quantity and lowest(subtract(x, quantity)) >= 0]
        return high >= UNREACHED or any(ranges[x][1] <= high for x in larger)

    limits = [
        _spelled(x, low, math.inf if is_implied(x, high) else high) for x, (low, high) in ranges.items()
    ]
    return list(dict.fromkeys([*sorted(filter(None, limits), key=len), *others]))


def _as_remainder(guard: Guard) -> str | None:
    quotients = [x.operands for x in atoms_in([guard.expression]) if x.kind == "quotient"]
    for operands, sign in itertools.product(quotients, (1, -1)):
        if isinstance(rest := add(guard.expression, remainder(*operands), -sign), int):
            a, b = [text if text.isalnum() else f"({text})" for text in map(show, operands)]
            relation = guard.relation if sign > 0 else guard.relation.replace(">", "<")
            return f"{a} % {b} {relation} {-sign * rest}"
    return None


def _searched(guard: Guard, sizes: Sequence[int]) -> Range | None:
    """For one symbol under `max` or `//`: the sizes around the example at which the guard holds."""
    atoms, check = atoms_in([guard.expression]), evaluator([guard])
    symbol, *more = [x for x in atoms if x.kind == "symbol"]
    divisors = [x.operands[1] for x in atoms if x.kind == "quotient"]
    if more or len(atoms) == 1 or not all(isinstance(x, int) for x in divisors):
        return None

    def holds(size: int) -> bool:
        return check([size] * len(sizes)) is not None

    if guard.relation == "!=" and holds(SMALLEST):  # what it rules out is then a gap
        return None
    now = sizes[symbol.operands[0]]
    low = bisect.bisect_left(range(now), True, SMALLEST, key=holds)
    high = bisect.bisect_left(range(UNREACHED), True, now, key=lambda n: not (holds(n) and holds(n + 1)))
    near = [n for x in (low, now, high) for n in range(max(x - NEAR, low), min(x + NEAR, high))]
    return (of_terms({(symbol,): 1}), low, high) if all(map(holds, near)) else None


def _solved(guard: Guard) -> Range | None:
    """The part that varies, in lowest terms, and what it lies between."""
    terms = dict(terms_of(guard.expression))
    constant, scale = terms.pop((), 0), math.gcd(*terms.values())
    if guard.relation != ">=":
        return None
    if max(terms.values()) < 0:
        return of_terms({m: -n // scale for m, n in terms.items()}), -math.inf, constant // scale
    return of_terms({m: n // scale for m, n in terms.items()}), -(constant // scale), math.inf


def _spelled(quantity: Expression, low: float, high: float) -> str:
    if low <= lowest(quantity):
        return f"{show(quantity)} <= {high}" if high < math.inf else ""
    if high < math.inf:
        return f"{show(quantity)} == {low}" if low == high else f"{low} <= {show(quantity)} <= {high}"
    return show(Guard(subtract(quantity, int(low)), ">="))  # type: ignore[arg-type]
