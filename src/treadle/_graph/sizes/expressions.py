"""Integer expressions in canonical form: polynomials, whose atoms are symbols or what no polynomial can say.

Equal forms are one object, so that a stride which was reached in two ways is known to be the same.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, Literal

Kind = Literal["symbol", "quotient", "positive", "call", "item"]

_serials = itertools.count()
_interned: weakref.WeakValueDictionary[Hashable, Any] = weakref.WeakValueDictionary()


class Atom:
    """By kind, the `operands` are:

    symbol    its number, and the least value that it takes
    quotient  `a` and `b` of `a // b`
    positive  `a` of `max(a, 0)`
    call      a Python function, and its arguments
    item      a call, and a position in its result

    Whatever an atom is made of has an earlier `serial`.
    """

    __slots__ = ("__weakref__", "kind", "operands", "serial")

    def __init__(self, kind: Kind, operands: tuple[Any, ...]) -> None:
        self.kind, self.operands, self.serial = kind, operands, next(_serials)


Monomial = tuple[Atom, ...]
"""The latest atom first."""


class Polynomial:
    """It is never constant. `bound` caches what `bounds.lowest` found."""

    __slots__ = ("__weakref__", "bound", "terms")

    def __init__(self, terms: Mapping[Monomial, int]) -> None:
        self.terms = terms
        self.bound: float | None = None


Expression = Polynomial | int


def atom(kind: Kind, *operands: Any) -> Atom:
    key = kind, operands
    return _interned.get(key) or _interned.setdefault(key, Atom(kind, operands))  # type: ignore[no-any-return]


def variable(kind: Kind, *operands: Any) -> Expression:
    return of_terms({(atom(kind, *operands),): 1})


def terms_of(a: Expression) -> Mapping[Monomial, int]:
    return a.terms if isinstance(a, Polynomial) else {(): a} if a else {}


def of_terms(terms: Mapping[Monomial, int]) -> Expression:
    terms = {monomial: factor for monomial, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    key = frozenset(terms.items())
    return _interned.get(key) or _interned.setdefault(key, Polynomial(terms))  # type: ignore[no-any-return]


def add(a: Expression, b: Expression, times: int = 1) -> Expression:
    """`a + b * times`."""
    terms = dict(terms_of(a))
    for monomial, factor in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + factor * times
    return of_terms(terms)


def subtract(a: Expression, b: Expression) -> Expression:
    return add(a, b, -1)


def multiply(a: Expression, b: Expression) -> Expression:
    terms: dict[Monomial, int] = {}
    for (left, x), (right, y) in itertools.product(terms_of(a).items(), terms_of(b).items()):
        monomial = _monomial(left + right) if left and right else left or right
        terms[monomial] = terms.get(monomial, 0) + x * y
    return of_terms(terms)


def _monomial(atoms: Iterable[Atom]) -> Monomial:
    return tuple(sorted(atoms, key=lambda x: -x.serial))


def atoms_in(things: Iterable[Any]) -> set[Atom]:
    """At any depth of expressions, and of tuples of them."""
    found, left = set(), list(things)
    while left:
        if isinstance(thing := left.pop(), Polynomial):
            left += itertools.chain(*thing.terms)
        elif type(thing) is tuple:
            left += thing
        elif isinstance(thing, Atom) and thing not in found:
            found.add(thing)
            left += thing.operands
    return found


def leading(a: Expression) -> tuple[Monomial, int]:
    """The term with the latest atoms."""
    return max(terms_of(a).items(), key=lambda term: [x.serial for x in term[0]])


def isolate(a: Expression, x: Atom) -> tuple[int, Expression] | None:
    """`factor` and `rest` such that `a` is `factor * x + rest`, if `x` is in no other term."""
    rest = dict(terms_of(a))
    factor = rest.pop((x,), 0)
    return (factor, of_terms(rest)) if factor and not any(x in monomial for monomial in rest) else None


def exact_quotient(a: Expression, b: Expression) -> Expression | None:
    """`a / b` by long division, or None if that leaves a remainder."""
    (divisor, scale), result = leading(b), {}
    while a:
        monomial, factor = leading(a)
        left = list(monomial)
        for x in divisor:
            if x not in left:
                return None
            left.remove(x)
        if factor % scale:
            return None
        result[tuple(left)] = factor // scale
        a = subtract(a, multiply(of_terms({tuple(left): factor // scale}), b))
    return of_terms(result)


def quotient_by_number(a: Expression, b: int) -> Expression:
    """`a // b`, with all whole multiples of `b` taken out of the atom."""
    if isinstance(a, int):
        return a // b
    if b < 0:
        return quotient_by_number(subtract(0, a), -b)
    if leading(a)[1] < 0:
        return subtract(0, quotient_by_number(subtract(b - 1, a), b))
    whole = of_terms({m: -(-n // b) if m and n < 0 else n // b for m, n in a.terms.items()})
    rest = add(a, whole, -b)
    if isinstance(rest, int):
        return whole
    common = math.gcd(b, *[factor for monomial, factor in rest.terms.items() if monomial])
    rest, b = of_terms({monomial: factor // common for monomial, factor in rest.terms.items()}), b // common
    (latest, *_), factor = leading(rest)
    if factor < 0:
        return add(whole, quotient_by_number(rest, b))
    if latest.kind == "quotient" and (parts := isolate(rest, latest)) and parts[0] == 1:
        inner, scale = latest.operands
        if isinstance(scale, int):  # a stack of strided layers stays one quotient
            return add(whole, quotient_by_number(add(inner, parts[1], scale), scale * b))
    return add(whole, variable("quotient", rest, b))
