"""What holds for every value of the symbols, and the atoms that are made where that settles nothing."""

import math

from treadle._graph.sizes.expressions import (
    Atom,
    Expression,
    Monomial,
    Polynomial,
    add,
    exact_quotient,
    isolate,
    leading,
    multiply,
    of_terms,
    quotient_by_number,
    subtract,
    variable,
)

DEEPEST = 6
"""Each `max` doubles the cases. What is not proved only costs a guard."""


def lowest(a: Expression, depth: int = DEEPEST) -> float:
    """A number that `a` never falls below. It may be minus infinity."""
    if isinstance(a, int):
        return a
    if a.bound is not None:
        return a.bound
    bound = max(_by_growth(a), _by_cases(a, depth - 1), _by_factors(a, depth - 1)) if depth else _by_growth(a)
    if depth == DEEPEST:
        a.bound = bound
    return bound


def _lowest_atom(x: Atom) -> float:
    if x.kind == "symbol":
        return int(x.operands[1])
    if x.kind != "quotient":
        return 0
    a, b = x.operands
    if lowest(a) < 0 or lowest(b) < 0:
        return -math.inf
    return lowest(a) // b if isinstance(b, int) else 0


def _by_growth(a: Polynomial) -> float:
    """Count each atom from its lowest value. If no term is negative then, `a` only grows from there."""
    shifted: dict[Monomial, float] = {}
    for monomial, factor in a.terms.items():
        parts: list[tuple[Monomial, float]] = [((), factor)]
        for x in monomial:
            if (start := _lowest_atom(x)) == -math.inf:
                return start
            parts = [part for m, n in parts for part in (((*m, x), n), (m, n * start)) if part[1]]
        for part, amount in parts:
            shifted[part] = shifted.get(part, 0) + amount
    return shifted.get((), 0) if all(n >= 0 for m, n in shifted.items() if m) else -math.inf


def _by_cases(a: Polynomial, depth: int) -> float:
    """Replace the latest atom by what it lies between."""
    latest = leading(a)[0][0]
    if latest.kind == "quotient" and isinstance(latest.operands[1], Polynomial):
        return _by_multiples(a, latest, depth)
    if latest.kind not in ("positive", "quotient") or not (parts := isolate(a, latest)):
        return -math.inf
    (factor, rest), inner, scale = parts, latest.operands[0], latest.operands[-1]
    if latest.kind == "positive":
        cases = lowest(rest, depth), lowest(add(rest, inner, factor), depth)
        return max(cases) if factor > 0 else min(cases)
    scaled = lowest(add(multiply(rest, scale), add(inner, 1 - scale) if factor > 0 else inner, factor), depth)
    return scaled if scaled == -math.inf else -(-scaled // scale)


def _by_multiples(a: Polynomial, x: Atom, depth: int) -> float:
    """`n // d * d` lies within `d` below `n`, which bounds a remainder."""
    (n, d), part = x.operands, of_terms({m: factor for m, factor in a.terms.items() if x in m})
    factor = exact_quotient(part, multiply(d, of_terms({(x,): 1})))
    if not isinstance(factor, int) or lowest(d) < 1:
        return -math.inf
    return lowest(add(subtract(a, part), add(subtract(n, d), 1) if factor > 0 else n, factor), depth)


def _by_factors(a: Polynomial, depth: int) -> float:
    """Take out an atom that is in every term but the constant."""
    constant, common = a.terms.get((), 0), set.intersection(*[set(m) for m in a.terms if m])
    if not common or len(a.terms) - bool(constant) < 2:
        return -math.inf
    factor = of_terms({(min(common, key=lambda x: x.serial),): 1})
    rest = exact_quotient(add(a, -constant), factor)
    assert rest is not None
    bounds = lowest(factor, depth), lowest(rest, depth)
    return constant + math.prod(bounds) if min(bounds) >= 0 else -math.inf


def is_nonzero(a: Expression) -> bool:
    return lowest(a) > 0 or lowest(subtract(0, a)) > 0


def positive(a: Expression) -> Expression:
    """`max(a, 0)`, of which any maximum or minimum is made."""
    if lowest(a) >= 0:
        return a
    if lowest(negated := subtract(0, a)) >= 0:
        return 0
    return variable("positive", a) if leading(a)[1] > 0 else add(a, variable("positive", negated))


def quotient(a: Expression, b: Expression) -> Expression:
    if isinstance(b, int):
        return quotient_by_number(a, b)
    if (exact := exact_quotient(a, b)) is not None:
        return exact
    return 0 if lowest(a) >= 0 and lowest(subtract(b, a)) > 0 else variable("quotient", a, b)


def remainder(a: Expression, b: Expression) -> Expression:
    return subtract(a, multiply(b, quotient(a, b)))
