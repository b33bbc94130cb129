"""MXNet 1.x's interface. `treadle.compat.install("mxnet")` makes `import mxnet` give this package."""

import importlib
from types import ModuleType

from treadle.compat._engine import SpellingError
from treadle.compat._gaps import lacking
from treadle.compat.mxnet import autograd, base, context, ndarray, random
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.base import MXNetError
from treadle.compat.mxnet.context import Context, cpu, cpu_pinned, current_context, gpu

__version__ = "1.9.1"

# fmt: off
__all__ = [
    "Context", "MXNetError", "autograd", "base", "context", "cpu", "cpu_pinned", "current_context", "gluon",
    "gpu", "image", "img", "init", "initializer", "io", "lr_scheduler", "metric", "mod", "model", "module",
    "nd", "ndarray", "optimizer", "random", "recordio", "sym", "symbol", "test_utils",
]
# fmt: on

_SHORT_NAMES = {"img": "image", "init": "initializer", "mod": "module", "sym": "symbol"}


def __getattr__(name: str) -> ModuleType:
    """The other submodules load on first use."""
    if name not in __all__:
        raise SpellingError(lacking(f"mxnet.{name}"))
    return importlib.import_module(f"{__name__}.{_SHORT_NAMES.get(name, name)}")
