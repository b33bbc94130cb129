"""Symbolic sizes. A `Size` stands in for an `int` in any shape, so that one trace or plan serves many."""

from treadle._graph.sizes.symbols import CURRENT, SMALLEST, Guard, Symbols  # isort: skip
from treadle._graph.sizes.arithmetic import (
    as_size,
    ceiling,
    example,
    greatest,
    guarded,
    is_open,
    late,
    least,
    mapped,
    resolved,
    round_up,
    same,
    sizes_in,
    surely,
    unguarded,
    whichever,
)
from treadle._graph.sizes.limits import show_limits
from treadle._graph.sizes.size import Size
from treadle._graph.sizes.source import Evaluate, evaluator, show, show_sizes
from treadle._graph.sizes.spans import Span, between, counted, length, sliced, taken

# fmt: off
__all__ = [
    "CURRENT",
    "SMALLEST",
    "Evaluate",
    "Guard",
    "Size",
    "Span",
    "Symbols",
    "as_size",
    "between",
    "ceiling",
    "counted",
    "evaluator",
    "example",
    "greatest",
    "guarded",
    "is_open",
    "late",
    "least",
    "length",
    "mapped",
    "resolved",
    "round_up",
    "same",
    "show",
    "show_limits",
    "show_sizes",
    "sizes_in",
    "sliced",
    "surely",
    "taken",
    "unguarded",
    "whichever",
]
# fmt: on
