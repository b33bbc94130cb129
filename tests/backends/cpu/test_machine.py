"""Linking a kernel, wherever the system finds room for it."""

import gc
import mmap
import sys

import llvmlite.binding as llvm
import numpy as np
import pytest

import treadle as tr
from tests.faults import children
from treadle._backends.codegen import compiling
from treadle._backends.cpu import machine

FUNCTIONS = ["exp", "sin", "tanh", "log1p"]


def reserve(size):
    """Addresses, with no memory behind them."""
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE, prot=mmap.PROT_READ)


def link_among_far_holes(linking):
    """Before each kernel, the first free page is a single one, and the next lies gigabytes away."""
    if linking:
        compiling.linking = machine.linking = lambda _: getattr(compiling, linking)
    x, kept = np.linspace(0.1, 1, 1000, dtype=np.float32), []
    tr.eval(tr.asarray(x) + 1)
    for name in FUNCTIONS:
        kept += [hole := reserve(mmap.PAGESIZE), wall := reserve(5 << 30)]
        while address(page := reserve(mmap.PAGESIZE)) > address(wall) and len(kept) < 50_000:
            kept.append(hole := page)
        page.close()
        hole.close()
        np.testing.assert_allclose(getattr(tr, name)(tr.asarray(x)).numpy(), getattr(np, name)(x), 1e-6)
    return True


def address(mapping):
    return np.frombuffer(mapping, np.uint8).ctypes.data


@pytest.mark.skipif(sys.platform == "win32", reason="cannot reserve addresses with mmap")
@pytest.mark.parametrize("linking", [None, "FAR"], ids=["as here", "as on Windows"])
def test_a_kernel_finds_its_constants_in_a_crowded_address_space(linking):
    assert children.call(link_among_far_holes, linking)


def test_code_that_was_linked_another_way_is_not_taken_from_the_cache(monkeypatch):
    keys = set()
    for linking in compiling.NEAR, compiling.FAR:
        monkeypatch.setattr(compiling, "linking", lambda _, linking=linking: linking)
        keys.add(compiling.key_of("the same text", machine._host()))
    assert len(keys) == 2


def fail_while_compiling():
    def fail(_):
        raise MemoryError

    verify, llvm.ModuleRef.verify = llvm.ModuleRef.verify, fail
    try:
        tr.arange(1000).sum().item()
    except MemoryError as error:
        error.cycle = error
    else:
        return None
    gc.collect()
    llvm.ModuleRef.verify = verify
    return tr.arange(1000).sum().item()


def test_a_compile_that_fails_leaves_nothing_for_the_collector(tmp_path):
    assert children.call(fail_while_compiling, cache_dir=tmp_path) == 499_500
