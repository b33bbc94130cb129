"""Cutting rows and columns into items."""

from typing import Any, NamedTuple

from treadle._backends.codegen.space import divide
from treadle._backends.codegen.values import Value, minimum
from treadle._graph.sizes import ceiling, late

BAND = 4096
"""In columns. A transposition that finishes one band at a time reads each page of a huge file once."""


class Blocks(NamedTuple):
    rows: Any
    columns: Any
    height: Any
    width: Any
    down: Any
    across: Any
    """Blocks in one row of a band."""

    @property
    def items(self) -> Any:
        return self.down * self.across * ceiling(self.columns, self.across * self.width)

    def bounds(self, item: Value) -> tuple[Value, Value, Value, Value]:
        """The first and last row, and the first and last column. The last band may end in empty blocks."""
        rest, across = divide(item, self.across)
        band, down = divide(rest, self.down)
        top, left = down * self.height, minimum((band * self.across + across) * self.width, self.columns)
        return top, minimum(top + self.height, self.rows), left, minimum(left + self.width, self.columns)


@late
def cut(rows: int, columns: int, height: int, width: int, banded: bool) -> Blocks:
    across = ceiling(columns or 1, width)
    across = ceiling(across, ceiling(columns or 1, BAND)) if banded else across
    return Blocks(rows, columns, height, width, ceiling(rows, height), across)
