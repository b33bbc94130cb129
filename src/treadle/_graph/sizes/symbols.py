"""The symbols of one trace or one plan, with their example values, and what has been assumed about them."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple, cast

from treadle._context_variables import Change
from treadle._graph.sizes import bounds, expressions
from treadle._graph.sizes.expressions import Atom, Expression, Polynomial, isolate

SMALLEST = 2
"""Sizes 0 and 1 change what operations mean, so they get no symbol."""

CURRENT: ContextVar[Symbols | None] = ContextVar("treadle.symbols", default=None)
UNGUARDED: ContextVar[bool] = ContextVar("treadle.unguarded", default=False)


class Guard(NamedTuple):
    """It holds if `expression` stands in the `relation` to 0."""

    expression: Polynomial
    relation: Literal["==", "!=", ">="]


class Symbols:
    """Sizes that are `traced` pass through users' code, and so must act as integers in every way.

    The compiler's differ in two ways. They hash by their expressions, so that dicts of views assume nothing;
    and when their symbols are not in use, they are equal only if their expressions are.
    """

    general = False
    """Whether one graph must serve all their values, as in an export."""

    def __init__(self, examples: Sequence[int] = (), traced: bool = True, smallest: int = SMALLEST) -> None:
        self.examples, self.traced, self.smallest = list(examples), traced, smallest
        self.guards: dict[Guard, None] = {}
        """In order, since one may be what makes the next safe to compute."""
        self.memo: dict[Hashable, Any] = {}
        self._solved: dict[Atom, Expression] = {}
        self._values: dict[Atom, Any] = {}

    def used(self) -> Change[Symbols | None]:
        return Change(CURRENT, self)

    def new(self, example: int) -> int:
        """A size that takes any value from `smallest` on."""
        self.examples.append(example)
        return self.size(expressions.variable("symbol", len(self.examples) - 1, self.smallest))

    def pin_all(self) -> None:
        for number, example in enumerate(self.examples):
            self.assume(
                expressions.add(expressions.variable("symbol", number, self.smallest), -example), "=="
            )

    def size(self, expression: Expression) -> int:
        if isinstance(expression, int):
            return expression
        if expression not in self.memo:
            self.memo[expression] = Size(expression, self.value_of(expression), self)
        return self.memo[expression]  # type: ignore[no-any-return]

    def value_of(self, thing: Any) -> Any:
        """At the example."""
        if isinstance(thing, Polynomial):
            return sum([n * math.prod(map(self.value_of, m)) for m, n in thing.terms.items()])
        if not isinstance(thing, Atom):
            return tuple(map(self.value_of, thing)) if type(thing) is tuple else thing
        if thing not in self._values:
            self._values[thing] = self._compute(thing.kind, *map(self.value_of, thing.operands))
        return self._values[thing]

    def _compute(self, kind: expressions.Kind, first: Any, *rest: Any) -> Any:
        match kind:
            case "symbol":
                return self.examples[first]
            case "quotient":
                return first // rest[0] if rest[0] else 0  # only a step that may be empty divides so
            case "positive":
                return max(first, 0)
            case "call":
                return first(*rest)
        return first[rest[0]]

    def decide(self, difference: Expression, relation: Literal["==", ">="], answer: bool) -> bool:
        """Whether `difference` stands in the relation to 0. The `answer` is the example's."""
        if relation == "==":
            self.assume(difference, "==" if answer else "!=")
        else:
            self.assume(difference if answer else expressions.subtract(-1, difference), ">=")
        return answer

    def choose(self, test: Size, a: int, b: int) -> int:
        """See `whichever`."""
        return a if test >= 0 else b

    def pin(self, size: Size) -> int:
        self.assume(expressions.subtract(size.expression, size.example), "==")
        return size.example

    def call(self, function: Callable[..., Any], *operands: Any, **options: Any) -> Any:
        """Apply a function that no expression can follow."""
        return function(*[int(x) if type(x) is Size else x for x in operands], **options)

    def assume(self, difference: Expression, relation: Literal["==", "!=", ">="]) -> None:
        """Note something that holds at the example, unless it always does."""
        if isinstance(difference, int) or (guard := Guard(difference, relation)) in self.guards:
            return
        if relation == "==":
            self._solve(self.simplest(difference))
        elif bounds.lowest(difference) >= 0 if relation == ">=" else bounds.is_nonzero(difference):
            return
        self.guards[guard] = None

    def _solve(self, zero: Expression) -> None:
        """For a symbol if it can be, or else for the latest atom, which no other can be made of."""
        if not isinstance(zero, Polynomial):
            return
        atoms = sorted({x for monomial in zero.terms for x in monomial}, key=lambda x: -x.serial)
        nested = {x for outer in atoms for x in expressions.atoms_in(outer.operands)}
        reduced = expressions.quotient_by_number(zero, math.gcd(*zero.terms.values()))
        for x in *[x for x in atoms if x.kind == "symbol" and x not in nested], atoms[0]:
            if (parts := isolate(reduced, x)) and abs(parts[0]) == 1:
                self._solved[x] = expressions.multiply(parts[1], -parts[0])
                return

    def simplest(self, thing: Any) -> Any:
        """The expression without atoms that equalities have settled, such as the second of two lengths."""
        if not self._solved or not isinstance(thing, Polynomial):
            return tuple(map(self.simplest, thing)) if type(thing) is tuple else thing
        key = "simplest", len(self._solved), thing
        if key not in self.memo:
            total: Expression = 0
            for monomial, factor in thing.terms.items():
                product = functools.reduce(
                    expressions.multiply, map(self._simplest_atom, monomial), cast(Any, 1)
                )
                total = expressions.add(total, product, factor)
            self.memo[key] = total
        return self.memo[key]

    def _simplest_atom(self, x: Atom) -> Any:
        if x in self._solved:
            return self.simplest(self._solved[x])
        if x.kind not in _REBUILD:
            return expressions.of_terms({(x,): 1})
        operands = self.simplest(x.operands)
        new = _REBUILD[x.kind](*operands)
        return new if operands == x.operands else self.simplest(new)


_REBUILD: dict[str, Callable[..., Expression]] = {"quotient": bounds.quotient, "positive": bounds.positive}


from treadle._graph.sizes.size import Size  # noqa: E402
