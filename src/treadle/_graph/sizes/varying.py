"""Which axes get symbolic sizes: those declared so, and those seen to change."""

from collections.abc import Hashable, Mapping, Sequence

from treadle._graph.sizes.symbols import SMALLEST, Symbols

Shape = tuple[int, ...]
Pattern = tuple[Shape, ...]
"""Shapes, with `~n` for the size of symbol `n`."""
Labels = Mapping[tuple[int, int], Hashable]
"""By argument and axis. Axes that have one label and one size share a symbol."""


class Varying:
    """For calls that agree in the number and the ranks of their arguments."""

    def __init__(self, first: Sequence[Shape], declared: Labels) -> None:
        self._first, self._labels = first, dict(declared)

    def abstract(self, shapes: Sequence[Shape]) -> tuple[Pattern, tuple[int, ...]]:
        """The pattern, and the values of its symbols."""
        symbols: dict[tuple[Hashable, int], int] = {}
        pattern = []
        for number, (shape, first) in enumerate(zip(shapes, self._first, strict=True)):
            sizes = list(shape)
            for axis, size in enumerate(shape):
                if size != first[axis]:
                    self._labels.setdefault((number, axis), first[axis])
                if size >= SMALLEST and (label := self._labels.get((number, axis))) is not None:
                    sizes[axis] = ~symbols.setdefault((label, size), len(symbols))
            pattern.append(tuple(sizes))
        return tuple(pattern), tuple([size for _, size in symbols])


def symbolic(pattern: Pattern, sizes: Sequence[int], symbols: Symbols) -> list[Shape]:
    """The pattern's shapes, in new symbols that have these examples."""
    made = list(map(symbols.new, sizes))
    return [tuple([size if size >= 0 else made[~size] for size in shape]) for shape in pattern]
