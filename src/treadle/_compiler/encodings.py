"""How a product's right operand is packed into 32-bit words: `terms` of a sum in so many `rows`."""

from dataclasses import dataclass

from treadle._graph.dtypes import DType

FLOAT_OF_INTEGER = 2.0**23
"""The bits of a smaller integer, laid over those of this float, are the float of their sum."""


@dataclass(frozen=True, slots=True)
class Quads:
    """Four signed bytes in each word. They multiply the machine's kind of bytes, and the sums are int32."""

    modest: bool
    """Whether all lie within -64 and 64, so that no pair of terms overflows 16 bits."""
    terms, rows = 4, 1


@dataclass(frozen=True, slots=True)
class Halves:
    """Two floats of a half type in each word."""

    dtype: DType
    terms, rows = 2, 1


@dataclass(frozen=True, slots=True)
class Blocks:
    """A row of scales, a row of zero points unless they are all `zero`, and then unsigned levels of `bits`.

    A zero point is stored with FLOAT_OF_INTEGER added.
    """

    bits: int
    terms: int
    zero: int | None

    @property
    def rows(self) -> int:
        return 1 + (self.zero is None) + self.terms * self.bits // 32


@dataclass(frozen=True, slots=True)
class BlockQuads:
    """Blocks of `size` levels that multiply blocks of signed bytes exactly. The scaled results add as floats.

    The rows are as in Blocks, with zero points as int32. Byte n of a word holds the levels n and n + 4, or
    only the first. Each block of the left operand starts with its scale and the int32 sum of its bytes.
    """

    bits: int
    size: int
    zero: int | None
    header = 8

    @property
    def terms(self) -> int:
        return self.header + self.size

    @property
    def rows(self) -> int:
        return 1 + (self.zero is None) + self.size * self.bits // 32


Encoding = Quads | Halves | Blocks | BlockQuads
