"""onnxruntime's tools for rewriting models, which many clients import and few use.

They are plain Python over the public interface. So an installed onnxruntime lends them, and they run on our
sessions. Without one, each of their names can be imported, and says what is missing when it is used.
"""

import importlib
import os
import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from treadle.compat._gaps import missing
from treadle.compat.onnxruntime import _quantization
from treadle.compat.onnxruntime._absent import stand_in

_PACKAGES = ("quantization", "tools", "transformers")
_OURS = ("onnxruntime.transformers", "onnxruntime.transformers.io_binding_helper")
_REMEDY = (
    "With onnxruntime installed, its own tools are used. "
    "Treadle needs no model optimized first, and tr.onnx.quantize makes one smaller"
)


def is_tool(name: str) -> bool:
    return name.split(".")[1] in _PACKAGES and name not in _OURS


def original_folder() -> str | None:
    spec = PathFinder.find_spec("onnxruntime")
    folder = spec and spec.origin and spec.submodule_search_locations and os.path.dirname(spec.origin)
    return folder or None


def find_spec(name: str) -> ModuleSpec | None:
    if (original := original_folder()) is None:
        return ModuleSpec(name, _StandIns(), is_package=True)
    packages = name.split(".")[1:-1]
    folder = os.path.join(original, *packages)
    if packages == ["transformers"] and folder not in sys.path:
        sys.path.append(folder)  # as the original package does, since its modules import each other bare
    return PathFinder.find_spec(name, [folder])


def finder(package: str) -> Any:
    """A package's `__getattr__`, for `from onnxruntime import tools`, which looks under our own name."""
    theirs = package.removeprefix("treadle.compat.")

    def find(name: str) -> Any:
        switched = sys.modules.get(theirs) is sys.modules[package]
        tool = f"{theirs}.{name}"
        if switched and name.islower() and name[0] != "_" and is_tool(tool) and find_spec(tool):
            return importlib.import_module(tool)
        return missing(package)(name)

    return find


class _StandIns(Loader):
    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            if name.startswith("__"):
                return missing(module.__name__)(name)
            return vars(module).setdefault(name, stand_in(f"{module.__name__}.{name}", _REMEDY))

        vars(module)["__getattr__"] = find
        if module.__name__.startswith("onnxruntime.quantization"):
            vars(module).update({name: getattr(_quantization, name) for name in _quantization.__all__})
