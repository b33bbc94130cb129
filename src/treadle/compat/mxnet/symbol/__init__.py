"""`mx.sym`: graphs of operators, loaded from JSON or built by calling `sym.NAME` for any operator."""

import functools
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentTypeError, PathLike, as_path, explain_functions, reporting
from treadle.compat._gaps import missing, module_of
from treadle.compat.mxnet._operators import OPERATORS
from treadle.compat.mxnet.ndarray._files import DTYPES
from treadle.compat.mxnet.symbol import _nodes
from treadle.compat.mxnet.symbol._symbol import Symbol, binary, compose

__all__ = [
    "Group",
    "Symbol",
    "Variable",
    "contrib",
    "full",
    "image",
    "linalg",
    "load",
    "load_json",
    "random",
    "var",
]


def load(fname: PathLike) -> Symbol:
    with reporting("read", fname):
        return Symbol(_nodes.read(as_path("load", fname).read_bytes(), str(fname)))


def load_json(json_str: str) -> Symbol:
    return Symbol(_nodes.read(json_str, "the string"))


def var(
    name: str,
    attr: dict[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
) -> Symbol:
    hints = {"shape": shape, "lr_mult": lr_mult, "wd_mult": wd_mult}
    hints["dtype"] = None if dtype is None else DTYPES.index(np.dtype(dtype))
    hints["init"] = init if isinstance(init, str | None) else init.dumps()
    attributes = {f"__{key}__": _nodes.spell(value) for key, value in hints.items() if value is not None}
    return Symbol([_nodes.Output(_nodes.Node(_nodes.VARIABLE, name, (attr or {}) | attributes))])


Variable = var


def Group(symbols: Iterable[Symbol]) -> Symbol:
    members = list(symbols)
    if not members or not all(isinstance(x, Symbol) for x in members):
        raise ArgumentTypeError(f"Group: needs a list of Symbols, not {members}")
    return Symbol([head for member in members for head in member._heads])


def full(shape: Any, val: float, dtype: Any = None, name: str | None = None) -> Symbol:
    return compose("_full", shape=shape, value=val, dtype=dtype, name=name)


def _family(family: str, *members: str) -> ModuleType:
    prefix = f"_{family}_"
    names = members or [name.removeprefix(prefix) for name in OPERATORS if name.startswith(prefix)]
    return module_of(f"{__name__}.{family}", {x: functools.partial(compose, prefix + x) for x in names})


contrib, image, linalg = map(_family, ("contrib", "image", "linalg"))
random = _family("random", "gamma", "normal", "poisson", "randint", "uniform")
explain_functions(globals(), __all__)
_missing = missing(__name__, "symbol")


def __getattr__(name: str) -> Any:
    if name in ("maximum", "minimum", "pow", "power"):
        return functools.partial(binary, "power" if name == "pow" else name)
    operator = f"_{name}" if name in ("arange", "eye", "linspace", "ones", "zeros") else name
    if name.startswith("_") or operator not in OPERATORS:
        return _missing(name)
    return functools.partial(compose, operator)
