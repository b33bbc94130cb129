"""A graph's layers as a table."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.symbol import Symbol, _shapes
from treadle.compat.mxnet.symbol._nodes import VARIABLE, Output, ancestry, labels

__all__ = ["print_summary"]


def print_summary(
    symbol: Symbol,
    shape: Mapping[str, Any] | None = None,
    line_length: int = 120,
    positions: Sequence[float] = (0.44, 0.64, 0.74, 1.0),
) -> None:
    """Each layer's shape without the batch, its count of weights, and the layers before it."""
    nodes, given = ancestry(symbol._heads), {name: _shapes.read(x) for name, x in (shape or {}).items()}
    found = _shapes.solve(symbol._heads, given)
    inputs = {nodes[0].name, *given}
    counted = {*inputs, *labels(nodes), *symbol.list_auxiliary_states()}
    ends = [int(line_length * x) if positions[-1] <= 1 else int(x) for x in positions]

    def show(*fields: Any, rule: str = "_") -> None:
        line = ""
        for field, end in zip(fields, ends, strict=True):
            line = f"{line}{field}"[:end].ljust(end)
        print(line, rule * line_length, sep="\n")

    print("_" * line_length)
    show("Layer (type)", "Output Shape", "Param #", "Previous Layer", rule="=")
    total = 0
    for node in [x for x in nodes if x.operator != VARIABLE or x.name in inputs]:
        own = {x.node.name: found[x] for x in node.operands if x.node.operator == VARIABLE}
        count = sum(math.prod(_shapes.whole(x) or (0,)) for name, x in own.items() if name not in counted)
        counted.update(own)
        total += count
        before = [x.node.name for x in node.operands if x.node.name not in own or x.node.name in inputs]
        sizes = "x".join(map(str, (_shapes.whole(found[Output(node)]) or ())[1:]))
        show(f"{node.name}({node.operator})", sizes, count, ", ".join(before))
    print(f"Total params: {total}", "_" * line_length, sep="\n")


explain_module(__name__)
