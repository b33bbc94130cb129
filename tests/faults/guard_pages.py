"""An allocator that puts every buffer against pages which may be neither read nor written."""

import ctypes
import functools
import mmap
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from treadle import _settings
from treadle._backends import Plans
from treadle._backends.codegen.frame import CALL
from treadle._backends.cpu import compiled, executable, teamwork
from treadle._backends.cpu.kernels import loop
from treadle._backends.cpu.launch import Table
from treadle._compiler import relaying
from treadle._compiler.arena import Arena
from treadle._graph.sizes import late, round_up
from treadle._storage import Buffer
from treadle._tensor import evaluation
from treadle._tensor.stepping import Stepper

SPACE, GAP = 1 << 36, 1 << 20
ENDS = ["start", "end"]

_protect = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int)(
    ("mprotect", ctypes.CDLL(None))
)


class Space:
    """Forbidden addresses, from which blocks are opened one by one. It also serves as every plan's arena."""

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

    def copy(self, array):
        copy = np.ndarray(array.shape, array.dtype, self.arena.array, self.take(array.nbytes))
        copy[...] = array
        return copy


@contextmanager
def guarded(end):
    """Guard inputs, outputs, constants, temporaries, tables, arguments and each thread's scratch."""
    space = Space(end)
    initialise, prepare, call = Buffer.__init__, compiled.prepare, executable.NativePlan._call

    def with_guarded_tables(*arguments):
        """Each step's scratch and length go before its arguments, for `step_by_step` to find."""
        launch = prepare(*arguments)
        words = [Table(copied, (x.make, *x.recipe)) if type(x) is Table else x for x in launch.arguments]
        return replace(launch, arguments=[launch.scratch_bytes, len(words), *words])

    def in_the_space(buffer, array, owned=True):
        is_view = not owned and 0 <= array.ctypes.data - space.address < SPACE  # a loop writes through these
        initialise(buffer, array if is_view else space.copy(array), owned)

    def copied(make, *recipe):
        return space.copy(make(*recipe))

    def step_by_step(plan, bases, address, count):
        for place in range(address, address + 8 * teamwork.STEP_WORDS * count, 8 * teamwork.STEP_WORDS):
            record = np.array((ctypes.c_int64 * teamwork.STEP_WORDS).from_address(place), np.int64)
            start = place + 8 * int(record[teamwork.ARGUMENTS])
            scratch_bytes, length = (ctypes.c_int64 * 2).from_address(start)
            words = np.array((ctypes.c_int64 * length).from_address(start + 16), np.int64)
            record[teamwork.ARGUMENTS] = (space.copy(words).ctypes.data - record.ctypes.data) // 8
            scratch = [space.take(scratch_bytes) for _ in range(_settings.current().threads + 1)]
            bases[CALL + 1], bases[CALL + 2] = space.address + scratch[0], scratch[1] - scratch[0]
            call(plan, bases, record.ctypes.data, 1)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Buffer, "__init__", in_the_space)
        for module in loop, relaying:  # Python takes the turns, so that a body's steps are guarded too
            patch.setattr(module, "LARGEST_ARENA", -1)
        # No two temporaries share a block, unless one is computed in the other's place.
        apart = late(functools.cache(lambda _, sizes: (*map(space.take, sizes), 0)))
        patch.setattr(Arena, "offsets", lambda arena: apart(arena, tuple(arena._sizes)))
        patch.setattr(executable, "take_arena", lambda *_: space.arena)
        patch.setattr(compiled, "prepare", with_guarded_tables)
        patch.setattr(executable.NativePlan, "_call", step_by_step)
        patch.setattr(evaluation, "_stepper", Stepper(plans := Plans(64)))
        patch.setattr(evaluation, "_plans", plans)  # these plans hold for this space only
        yield
