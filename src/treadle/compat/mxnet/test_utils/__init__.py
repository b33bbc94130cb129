"""The helpers of MXNet's own tests. Tests take `np`, `mx`, `os` and the like from here too, by `import *`."""

import functools
import json  # noqa: F401
import logging  # noqa: F401
import numbers  # noqa: F401
import os
import platform  # noqa: F401
import struct  # noqa: F401
import sys  # noqa: F401
import time  # noqa: F401
from collections import OrderedDict  # noqa: F401
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any

import numpy as np
import numpy.random as rnd  # noqa: F401
import numpy.testing as npt  # noqa: F401

from treadle.compat import mxnet as mx
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.context import Context, current_context, num_gpus
from treadle.compat.mxnet.ndarray import array
from treadle.compat.mxnet.ndarray._array import _require_dense
from treadle.compat.mxnet.runtime import Features  # noqa: F401
from treadle.compat.mxnet.test_utils._graphs import *  # noqa: F403
from treadle.compat.mxnet.test_utils._values import *  # noqa: F403
from treadle.compat.mxnet.test_utils._values import compare_ndarray_tuple
from treadle.compat.mxnet.util import getenv, use_np  # noqa: F401

default_context = current_context


def set_default_context(ctx: Context) -> None:
    ctx.__enter__()


def list_gpus() -> range:
    return range(num_gpus())


def retry(n: int) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """A decorator for a test that may fail by chance."""

    def decorate(test: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(test)
        def repeated(*args: Any, **kwargs: Any) -> Any:
            for _ in range(n - 1):
                with suppress(AssertionError):
                    return test(*args, **kwargs)
            return test(*args, **kwargs)

        return repeated

    return decorate


@contextmanager
def discard_stderr() -> Iterator[None]:
    with open(os.devnull, "w") as nowhere, redirect_stderr(nowhere):
        yield


@contextmanager
def environment(*args: Any) -> Iterator[None]:
    """Set variables for a while: a name and a value, or a dict. None removes one."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})

    wanted = args[0] if len(args) == 1 else {args[0]: args[1]}
    before = {name: os.environ.get(name) for name in wanted}
    apply(wanted)
    try:
        yield
    finally:
        apply(before)


def compare_optimizer(
    opt1: Any,
    opt2: Any,
    shape: Any,
    dtype: Any,
    w_stype: str = "default",
    g_stype: str = "default",
    rtol: float = 1e-4,
    atol: float = 1e-5,
    compare_states: bool = True,
    ntensors: int = 1,
) -> None:
    """One update of random weights by each. `shape` may be a list of shapes."""
    _require_dense(w_stype)
    _require_dense(g_stype)
    for index, size in enumerate(shape if isinstance(shape, list) else [shape]):
        values, results = np.random.uniform(size=(2, *size)), []
        for optimizer in (opt1, opt2):
            weight, gradient = (array(x, dtype=dtype) for x in values)
            state = optimizer.create_state_multi_precision(index, weight)
            optimizer.update_multi_precision(index, weight, gradient, state)
            results.append((weight, state if compare_states else None))
        compare_ndarray_tuple(results[0], results[1], rtol, atol)


class DummyIter(mx.io.DataIter):  # type: ignore[name-defined, misc]
    """The first batch of an iterator, for ever."""

    def __init__(self, real_iter: Any) -> None:
        super().__init__(real_iter.batch_size)
        self.provide_data, self.provide_label = real_iter.provide_data, real_iter.provide_label
        self.the_batch = next(real_iter)

    def next(self) -> Any:
        return self.the_batch


_OURS = {"annotations", "explain_module", "nd", "symbol"}
__all__ = [name for name in dir() if not name.startswith("_") and name not in _OURS]
explain_module(__name__)
