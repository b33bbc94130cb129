"""A stand-in for CuPy and cuBLAS, which runs the CUDA device's own kernels and plans on the host.

A kernel's IR is compiled for the CPU inside a loop over the thread index. Work waits in the stream until
someone synchronizes, and new memory holds rubbish, so that a missing wait or store shows.
"""

import collections
import ctypes
import functools
import re
import sys
import types
import weakref
from ctypes import POINTER, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import pytest

from treadle._backends.cpu import machine
from treadle._backends.cuda import driver, launch

# Lanes trade values, so a warp runs in rounds. In round n, each lane stops at its nth trade, having offered
# its value. The last round is the one in which no lane stops.
WARPS = """
@block = internal global i32 0
@thread = internal global i32 0
@round = internal global i32 0
@trades = internal global i32 0
@stopped = internal global i1 0
@offers = internal global [32768 x i32] zeroinitializer

define internal i32 @trade(i32 %members, i32 %value, i32 %distance, i32 %clamp) {
  %number = load i32, ptr @trades
  %next = add i32 %number, 1
  store i32 %next, ptr @trades
  %thread = load i32, ptr @thread
  %lane = and i32 %thread, 31
  %start = shl i32 %number, 5
  %mine = or i32 %start, %lane
  %theirs = xor i32 %mine, %distance
  %offer = getelementptr i32, ptr @offers, i32 %mine
  store i32 %value, ptr %offer
  %answer = getelementptr i32, ptr @offers, i32 %theirs
  %result = load i32, ptr %answer
  %round = load i32, ptr @round
  %stops = icmp eq i32 %number, %round
  store i1 %stops, ptr @stopped
  ret i32 %result
}

define void @entry(ptr %arguments, ptr %bases, i64 %warps, i64 %width) {
start:
  br label %warp
warp:
  %left = phi i64 [%warps, %start], [%index, %finished]
  %index = sub i64 %left, 1  ; backwards, as no order of warps may be assumed
  br label %round
round:
  %turn = phi i32 [0, %warp], [%later, %passed]
  store i32 %turn, ptr @round
  store i1 0, ptr @stopped
  br label %lane
lane:
  %number = phi i64 [0, %round], [%following, %lane]
  %first = shl i64 %index, 5
  %item = or i64 %first, %number
  %block = udiv i64 %item, %width
  %thread = urem i64 %item, %width
  %block32 = trunc i64 %block to i32
  %thread32 = trunc i64 %thread to i32
  store i32 %block32, ptr @block
  store i32 %thread32, ptr @thread
  store i32 0, ptr @trades
  call void @kernel(ptr %arguments, ptr %bases) noinline
  %following = add i64 %number, 1
  %more = icmp ult i64 %following, 32
  br i1 %more, label %lane, label %passed
passed:
  %later = add i32 %turn, 1
  %again = load i1, ptr @stopped
  br i1 %again, label %round, label %finished
finished:
  %done = icmp eq i64 %index, 0
  br i1 %done, label %end, label %warp
end:
  ret void
}
"""
TRADE = r"""\1 = call i32 @trade\2
\1.stops = load i1, ptr @stopped
br i1 \1.stops, label \1.stop, label \1.go
@@\1.stop:
ret void
@@\1.go:"""


def for_the_host(text):
    text = re.sub(
        r"declare .*@llvm\.nvvm.*", "", text.replace("ptx_kernel void @entry", "internal void @kernel")
    )
    text = text.replace("call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()", "load i32, ptr @block")
    text = text.replace("call i32 @llvm.nvvm.read.ptx.sreg.tid.x()", "load i32, ptr @thread")
    text = re.sub(r"(%\w+) = call i32 @llvm\.nvvm\.shfl\.sync\.bfly\.i32(.*)", TRADE, text)
    return text.replace("@@%", "") + WARPS


class Failure(RuntimeError):
    pass


