"""An import hook that answers another library's module names with our modules, here and in child processes.

A child runs this file by its path, under the name `__child__`, before its program starts. So it imports
Treadle only once one of those libraries is wanted, and next to nothing else.
"""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence
    from importlib.metadata import Distribution, DistributionFinder
    from typing import Any

TARGETS = {
    "caffe2": "treadle.compat.caffe2",
    "interface": "treadle.compat.layers.interface",
    "mxnet": "treadle.compat.mxnet",
    "onnxruntime": "treadle.compat.onnxruntime",
}
ONNXRUNTIME_RELEASE = "1.32.0"
"""The release whose interface we follow. Clients compare it."""
UNLESS_FOUND = "?"
"""After a library's name, this lets any other module of that name win."""

_LIBRARIES, _PREFIX = "TREADLE_COMPAT", "TREADLE_COMPAT_PREFIX"
_FOLDER = os.path.dirname(os.path.abspath(__file__))
_NEEDED = ("treadle", "llvmlite", "ml_dtypes", "onnx")
"""Another Python may see Treadle's source through PYTHONPATH, and still lack what it needs."""


class Redirect:
    """Gives one library's modules a second name. Each still runs once, so its state is shared."""

    def __init__(self, library: str) -> None:
        self.treadle_library = library

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] != self.treadle_library:
            return None
        ours = self._ours(fullname)
        if self.treadle_library == "onnxruntime" and fullname != "onnxruntime":
            from treadle.compat.onnxruntime import _tools

            if _tools.is_tool(fullname):
                return _tools.find_spec(fullname)
        if found := sys.modules[ours].__spec__ if ours in sys.modules else importlib.util.find_spec(ours):
            spec = ModuleSpec(fullname, self, origin=found.origin)  # type: ignore[arg-type]
            spec.submodule_search_locations = found.submodule_search_locations
            return spec
        if ours in sys.modules or _alias(ours):
            return ModuleSpec(fullname, self)  # type: ignore[arg-type]
        if self.treadle_library == "onnxruntime":  # its builds differ, so clients ask what this one has
            return None
        from treadle.compat._gaps import MissingModuleError, lacking

        raise MissingModuleError(lacking(fullname), name=fullname)

    def create_module(self, spec: ModuleSpec) -> None:
        """The default will do, as it is soon replaced."""

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever sys.modules holds once the loader is done.
        ours = self._ours(module.__name__)
        sys.modules[module.__name__] = _alias(ours) or importlib.import_module(ours)

    def get_code(self, fullname: str) -> CodeType | None:
        """None of these modules is a program, and `python -m` then says so."""
        return None

    def find_distributions(self, context: DistributionFinder.Context) -> Iterable[Distribution]:
        """An installer names the folders to search, and is told only of what is really there."""
        if self.treadle_library != "onnxruntime" or context.path is not sys.path:
            return []
        return [_distribution()] if (context.name or "onnxruntime").lower() == "onnxruntime" else []

    def _ours(self, name: str) -> str:
        return TARGETS[self.treadle_library] + name.removeprefix(self.treadle_library)


def _alias(name: str) -> ModuleType | None:
    """A module that its package has only as an attribute, such as `mxnet.nd` or `gluon.data.dataset`."""
    package, _, last = name.rpartition(".")
    found = getattr(importlib.import_module(package), last, None)
    return found if isinstance(found, ModuleType) and found.__name__.startswith("treadle.compat.") else None


def _distribution() -> Distribution:
    from importlib.metadata import Distribution
    from pathlib import Path

    fields = f"Name: onnxruntime\nVersion: {ONNXRUNTIME_RELEASE}\nSummary: Treadle, in place of onnxruntime"
    texts = {
        "METADATA": f"Metadata-Version: 2.1\n{fields}\n",
        "RECORD": "onnxruntime/__init__.py,,\n",
        "top_level.txt": "onnxruntime\n",
    }

    class Imitated(Distribution):
        def read_text(self, filename: str) -> str | None:
            return texts.get(filename)

        def locate_file(self, path: str | os.PathLike[str]) -> Path:
            return Path(_FOLDER, path)

    return Imitated()


def switch(libraries: Sequence[str]) -> None:
    """Redirect these libraries, and have every child do so."""
    _hook(libraries)
    paths = filter(None, [os.path.join(_FOLDER, "_startup"), os.environ.get("PYTHONPATH")])
    os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(os.pathsep.join(paths).split(os.pathsep)))
    os.environ[_LIBRARIES] = ",".join(dict.fromkeys([*_named(os.environ), *libraries]))
    os.environ[_PREFIX] = sys.prefix
    spawn: Any = importlib.import_module("multiprocessing.spawn")
    frozen = not os.path.isfile(__file__)  # as in an application that was packed into one file
    if not frozen and not hasattr(spawn.get_preparation_data, "treadle_original"):
        spawn.get_preparation_data = _Preparation(spawn.get_preparation_data)


def _named(variables: Mapping[str, str]) -> list[str]:
    return [x for x in variables.get(_LIBRARIES, "").split(",") if x.removesuffix(UNLESS_FOUND) in TARGETS]


def _hook(libraries: Sequence[str]) -> None:
    for name in libraries:
        library = name.removesuffix(UNLESS_FOUND)
        # By the attribute, since a child may have run this file twice.
        others = [x for x in sys.meta_path if getattr(x, "treadle_library", None) != library]
        if name == library:
            for loaded in [key for key in [*sys.modules] if key.partition(".")[0] == library]:
                del sys.modules[loaded]
            sys.meta_path[:] = [Redirect(library), *others]
        elif others == sys.meta_path:
            sys.meta_path.append(Redirect(library))


class _Preparation:
    """Adds to what `multiprocessing` first sends a child: an object that runs this file when unpickled.

    PYTHONPATH would miss a child under `python -I`, and one from a fork server that was already running.
    """

    def __init__(self, original: Callable[[str], dict[str, Any]]) -> None:
        self.treadle_original = original

    def __call__(self, name: str) -> dict[str, Any]:
        return self.treadle_original(name) | {"treadle": self}

    def __reduce__(self) -> tuple[Any, ...]:
        import runpy

        sent = {name: os.environ.get(name, "") for name in (_LIBRARIES, _PREFIX)}
        return runpy.run_path, (__file__, {"SENT": sent}, "__child__")


def _inherit(variables: Mapping[str, str]) -> list[str]:
    """The libraries that this child must redirect: none, if it is another Python and has no Treadle."""
    if variables.get(_PREFIX) != sys.prefix:
        return _named(variables) if all(map(importlib.util.find_spec, _NEEDED)) else []
    if not importlib.util.find_spec("treadle"):  # the parent had changed its path to find it
        sys.path.append(os.path.dirname(os.path.dirname(_FOLDER)))
    return _named(variables)


if __name__ == "__child__":
    if "SENT" not in globals():
        _hook(_inherit(os.environ))
    elif _libraries := _inherit(globals()["SENT"]):
        switch(_libraries)
