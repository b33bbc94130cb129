"""NumPy's rules for shapes, under which an array may have no axes or no elements."""

import functools
import inspect
import os
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NoReturn

from treadle.compat._engine import PathLike, changed
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet._modes import NP_SHAPE, is_np_shape
from treadle.compat.mxnet.base import NotImplementedByTreadle
from treadle.compat.mxnet.context import num_gpus as get_gpu_count

# fmt: off
__all__ = [
    "get_gpu_count", "getenv", "is_np_array", "is_np_shape", "makedirs", "np_shape", "set_np_shape", "use_np",
    "use_np_shape",
]
# fmt: on

getenv = os.getenv


def makedirs(d: PathLike) -> None:
    os.makedirs(d, exist_ok=True)


def set_np_shape(active: bool) -> bool:
    """Returns the previous state."""
    return NP_SHAPE.set(bool(active)).old_value is True


def np_shape(active: bool = True) -> AbstractContextManager[None]:
    return changed(NP_SHAPE, bool(active))


def is_np_array() -> bool:
    return False


def _within(scope: Callable[[], AbstractContextManager[None]], target: Any) -> Any:
    """A function, or each method of a class, to be run in a scope."""
    if inspect.isclass(target):
        for name, method in list(vars(target).items()):
            if inspect.isfunction(method):
                setattr(target, name, _within(scope, method))
        return target

    @functools.wraps(target)
    def scoped(*args: Any, **kwargs: Any) -> Any:
        with scope():
            return target(*args, **kwargs)

    return scoped


def use_np_shape(func: Any) -> Any:
    return _within(np_shape, func)


def use_np(func: Any) -> Any:
    """What it decorates raises when it is called, so the rest of a file still works."""

    def refuse() -> NoReturn:
        raise NotImplementedByTreadle("mx.np and mx.npx are not implemented; use mx.nd, or treadle itself")

    return _within(refuse, func)


explain_module(__name__)
