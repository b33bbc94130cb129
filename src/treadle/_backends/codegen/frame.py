"""How a kernel finds its arguments.

It is given two tables of 64-bit words. `arguments` holds sizes and strides, and is made once for a step.
`bases` is made for each run: an address is passed as a slot in it and an offset.
"""

import inspect
from collections.abc import Callable
from typing import TypeVar

from treadle._backends.codegen.builder import Builder
from treadle._backends.codegen.conversions import in_memory
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.values import Value
from treadle._compiler.plan import Plan
from treadle._compiler.views import View
from treadle._graph.dtypes import DType, int64, uint8
from treadle._storage import Buffer

# The words of `bases`: two slots, the report of a bad index, the call for the pool, then inputs and outputs.
ABSOLUTE, ARENA, FAILED, BAD_INDEX, BAD_EXTENT = range(5)
CALL, FIRST_BUFFER = 5, 10

Locate = Callable[[View], tuple[int, int]]
Words = TypeVar("Words")


def locator(plan: Plan, address_of: Callable[[Buffer], int]) -> Locate:
    """The slot and offset of each view in a plan. `address_of` says where a constant is."""
    buffers = [*plan.inputs, *(plan.outputs[number] for number in plan.fresh)]
    slots, placement = {storage: FIRST_BUFFER + n for n, storage in enumerate(buffers)}, plan.placement

    def locate(x: View) -> tuple[int, int]:
        if x.storage is None:  # positions, which count from the address 0
            return ABSOLUTE, x.offset
        start = x.offset * x.storage.dtype.itemsize
        if x.storage.constant:
            return ABSOLUTE, address_of(x.storage.constant) + start
        if x.storage in placement.offsets:
            return ARENA, placement.offsets[x.storage] + start
        return slots[placement.homes.get(x.storage, x.storage)], start

    return locate


class Frame:
    """A kernel's parameters, as it is being emitted. It reads its arguments in the order they were packed."""

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.cursor = builder.pointer_parameter(int64)
        self.bases = builder.pointer_parameter(int64)

    def word(self) -> Value:
        self.cursor += 1
        return self.cursor[-1]

    def words(self, record: Callable[..., Words]) -> Words:
        """A named tuple, of Values in place of the ints that it was packed from."""
        return record(*[self.word() for _ in inspect.signature(record).parameters])

    def pointer(self, dtype: DType) -> Pointer:
        """A word that is an address as it stands."""
        self.cursor += 1
        return self.cursor.pointer_at(-1, dtype)

    def position(self) -> Value:
        """The two words of a Locate, for a view of no storage."""
        return self.bases[self.word()] + self.word()

    def address(self, dtype: DType) -> Pointer:
        """The two words of a Locate."""
        return (self.bases.pointer_at(self.word(), uint8) + self.word()).view(in_memory(dtype))
