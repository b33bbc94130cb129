"""All that needs a GPU: memory, launches and graphs through CuPy, and products through cuBLAS.

Work goes on one stream, in order. So memory may be freed and used again while work on it is still queued.
"""

from __future__ import annotations

import ctypes
import functools
import threading
from collections.abc import Callable, Sequence
from ctypes import c_int, c_int64, c_size_t, c_void_p
from typing import Any, Concatenate, NamedTuple, ParamSpec, Protocol, TypeVar

import numpy as np

from treadle._backends.codegen.builder import ENTRY
from treadle._errors import DeviceError, OutOfMemoryError
from treadle._graph.dtypes import DType, float32, float64
from treadle._storage import Array

BLOCK = 256
"""In threads: whole warps, and the most that a card can start if each needs all 255 registers."""
WORKSPACE_BYTES = 32 << 20
"""What NVIDIA recommends for Hopper. Without its own, cuBLAS would allocate one inside each graph."""
MOST_UNREAD_BYTES = 64 << 20

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Memory(Protocol):
    """It is freed with the last reference to it."""

    ptr: int


class Matrices(NamedTuple):
    """A batch of column-major matrices."""

    address: int
    transposed: bool
    leading: int
    stride: int


def _exclusive(
    method: Callable[Concatenate[Driver, Parameters], Result],
) -> Callable[Concatenate[Driver, Parameters], Result]:
    """No other thread's work may slip into a graph that is being captured."""

    @functools.wraps(method)
    def guarded(self: Driver, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        try:
            with self.lock:
                return method(self, *args, **kwargs)
        except self.failures as error:
            raise DeviceError(f"CUDA failed in {method.__name__}: {error}") from None

    return guarded


class Driver:
    def __init__(self) -> None:
        try:
            from cuda import pathfinder
            from cupy import cuda
        except ImportError as error:
            raise DeviceError(
                f"device 'cuda' needs CuPy, which Treadle's extras `cuda` and `cuda12` install: {error}"
            ) from None
        self._cuda, self.lock = cuda, threading.RLock()
        self._unread: list[Array] = []
        self._unread_bytes = 0
        self.failures = cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError
        try:
            cuda.runtime.getDeviceCount()  # first, as a stream that failed to open complains again later
            self._stream, self._pool = cuda.Stream(non_blocking=True), cuda.MemoryPool()
            # CuPy's own binding refuses to be captured in a graph.
            self._cublas = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
        except self.failures as error:
            raise DeviceError(f"device 'cuda' needs an NVIDIA GPU and its driver: {error}") from None
        except pathfinder.DynamicLibNotFoundError as error:
            raise DeviceError(f"device 'cuda' needs cuBLAS: {error}") from None
        self._handle, self._workspace = c_void_p(), self.allocate(WORKSPACE_BYTES)
        self._blas("cublasCreate_v2", ctypes.byref(self._handle))
        self._blas("cublasSetStream_v2", self._handle, c_void_p(self._stream.ptr))
        self._blas(
            "cublasSetWorkspace_v2", self._handle, c_void_p(self._workspace.ptr), c_size_t(WORKSPACE_BYTES)
        )

    def _blas(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._cublas, name)(*arguments):
            raise DeviceError(f"{name} failed with cuBLAS status {status}")

    @_exclusive
    def allocate(self, size: int) -> Memory:
        try:
            memory: Memory = self._pool.malloc(size)
        except (MemoryError, OverflowError):
            raise OutOfMemoryError(
                f"cannot allocate {size:,} bytes on the GPU, which does not spill"
            ) from None
        return memory

    @_exclusive
    def copy(self, target: int, source: int, size: int) -> None:
        """From the GPU's memory to either."""
        if size:
            runtime = self._cuda.runtime
            runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, self._stream.ptr)

    @_exclusive
    def write(self, target: int, source: Array) -> None:
        """Queue a copy of a contiguous array. CUDA may read it later, so it is held until the next wait."""
        self._unread.append(source)
        self._unread_bytes += max(source.nbytes, MOST_UNREAD_BYTES >> 10)
        self.copy(target, source.ctypes.data, source.nbytes)
        if self._unread_bytes > MOST_UNREAD_BYTES:
            self.synchronize()

    def read(self, source: int, target: Array) -> Array:
        """Fill a contiguous array, once all the work so far is done."""
        self.copy(target.ctypes.data, source, target.nbytes)
        self.synchronize()
        return target

    @_exclusive
    def synchronize(self) -> None:
        self._stream.synchronize()
        self._unread, self._unread_bytes = [], 0

    @_exclusive
    def load(self, ptx: bytes) -> Any:
        module = self._cuda.Module()
        module.load(ptx)
        return module.get_function(ENTRY)

    @_exclusive
    def launch(self, kernel: Any, threads: int, addresses: Sequence[int]) -> None:
        """At least so many `threads` run, as the last block is filled up."""
        kernel((-(-threads // BLOCK),), (BLOCK,), tuple(map(np.uint64, addresses)), stream=self._stream)

    @_exclusive
    def multiply(self, dtype: DType, sizes: Sequence[int], a: Matrices, b: Matrices, result: int) -> None:
        """A batch of products, stored column-major without gaps."""
        batch, rows, columns, depth = sizes
        letter, real = {float32: ("S", ctypes.c_float), float64: ("D", ctypes.c_double)}[dtype]
        self._blas(
            f"cublas{letter}gemmStridedBatched_64",
            self._handle,
            *map(c_int, (a.transposed, b.transposed)),
            *map(c_int64, (rows, columns, depth)),
            ctypes.byref(real(1)),
            *(c_void_p(a.address), c_int64(a.leading), c_int64(a.stride)),
            *(c_void_p(b.address), c_int64(b.leading), c_int64(b.stride)),
            ctypes.byref(real(0)),
            *(c_void_p(result), c_int64(rows), c_int64(rows * columns)),
            c_int64(batch),
        )

    @_exclusive
    def capture(self, enqueue: Callable[[], None]) -> Any:
        """The work that `enqueue` asks for, as a graph. It has not run yet."""
        try:
            self._stream.begin_capture()  # in here, or Ctrl-C could leave the stream capturing for good
            enqueue()
        finally:
            graph = self._stream.end_capture()
        return graph

    @_exclusive
    def replay(self, graph: Any) -> None:
        graph.launch(self._stream)


_connecting = threading.Lock()
_driver: Driver | None = None


def connected() -> Driver:
    """The one driver. Raises DeviceError, with the cause, where there can be none."""
    global _driver
    if _driver is None:
        with _connecting:
            _driver = _driver or Driver()
    return _driver
