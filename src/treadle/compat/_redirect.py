"""An import hook that answers another library's module names with our modules."""

import importlib
import importlib.util
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from treadle.compat._gaps import MissingModuleError, lacking

TARGETS = {
    "caffe2": "treadle.compat.caffe2",
    "interface": "treadle.compat.layers.interface",
    "mxnet": "treadle.compat.mxnet",
    "onnxruntime": "treadle.compat.onnxruntime",
}


class Redirect(MetaPathFinder, Loader):
    """Gives one library's modules a second name. Each still runs once, so its state is shared."""

    def __init__(self, library: str) -> None:
        self._library = library

    def find_spec(
        self, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if fullname.partition(".")[0] != self._library:
            return None
        ours = self._ours(fullname)
        if ours in sys.modules or importlib.util.find_spec(ours) or _alias(ours):
            return ModuleSpec(fullname, self)
        if self._library == "onnxruntime":  # its builds differ, so clients ask find_spec what this one has
            return None
        raise MissingModuleError(lacking(fullname), name=fullname)

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever sys.modules holds once the loader is done.
        ours = self._ours(module.__name__)
        sys.modules[module.__name__] = _alias(ours) or importlib.import_module(ours)

    def _ours(self, name: str) -> str:
        return TARGETS[self._library] + name.removeprefix(self._library)


def _alias(name: str) -> ModuleType | None:
    """A module that its package has only as an attribute, such as `mxnet.nd` or `gluon.data.dataset`."""
    package, _, last = name.rpartition(".")
    found = getattr(importlib.import_module(package), last, None)
    return found if isinstance(found, ModuleType) and found.__name__.startswith("treadle.compat.") else None
