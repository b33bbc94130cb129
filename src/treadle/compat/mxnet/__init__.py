"""MXNet 1.x's interface. `treadle.compat.install("mxnet")` makes `import mxnet` give this package."""

import importlib
from types import ModuleType

from treadle.compat._engine import SpellingError
from treadle.compat._gaps import lacking
from treadle.compat.mxnet import autograd, base, context, ndarray, random
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.attribute import AttrScope
from treadle.compat.mxnet.base import MXNetError
from treadle.compat.mxnet.context import Context, cpu, cpu_pinned, current_context, gpu
from treadle.compat.mxnet.util import is_np_array, is_np_shape, np_shape, set_np_shape, use_np_shape

__version__ = "1.9.1"

# fmt: off
__all__ = [
    "AttrScope", "Context", "MXNetError", "attribute", "autograd", "base", "callback", "context", "contrib",
    "cpu", "cpu_pinned", "current_context", "executor", "gluon", "gpu", "image", "img", "init", "initializer",
    "io", "is_np_array", "is_np_shape", "kv", "kvstore", "lr_scheduler", "metric", "mod", "model", "module",
    "mon", "monitor", "name", "nd", "ndarray", "np_shape", "operator", "optimizer", "profiler", "random",
    "recordio", "rnn", "runtime", "set_np_shape", "sym", "symbol", "test_utils", "use_np_shape", "util",
    "visualization", "viz",
]

_SHORT_NAMES = {
    "img": "image", "init": "initializer", "kv": "kvstore", "mod": "module", "mon": "monitor",
    "sym": "symbol", "viz": "visualization",
}
# fmt: on


def __getattr__(name: str) -> ModuleType:
    """The other submodules load on first use."""
    if name not in __all__:
        raise SpellingError(lacking(f"mxnet.{name}"))
    return importlib.import_module(f"{__name__}.{_SHORT_NAMES.get(name, name)}")
