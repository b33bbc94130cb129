"""An allocator that puts every buffer against pages which may be neither read nor written."""

import ctypes
import mmap
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from treadle import _settings
from treadle._backends import Plans
from treadle._backends.codegen.frame import CALL, round_up
from treadle._backends.cpu import executable, teamwork
from treadle._compiler import memory
from treadle._storage import Buffer
from treadle._tensor import evaluation

SPACE, GAP = 1 << 36, 1 << 20
ENDS = ["start", "end"]

_protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)


class Space:
    """Forbidden addresses, from which blocks are opened one by one. It also serves as every plan's arena."""

    peak = 0

    def __init__(self, end):
        self._end, self._next = end, GAP
        mapping = mmap.mmap(-1, SPACE, flags=mmap.MAP_PRIVATE, prot=0)
        self.address = np.frombuffer(mapping, np.uint8).ctypes.data
        everything = (ctypes.c_uint8 * SPACE).from_address(self.address)
        everything.mapping = mapping
        self.arena = Buffer(np.frombuffer(everything, np.uint8), owned=False)

    def take(self, size):
        """The offset of a new block, whose chosen end touches a guard to the byte."""
        start, pages = self._next, round_up(size, mmap.PAGESIZE)
        self._next += pages + GAP
        assert self._next < SPACE
        assert _protect(self.address + start, pages, mmap.PROT_READ | mmap.PROT_WRITE) == 0
        return start if self._end == "start" else start + pages - size

    def release(self, offset):
        """No two temporaries share a block, unless one is computed in the other's place."""

    def copy(self, array):
        copy = np.ndarray(array.shape, array.dtype, self.arena.array, self.take(array.nbytes))
        copy[...] = array
        return copy


@contextmanager
def guarded(end):
    """Guard inputs, outputs, constants, temporaries, tables, arguments and each thread's scratch."""
    space = Space(end)
    initialise, prepare, call = Buffer.__init__, executable.prepare, executable.CompiledPlan._call

    def with_guarded_tables(*arguments):
        launch = prepare(*arguments)
        tables = list(map(space.copy, launch.tables))
        moved = {old.ctypes.data: new.ctypes.data for old, new in zip(launch.tables, tables, strict=True)}
        for table in (x for x in tables if x.dtype == np.int64):  # a chain's point at those of its parts
            for old, new in moved.items():
                table[table == old] = new
        return replace(launch, arguments=[moved.get(x, x) for x in launch.arguments], tables=tables)

    def step_by_step(plan, bases, address, count):
        launches = {words.ctypes.data: x for words, x in zip(plan._arguments, plan._launches, strict=True)}
        for record in np.array((ctypes.c_int64 * teamwork.STEP_WORDS * count).from_address(address)):
            launch = launches[record[teamwork.ARGUMENTS]]
            record[teamwork.ARGUMENTS] = space.copy(np.array(launch.arguments, np.int64)).ctypes.data
            scratch = [space.take(launch.scratch_bytes) for _ in range(_settings.current().threads + 1)]
            bases[CALL + 1], bases[CALL + 2] = space.address + scratch[0], scratch[1] - scratch[0]
            call(plan, bases, record.ctypes.data, 1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Buffer, "__init__", lambda x, array, owned=True: initialise(x, space.copy(array), owned)
        )
        patch.setattr(memory, "_Arena", lambda: space)
        patch.setattr(executable, "take_arena", lambda *_: space.arena)
        patch.setattr(executable, "prepare", with_guarded_tables)
        patch.setattr(executable.CompiledPlan, "_call", step_by_step)
        patch.setattr(evaluation, "_plans", Plans(64))  # these plans hold for this space only
        yield
