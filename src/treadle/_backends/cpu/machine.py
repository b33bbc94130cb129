"""From LLVM IR to the address of machine code."""

import ctypes
import functools
from typing import Any

import llvmlite.binding as llvm

from treadle._backends.codegen.builder import ENTRY
from treadle._backends.codegen.compiling import compiled, key_of, linking, target_machine
from treadle._backends.codegen.targets import feature_table
from treadle._interrupts import Deferred
from treadle._system import engine_lock

_addresses: dict[str, int] = {}


@functools.cache
def _host() -> tuple[str, str, str]:
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.FeatureMap(feature_table()).flatten()


def immortal(resource: Any) -> Any:
    """Pool workers may still be running our code while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(resource))
    return resource


@functools.cache
def _linker() -> Any:
    jit_link = linking(_host()[0]).jit_link
    return immortal(llvm.create_lljit_compiler(target_machine(*_host()), use_jit_link=jit_link))


def load(text: str) -> int:
    """The address of the function in `text`, which is compiled unless this process or the cache has it."""
    with engine_lock, Deferred():  # a name can be linked only once, so its address must not be lost
        key = key_of(text, _host())
        if key not in _addresses:
            code = compiled(text, _host(), lambda machine, module: machine.emit_object(module))
            library = llvm.JITLibraryBuilder().add_object_img(code).add_current_process().export_symbol(ENTRY)
            _addresses[key] = immortal(library.link(_linker(), key))[ENTRY]
        return _addresses[key]
