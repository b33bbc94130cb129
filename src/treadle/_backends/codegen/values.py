"""Typed values in LLVM IR. Operators on them emit instructions, so a kernel reads like the loop it emits."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from treadle._graph import dtypes
from treadle._graph.dtypes import DType, bool_, int64

if TYPE_CHECKING:
    from treadle._backends.codegen.builder import Builder


@functools.cache
def type_name(dtype: DType, lanes: int = 1) -> str:
    """Registers hold bool, the integers, float32 and float64. Half types travel as their bits."""
    element = {"b": "i1", "f": "float" if dtype.itemsize == 4 else "double"}.get(
        dtype.kind, f"i{dtype.itemsize * 8}"
    )
    return element if lanes == 1 else f"<{lanes} x {element}>"


def suffix(dtype: DType, lanes: int) -> str:
    """A type as the names of intrinsics spell it."""
    element = "i1" if dtype == bool_ else f"{'f' if dtype.kind == 'f' else 'i'}{dtype.itemsize * 8}"
    return element if lanes == 1 else f"v{lanes}{element}"


def literal(number: float, dtype: DType) -> str:
    if dtype.kind == "f":
        return "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    return ("true" if number else "false") if dtype == bool_ else str(int(number))


@dataclass(slots=True, eq=False)  # made for every instruction, and a frozen one takes thrice as long
class Value:
    """A scalar (one lane) or a vector. Python numbers and scalars spread to fit the other operand."""

    builder: Builder
    dtype: DType
    lanes: int
    text: str

    @property
    def type(self) -> str:
        return type_name(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    def __bool__(self) -> bool:
        raise TypeError("a Value is known only when the kernel runs: use select() or Builder.when()")

    def like(self, number: float) -> Value:
        return self.builder.constant(number, self.dtype, self.lanes)

    def _emit(self, instruction: str, dtype: DType | None = None, lanes: int | None = None) -> Value:
        return self.builder.value(self.dtype if dtype is None else dtype, lanes or self.lanes, instruction)

    def _binary(
        self, other: Operand, on_float: str, signed: str, unsigned: str = "", result: DType | None = None
    ) -> Value:
        a, b = unify(self, other)
        name = {"f": on_float, "i": signed}.get(self.dtype.kind, unsigned or signed)
        return a._emit(f"{name} {a}, {b.text}", result)

    def __add__(self, other: Operand) -> Value:
        return self._binary(other, "fadd", "add")

    def __sub__(self, other: Operand) -> Value:
        return self._binary(other, "fsub", "sub")

    def __mul__(self, other: Operand) -> Value:
        return self._binary(other, "fmul", "mul")

    def __truediv__(self, other: Operand) -> Value:
        """Integers truncate, and trap on a zero divisor."""
        return self._binary(other, "fdiv", "sdiv", "udiv")

    def __mod__(self, other: Operand) -> Value:
        """The remainder of integers under `/`, with the sign of the dividend."""
        return self._binary(other, "", "srem", "urem")

    def __and__(self, other: Operand) -> Value:
        return self._binary(other, "", "and")

    def __or__(self, other: Operand) -> Value:
        return self._binary(other, "", "or")

    def __xor__(self, other: Operand) -> Value:
        return self._binary(other, "", "xor")

    def __lshift__(self, other: Operand) -> Value:
        return self._binary(other, "", "shl")

    def __rshift__(self, other: Operand) -> Value:
        return self._binary(other, "", "ashr", "lshr")

    def __lt__(self, other: Operand) -> Value:
        return self._binary(other, "fcmp olt", "icmp slt", "icmp ult", bool_)

    def __le__(self, other: Operand) -> Value:
        return self._binary(other, "fcmp ole", "icmp sle", "icmp ule", bool_)

    def __gt__(self, other: Operand) -> Value:
        return self._binary(other, "fcmp ogt", "icmp sgt", "icmp ugt", bool_)

    def __ge__(self, other: Operand) -> Value:
        return self._binary(other, "fcmp oge", "icmp sge", "icmp uge", bool_)

    def equals(self, other: Operand) -> Value:
        return self._binary(other, "fcmp oeq", "icmp eq", result=bool_)

    def differs(self, other: Operand) -> Value:
        """True for NaN."""
        return self._binary(other, "fcmp une", "icmp ne", result=bool_)

    def __radd__(self, other: float) -> Value:
        return self.like(other) + self

    def __rsub__(self, other: float) -> Value:
        return self.like(other) - self

    def __rmul__(self, other: float) -> Value:
        return self.like(other) * self

    def __rtruediv__(self, other: float) -> Value:
        return self.like(other) / self

    def __neg__(self) -> Value:
        return self._emit(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return intrinsic("fabs", self) if self.dtype.kind == "f" else select(self < 0, -self, self)

    def to(self, dtype: DType) -> Value:
        """Convert. A float that is out of an integer's range gives poison, so clamp it first."""
        source, target = self.dtype, dtype
        if target == bool_ and source != bool_:
            return self.differs(0)
        if source.kind == "f" and target.kind != "f":
            name = "fptosi" if target.kind == "i" else "fptoui"
        elif source.kind != "f" and target.kind == "f":
            name = "sitofp" if source.kind == "i" else "uitofp"
        elif type_name(source) == type_name(target):
            return Value(self.builder, target, self.lanes, self.text)
        elif target.itemsize < source.itemsize:
            name = "fptrunc" if source.kind == "f" else "trunc"
        else:
            name = {"f": "fpext", "i": "sext"}.get(source.kind, "zext")
        return self._emit(f"{name} {self} to {type_name(target, self.lanes)}", target)

    def view(self, dtype: DType) -> Value:
        """The same bits as another dtype of the same size."""
        return self._emit(f"bitcast {self} to {type_name(dtype, self.lanes)}", dtype)

    def spread(self, lanes: int) -> Value:
        """A scalar in every lane."""
        if self.lanes == lanes:
            return self
        assert self.lanes == 1
        if not self.text.startswith("%"):
            return Value(self.builder, self.dtype, lanes, f"splat ({self})")
        first = self._emit(f"insertelement {type_name(self.dtype, lanes)} poison, {self}, i32 0", lanes=lanes)
        return first.shuffle([0] * lanes)

    def lane(self, index: Operand) -> Value:
        position = index if isinstance(index, Value) else self.builder.constant(index, int64)
        return self if self.lanes == 1 else self._emit(f"extractelement {self}, {position}", lanes=1)

    def shuffle(self, indices: list[int], other: Value | None = None) -> Value:
        """Pick lanes. Those of `other` are numbered after this vector's."""
        mask = ", ".join(f"i32 {index}" for index in indices)
        return self._emit(
            f"shufflevector {self}, {other if other is not None else self}, <{len(indices)} x i32> <{mask}>",
            lanes=len(indices),
        )

    def fold(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Combine the lanes into a scalar, by halves."""
        if self.lanes <= 2:
            return combine(self.lane(0), self.lane(1)) if self.lanes == 2 else self
        half = self.lanes // 2
        return combine(*(self.shuffle(list(range(n, n + half))) for n in (0, half))).fold(combine)

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        return self.builder.call(f"llvm.vector.reduce.or.{suffix(bool_, self.lanes)}", bool_, 1, self)


Operand = Value | float


def unify(*operands: Operand) -> list[Value]:
    values = [x for x in operands if isinstance(x, Value)]
    first, lanes = values[0], max(x.lanes for x in values)
    assert all(x.dtype == first.dtype for x in values), [x.dtype for x in values]
    return [
        (x if isinstance(x, Value) else first.builder.constant(x, first.dtype)).spread(lanes)
        for x in operands
    ]


def select(condition: Value, a: Operand, b: Operand) -> Value:
    """Two Python numbers are taken as int64."""
    if not isinstance(a, Value) and not isinstance(b, Value):
        a = condition.builder.constant(a, int64)
    a, b = (x.spread(max(x.lanes, condition.lanes)) for x in unify(a, b))
    return a._emit(f"select {condition}, {a}, {b}")


def minimum(a: Operand, b: Operand) -> Value:
    """`b` if either is NaN, which is one instruction."""
    a, b = unify(a, b)
    return select(a < b, a, b)


def maximum(a: Operand, b: Operand) -> Value:
    """`b` if either is NaN, which is one instruction."""
    a, b = unify(a, b)
    return select(a > b, a, b)


def intrinsic(name: str, *operands: Operand) -> Value:
    """Call `llvm.<name>` where operands and result share one type, as for sqrt, floor and copysign."""
    first, *rest = unify(*operands)
    return first.builder.call(
        f"llvm.{name}.{suffix(first.dtype, first.lanes)}", first.dtype, first.lanes, first, *rest
    )


def multiply_add(a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c`, with one rounding where the processor can."""
    a, b, c = unify(a, b, c)
    return intrinsic("fmuladd", a, b, c) if dtypes.is_float(a.dtype) else a * b + c
