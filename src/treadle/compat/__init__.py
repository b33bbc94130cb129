"""Other libraries' interfaces on Treadle, for programs that were written for them."""

import importlib
from types import ModuleType

from treadle._errors import ArgumentError
from treadle.compat._redirect import TARGETS, switch

__all__ = ["install"]


def install(*names: str) -> None:
    """Make `import NAME` give Treadle's version of that library, submodules included.

    Call it before importing the code that uses the library, which otherwise keeps the original. Child
    processes follow, through variables in `os.environ`. No file is written.
    """
    if not names or any(name not in list(TARGETS) for name in names):
        raise ArgumentError(f"install takes one or more of {', '.join(TARGETS)}, but got {list(names)}")
    switch(names)


def __getattr__(name: str) -> ModuleType:
    if name in ("caffe2", "layers", "mxnet", "onnxruntime"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
