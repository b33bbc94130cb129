"""From the text of LLVM IR to a target's code, through the cache."""

import functools
import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import llvmlite.binding as llvm

from treadle import _stats
from treadle._backends.codegen import cache
from treadle._backends.codegen.builder import ENTRY
from treadle._interrupts import Deferred
from treadle._system import engine_lock

# Kernels arrive vectorised and unrolled, so a few clean-up passes do as well as -O3 in a third of the time.
PASSES = ("sroa", "instruction_combine", "loop_rotate", "simplify_cfg")

Code = TypeVar("Code", bytes, str)
Processor = tuple[str, str, str]
"""LLVM's triple, name and features."""


class Linking(NamedTuple):
    """How code reaches its constants, which LLVM's older linker may map any distance away."""

    code_model: str
    relocation: str
    jit_link: bool


NEAR = Linking("small", "pic", jit_link=True)
"""JITLink maps both in one block, so 32-bit offsets will do."""
FAR = Linking("jitdefault", "static", jit_link=False)
"""Whole addresses, which cost an instruction each. On Windows it also means ELF: COFF is linked wrongly."""


def linking(triple: str) -> Linking:
    return FAR if "windows" in triple else NEAR  # llvmlite has no JITLink there


@functools.cache
def target_machine(triple: str, processor: str, features: str) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    code_model, relocation, _ = linking(triple)
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(processor, features, opt=2, reloc=relocation, codemodel=code_model)


def translated(text: str, processor: Processor, generate: Callable[[Any, Any], Code]) -> Code:
    """`generate(machine, module)`, for the optimised module of `text`.

    Nothing is left to the collector: given a traceback's cycle, it frees a context before its module.
    """
    machine = target_machine(*processor)
    # The shared context would never free its constants.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        with machine.target_data as layout:
            module.triple, module.data_layout = machine.triple, str(layout)
        module.verify()
        _optimise(module, machine)
        return generate(machine, module)


def _optimise(module: Any, machine: Any) -> None:
    with (
        llvm.PipelineTuningOptions(2) as options,
        llvm.create_pass_builder(machine, options) as builder,
        llvm.create_new_function_pass_manager() as manager,
    ):
        for name in PASSES:
            getattr(manager, f"add_{name}_pass")()
        manager.run(module.get_function(ENTRY), builder)


def key_of(text: str, processor: Processor) -> str:
    recipe = text, PASSES, llvm.llvm_version_info, processor, linking(processor[0])
    return hashlib.sha256(repr(recipe).encode()).hexdigest()[:40]


def compiled(text: str, processor: Processor, generate: Callable[[Any, Any], bytes]) -> bytes:
    """The text `translated`, unless the cache has that."""
    key = key_of(text, processor)
    with engine_lock, Deferred():  # llvmlite takes its own lock and frees its objects in Python
        code = cache.read(key)
        if code is None:
            code = translated(text, processor, generate)
            _stats.totals.kernels_compiled += 1
            cache.write(key, code)
    return code
