"""Typed pointers in LLVM IR. Offsets count elements."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

from treadle._backends.codegen.values import Operand, Value, suffix, type_name
from treadle._graph.dtypes import DType, int64

if TYPE_CHECKING:
    from treadle._backends.codegen.builder import Builder


@dataclass(frozen=True, slots=True, eq=False)
class Pointer:
    """One address; or, after adding a vector of offsets, one for each lane."""

    builder: Builder
    dtype: DType
    text: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return "ptr" if self.lanes == 1 else f"<{self.lanes} x ptr>"

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __add__(self, offset: Operand) -> Pointer:
        if not isinstance(offset, Value):
            offset = self.builder.constant(offset, int64)
        text = self.builder.assign(f"getelementptr {type_name(self.dtype)}, {self}, {offset}")
        return Pointer(self.builder, self.dtype, text, max(self.lanes, offset.lanes))

    def __getitem__(self, offset: Operand) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Operand, value: Operand) -> None:
        (self + offset).store(value if isinstance(value, Value) else self.builder.constant(value, self.dtype))

    def spaced(self, stride: Value, count: int) -> list[Pointer]:
        """This and those that follow it, found without multiplying."""
        return list(itertools.accumulate([stride] * (count - 1), Pointer.__add__, initial=self))

    def view(self, dtype: DType) -> Pointer:
        return Pointer(self.builder, dtype, self.text, self.lanes)

    def unless(self, condition: Value, other: Pointer) -> Pointer:
        return Pointer(self.builder, self.dtype, self.builder.assign(f"select {condition}, {other}, {self}"))

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        """Adjacent elements, or one from each lane's address. A masked lane touches nothing, and reads 0."""
        builder, lanes = self.builder, max(lanes, self.lanes)
        if lanes == 1 or (mask is None and self.lanes == 1):
            return builder.value(
                self.dtype, lanes, f"load {type_name(self.dtype, lanes)}, {self}, align {self.dtype.itemsize}"
            )
        name, alignment, mask = self._masked("load", "gather", lanes, mask)
        return builder.call(
            name, self.dtype, lanes, self, alignment, mask, builder.constant(0, self.dtype, lanes)
        )

    def store(self, value: Value, mask: Value | None = None) -> None:
        assert value.dtype == self.dtype, (value.dtype, self.dtype)
        if value.lanes == 1 or (mask is None and self.lanes == 1):
            self.builder.emit(f"store {value}, {self}, align {self.dtype.itemsize}")
        else:
            name, alignment, mask = self._masked("store", "scatter", value.lanes, mask)
            self.builder.perform(name, value, self, alignment, mask)

    def _masked(
        self, adjacent: str, scattered: str, lanes: int, mask: Value | None
    ) -> tuple[str, str, Value]:
        kind, pointer = (adjacent, "p0") if self.lanes == 1 else (scattered, f"v{lanes}p0")
        name = f"llvm.masked.{kind}.{suffix(self.dtype, lanes)}.{pointer}"
        return name, f"i32 {self.dtype.itemsize}", self.builder.true(lanes) if mask is None else mask

    def pointer_at(self, offset: Operand, dtype: DType) -> Pointer:
        """Read an address from a table of 64-bit words."""
        return Pointer(self.builder, dtype, self.builder.assign(f"load ptr, {self + offset}"))

    def set_pointer(self, offset: Operand, pointer: Pointer) -> None:
        self.builder.emit(f"store {pointer}, {self + offset}")

    def prefetch(self) -> None:
        """Ask for this cache line in the second level. Any address is safe."""
        self.builder.perform("llvm.prefetch.p0", self, "i32 0", "i32 2", "i32 1")

    def atomic_load(self) -> Value:
        return self.builder.value(int64, 1, f"load atomic i64, {self} seq_cst, align 8")

    def atomic(self, operation: str, operand: Operand) -> Value:
        """Apply `add`, `xchg` or the like to a 64-bit word, and give its old value."""
        value = operand if isinstance(operand, Value) else self.builder.constant(operand, int64)
        return self.builder.value(int64, 1, f"atomicrmw {operation} {self}, {value} seq_cst")
