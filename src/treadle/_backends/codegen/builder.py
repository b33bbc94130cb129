"""One function of LLVM IR, as text: its control flow, variables and calls."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import Operand, Value, literal, type_name
from treadle._graph.dtypes import DType, bool_, int32, int64

ENTRY = "entry"

Held = TypeVar("Held", Value, Pointer)


class Variable(Generic[Held]):
    """A value that changes across iterations or branches. LLVM keeps it in a register."""

    def __init__(self, initial: Held) -> None:
        self._initial: Held = initial
        self._slot = initial.builder.reserve(initial.type)
        self.value = initial

    @property
    def value(self) -> Held:
        like = self._initial
        text = like.builder.assign(f"load {like.type}, ptr {self._slot}")
        if isinstance(like, Value):
            return Value(like.builder, like.dtype, like.lanes, text)
        return Pointer(like.builder, like.dtype, text)

    @value.setter
    def value(self, new: Held) -> None:
        assert new.type == self._initial.type, (new.type, self._initial.type)
        new.builder.emit(f"store {new}, ptr {self._slot}")


class Builder:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._parameters: list[str] = []
        self._stack: list[str] = []
        self._body: list[str] = []
        self._globals: dict[str, str] = {}
        self._numbers = itertools.count()

    def text(self, convention: str = "") -> str:
        """A module that holds the function, named ENTRY. It returns nothing."""
        head = f"define {convention} void @{ENTRY}({', '.join(self._parameters)}) nounwind {{"
        return "\n".join([*self._globals.values(), head, *self._stack, *self._body, "ret void", "}"])

    def emit(self, instruction: str) -> None:
        self._body.append(instruction)

    def assign(self, instruction: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._body.append(f"{name} = {instruction}")
        return name

    def value(self, dtype: DType, lanes: int, instruction: str) -> Value:
        return Value(self, dtype, lanes, self.assign(instruction))

    def integer_parameter(self) -> Value:
        self._parameters.append(f"i64 %p{len(self._parameters)}")
        return Value(self, int64, 1, f"%p{len(self._parameters) - 1}")

    def pointer_parameter(self, dtype: DType) -> Pointer:
        self._parameters.append(f"ptr %p{len(self._parameters)}")
        return Pointer(self, dtype, f"%p{len(self._parameters) - 1}")

    def constant(self, number: float, dtype: DType = int64, lanes: int = 1) -> Value:
        return Value(self, dtype, 1, literal(number, dtype)).spread(lanes)

    def true(self, lanes: int = 1) -> Value:
        return self.constant(True, bool_, lanes)

    def vector(self, numbers: Sequence[float], dtype: DType = int64) -> Value:
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        items = ", ".join(f"{type_name(dtype)} {literal(number, dtype)}" for number in numbers)
        return Value(self, dtype, len(numbers), f"<{items}>")

    def table(self, numbers: Sequence[float], dtype: DType) -> Pointer:
        """Constant data."""
        items = ", ".join(f"{type_name(dtype)} {literal(number, dtype)}" for number in numbers)
        data = f"[{len(numbers)} x {type_name(dtype)}] [{items}]"
        line = self._globals.setdefault(data, f"@table{len(self._globals)} = private constant {data}")
        return Pointer(self, dtype, line.split()[0])

    def reserve(self, type: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._stack.append(f"{name} = alloca {type}")
        return name

    def local(self, count: int, dtype: DType) -> Pointer:
        """A small array on the stack."""
        return Pointer(self, dtype, self.reserve(f"[{count} x {type_name(dtype)}], align 64"))

    def call(self, function: str | Pointer, dtype: DType, lanes: int, *arguments: Any) -> Value:
        """Call an intrinsic or C function by name, or any function by address."""
        return self.value(dtype, lanes, self._call(function, type_name(dtype, lanes), arguments))

    def perform(self, function: str | Pointer, *arguments: Any) -> None:
        self.emit(self._call(function, "void", arguments))

    def _call(self, function: str | Pointer, result: str, arguments: Sequence[Any]) -> str:
        texts = [f"i64 {x}" if isinstance(x, int) else str(x) for x in arguments]
        if isinstance(function, str):
            types = [
                x.type if isinstance(x, Value | Pointer) else text.split()[0]
                for x, text in zip(arguments, texts, strict=True)
            ]
            self._globals[function] = f"declare {result} @{function}({', '.join(types)})"
        callee = f"@{function}" if isinstance(function, str) else function.text
        return f"call {result} {callee}({', '.join(texts)})"

    def _labels(self, count: int) -> list[str]:
        return [f"b{next(self._numbers)}" for _ in range(count)]

    @contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[None]:
        """Values made inside do not outlive the block: carry them out in a Variable."""
        inside, after = self._labels(2)
        if rare:
            condition = self.call("llvm.expect.i1", bool_, 1, condition, "i1 false")
        self.emit(f"br {condition}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.emit(f"br label %{after}\n{after}:")

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop."""
        test, inside, after = self._labels(3)
        self.emit(f"br label %{test}\n{test}:")
        self.emit(f"br {condition()}, label %{inside}, label %{after}\n{inside}:")
        yield
        self.emit(f"br label %{test}\n{after}:")

    def loop(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """`for i in builder.loop(start, stop)` emits its body once, as a loop that counts upward."""
        counter = Variable(start if isinstance(start, Value) else self.constant(start))
        with self.repeat(lambda: counter.value < stop):
            index = counter.value
            yield index
            counter.value = index + step

    def count(self, stop: Value | int) -> Iterator[Value]:
        """A loop from 0, which is unrolled if its end is known now."""
        return map(self.constant, range(stop)) if isinstance(stop, int) else self.loop(0, stop)

    def vectors(
        self, start: Operand, stop: Value, lanes: int, hot: bool = False
    ) -> Iterator[tuple[Value, Value | None]]:
        """A loop in steps of a vector. Each position has the mask of lanes before `stop`, if needed.

        Where masks are cheap, one masked body halves the time to compile. A `hot` loop has so little else to
        do that it still gains from a plain body and a masked tail.
        """
        if lanes == 1 or (self.target.cheap_masks and not hot):
            for index in self.loop(start, stop, lanes):
                yield index, None if lanes == 1 else self.first_lanes(stop - index, lanes)
            return
        even = stop - ((stop - start) & (lanes - 1))
        for index in self.loop(start, even, lanes):
            yield index, None
        with self.when(even < stop):
            yield even, self.first_lanes(stop - even, lanes)

    def first_lanes(self, count: Value, lanes: int) -> Value:
        """The mask of lanes below a positive `count`."""
        few = self.call("llvm.smin.i64", int64, 1, count, lanes)
        if not self.target.cheap_masks:
            narrow = few.to(int32)
            return self.vector(range(lanes), narrow.dtype) < narrow
        bits = self.assign(f"trunc {~(self.constant(-1) << few)} to i{lanes}")  # stays out of the vector unit
        return self.value(bool_, lanes, f"bitcast i{lanes} {bits} to {type_name(bool_, lanes)}")
