"""Expressions as Python: to run for each new set of sizes, and to show."""

from collections.abc import Callable, Sequence
from typing import Any

from treadle._graph.sizes.arithmetic import sizes_in
from treadle._graph.sizes.expressions import Atom, Polynomial, of_terms, subtract, terms_of
from treadle._graph.sizes.size import Size
from treadle._graph.sizes.symbols import Guard

Evaluate = Callable[[Sequence[int]], tuple[Any, ...] | None]


def evaluator(guards: Sequence[Guard], wanted: Sequence[Any] = ()) -> Evaluate:
    """A function from the symbols' values to those of `wanted`, or to None if a guard fails."""
    if not guards and not sizes_in(fixed := tuple(wanted)):
        return lambda _: fixed
    lines: list[str] = []
    names: dict[Atom | Polynomial | str, str] = {}
    objects: dict[str, Any] = {}

    def name(thing: Any) -> str:
        if type(thing) is Size:
            thing = thing.expression
        if type(thing) in (int, bool):
            return f"({thing})"
        if type(thing) is tuple:
            return kept(text := f"({''.join(name(item) + ', ' for item in thing)})", text)
        if not isinstance(thing, Atom | Polynomial):
            objects[key := f"object{len(objects)}"] = thing
            return key
        return names.get(thing) or kept(thing, _spelled(thing, name, "sizes[{}]"))

    def kept(key: Atom | Polynomial | str, text: str) -> str:
        if key not in names and not text.isidentifier():
            names[key] = f"value{len(names)}"
            lines.append(f"{names[key]} = {text}")
        return names.get(key, text)

    for expression, relation in guards:
        lines.append(f"if not {name(expression)} {relation} 0: return None")
    lines.append(f"return {name(tuple(wanted))}")
    exec("\n ".join(["def evaluate(sizes):", *lines]), objects)
    return objects.pop("evaluate")  # type: ignore[no-any-return]


def _spelled(thing: Atom | Polynomial, name: Callable[[Any], str], symbol: str) -> str:
    if isinstance(thing, Polynomial):
        products = [
            ("- " if factor < 0 else "+ ")
            + "*".join([str(abs(factor))] * (abs(factor) != 1 or not monomial) + sorted(map(name, monomial)))
            for monomial, factor in sorted(thing.terms.items(), key=lambda term: (term[1] < 0, -len(term[0])))
        ]
        return " ".join(products).removeprefix("+ ")
    if thing.kind == "symbol":
        return symbol.format(thing.operands[0])
    first, *rest = map(name, thing.operands)
    forms = {"quotient": "({} // {})", "positive": "max({}, 0)", "call": "{}({})", "item": "{}[{}]"}
    return forms[thing.kind].format(first, ", ".join(rest))


def show(thing: Any) -> str:
    """A size or a guard, for people. The symbols are n0, n1 and so on."""
    if isinstance(thing, Guard):
        left = of_terms({m: n for m, n in terms_of(thing.expression).items() if n > 0})
        return f"{show(left)} {thing.relation} {show(subtract(left, thing.expression))}"
    thing = thing.expression if type(thing) is Size else thing
    if not isinstance(thing, Atom | Polynomial):
        return (
            f"({', '.join(map(show, thing))})"
            if type(thing) is tuple
            else getattr(thing, "__name__", str(thing))
        )
    grouped = isinstance(thing, Atom) and thing.kind == "quotient"
    return _spelled(thing, lambda x: f"({show(x)})" if grouped and not show(x).isalnum() else show(x), "n{}")


def show_sizes(sizes: Sequence[int]) -> str:
    return ", ".join(f"n{number} = {size}" for number, size in enumerate(sizes))
