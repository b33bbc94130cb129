"""All that kernels know about processors."""

import functools
from contextvars import ContextVar
from dataclasses import dataclass

import llvmlite.binding as llvm
from numpy._core._multiarray_umath import __cpu_features__  # type: ignore[import-not-found]

from treadle._interrupts import Deferred


@dataclass(frozen=True)
class Target:
    name: str
    vector_bytes: int
    registers: int
    tile_rows: tuple[int, ...]
    """The rows of a GEMM register tile that is 1, 2, ... vectors wide.

    A tile holds rows x vectors sums, one row of B and one element of A in registers. On x86, the
    addresses of more than six rows do not fit in the general registers.
    """
    cheap_masks: bool
    """Whether a masked load or store costs no more than a plain one, so that loops need no tail."""
    cheap_ldexp: bool = False
    """Whether `llvm.ldexp` is one instruction."""
    signed_bytes: bool = False
    """Whether its dot product takes two signed operands, or else an unsigned and a signed one."""
    unrolled_terms: int = 1
    """How many a product's inner loop takes in one turn. Counting costs the most beside a small tile."""


TARGETS = {
    target.name: target
    for target in (
        Target("avx512", 64, 32, tile_rows=(6, 6, 6, 6), cheap_masks=True, cheap_ldexp=True),
        Target("avx2", 32, 16, tile_rows=(6, 6), cheap_masks=False, unrolled_terms=4),
        # Each element of A takes a register.
        Target("neon", 16, 32, tile_rows=(8, 8, 6, 5), cheap_masks=False, signed_bytes=True),
        Target("sse2", 16, 16, tile_rows=(6, 5), cheap_masks=False),  # so does the unfused product
    )
}

CUDA = Target("cuda", 0, 0, tile_rows=(), cheap_masks=False)
"""A thread has one lane, and cuBLAS has the tiles."""

FORCED: ContextVar[Target | None] = ContextVar("treadle.target", default=None)
"""Lets tests run any row of the table here: LLVM splits or widens the vectors."""


@functools.cache
def feature_table() -> dict[str, bool]:
    """What this processor has and lacks, by LLVM's names. LLVM does not look for Arm's dot product."""
    with Deferred():  # llvmlite frees its objects in Python
        table = dict(llvm.get_host_cpu_features())
    return table | {"dotprod": True} if __cpu_features__.get("ASIMDDP") else table


@functools.cache
def features() -> frozenset[str]:
    return frozenset(name for name, present in feature_table().items() if present)


@functools.cache
def host() -> Target:
    if features() >= {"avx512f", "avx512bw", "avx512dq", "avx512vl"}:
        return TARGETS["avx512"]
    if features() >= {"avx2", "fma"}:
        return TARGETS["avx2"]
    with Deferred():
        return TARGETS["neon" if llvm.get_process_triple().startswith(("aarch64", "arm64")) else "sse2"]


def current() -> Target:
    return FORCED.get() or host()