class Card:
    """Its memory, its one stream, and a count of what it was asked to do."""

    capacity = 1 << 32

    def __init__(self):
        self.blocks, self.idle = {}, collections.defaultdict(list)
        self.queue, self.captured = [], None
        self.counts = collections.Counter()
        self.sources = []
        """The IR of each kernel."""
        """Addresses on the host that a copy reads only when its turn comes."""

    def holds(self, address, size=1):
        return any(start <= address and address + size <= start + x.size for start, x in self.blocks.items())

    def malloc(self, size):
        if size > self.capacity:
            raise MemoryError
        assert self.captured is None
        size = 1 << max(size - 1, 511).bit_length()
        if not self.idle[size]:
            block = np.empty(size + 256, np.uint8)
            block = block[-block.ctypes.data % 256 :][:size]
            self.blocks[block.ctypes.data] = block
            self.idle[size].append(block.ctypes.data)
        memory = type("MemoryPointer", (), {"ptr": self.idle[size].pop()})()
        self.queue.append(functools.partial(self.blocks[memory.ptr].fill, 0xFB))
        weakref.finalize(memory, self.idle[size].append, memory.ptr)
        return memory

    def enqueue(self, name, work):
        self.counts[name] += 1
        (self.queue if self.captured is None else self.captured).append(work)

    def memcpyAsync(self, target, source, size, kind, stream):
        assert (kind, stream, self.captured) == (4, self.ptr, None)
        up, down = not self.holds(source, size), not self.holds(target, size)
        assert not (up and down)
        self.counts["bytes up" if up else "bytes down" if down else "bytes across"] += size
        self.enqueue("copies", functools.partial(ctypes.memmove, target, source, size))  # as late as CUDA may

    ptr = 0x57EA

    def synchronize(self):
        assert self.captured is None
        self.counts["waits"] += 1
        work, self.queue = self.queue, []
        for item in work:
            item()

    def begin_capture(self):
        assert self.captured is None
        self.captured = []

    def end_capture(self):
        work, self.captured = self.captured, None
        self.counts["captures"] += 1
        return types.SimpleNamespace(
            launch=lambda stream: stream.enqueue("replays", lambda: [x() for x in work])
        )

    def module(self):
        def load(text):
            self.sources.append(text)
            signature = ctypes.CFUNCTYPE(None, c_void_p, c_void_p, c_int64, c_int64)
            module.get_function = {
                "entry": functools.partial(run, signature(machine.load(for_the_host(text))))
            }.get

        def run(function, grid, block, addresses, *, stream):
            assert 0 < grid[0] < 2**31 and block[0] % 32 == 0 and block[0] <= 1024
            assert all(type(x) is np.uint64 and self.holds(int(x)) for x in addresses)
            stream.enqueue(
                "kernels",
                functools.partial(function, *map(int, addresses), grid[0] * block[0] // 32, block[0]),
            )

        module = types.SimpleNamespace(load=load)
        return module

    def gemm(self, real):
        """With the parameters of `cublas<t>gemmStridedBatched_64` in cublas_api.h."""
        batch = c_void_p, c_int64, c_int64

        def matrices(address, leading, stride, transposed, count, rows, columns):
            lines, length = (rows, columns) if transposed else (columns, rows)
            size = ((count - 1) * stride + (lines - 1) * leading + length) * ctypes.sizeof(real)
            if (
                leading < length
                or stride < 0
                or address % ctypes.sizeof(real)
                or not self.holds(address, size)
            ):
                raise Failure
            strides = [n * ctypes.sizeof(real) for n in (stride, leading, 1)]
            memory = (ctypes.c_char * size).from_address(address)
            stored = np.ndarray((count, lines, length), real, memory, 0, strides)
            return stored if transposed else stored.mT

        def multiply(handle, turn_a, turn_b, m, n, k, alpha, *rest):
            a, b, beta, c, count = rest[:3], rest[3:6], rest[6], rest[7:10], rest[10]
            try:
                a, b = matrices(*a, turn_a, count, m, k), matrices(*b, turn_b, count, k, n)
                c = matrices(*c, False, count, m, n)
            except Failure:
                return 7  # CUBLAS_STATUS_INVALID_VALUE
            if (alpha[0], beta[0]) != (1, 0) or np.may_share_memory(c, a) or np.may_share_memory(c, b):
                return 15  # CUBLAS_STATUS_NOT_SUPPORTED
            self.enqueue("products", np.errstate(all="ignore")(lambda: np.matmul(a, b, out=c)))
            return 0

        head = c_void_p, c_int, c_int, c_int64, c_int64, c_int64, POINTER(real)
        return ctypes.CFUNCTYPE(c_int, *head, *batch, *batch, POINTER(real), *batch, c_int64)(multiply)

    def cublas(self):
        def entry(*parameters):
            return ctypes.CFUNCTYPE(c_int, *parameters)(lambda *_: 0)

        return types.SimpleNamespace(
            cublasCreate_v2=entry(POINTER(c_void_p)),
            cublasSetStream_v2=entry(c_void_p, c_void_p),
            cublasSetWorkspace_v2=entry(c_void_p, c_void_p, c_size_t),
            cublasSgemmStridedBatched_64=self.gemm(ctypes.c_float),
            cublasDgemmStridedBatched_64=self.gemm(ctypes.c_double),
        )


def packages(card, **changes):
    """`cupy` and `cuda`, as far as the driver uses them."""
    space = types.SimpleNamespace
    cupy = space(
        runtime=space(
            CUDARuntimeError=Failure, memcpyAsync=card.memcpyAsync, memcpyDefault=4, getDeviceCount=lambda: 1
        ),
        driver=space(CUDADriverError=Failure),
        Stream=lambda non_blocking: card,
        MemoryPool=lambda: card,
        Module=card.module,
    )
    vars(cupy.runtime).update(changes)
    finder = space(
        load_nvidia_dynamic_lib=lambda name: space(abs_path=name), DynamicLibNotFoundError=LookupError
    )
    return {"cupy": space(cuda=cupy), "cuda": space(pathfinder=finder)}


@functools.cache
def the_card():
    """One for the whole run, since plans and kernels outlive a test."""
    card = Card()
    with pytest.MonkeyPatch.context() as patch:
        for name, package in packages(card).items():
            patch.setitem(sys.modules, name, package)
        patch.setattr(ctypes, "CDLL", lambda path: card.cublas())
        return card, driver.Driver()


def plug_in(patch):
    card, connection = the_card()
    patch.setattr(driver, "_driver", connection)
    patch.setattr(launch, "ptx", lambda text: text)
    card.counts.clear()
    return card
