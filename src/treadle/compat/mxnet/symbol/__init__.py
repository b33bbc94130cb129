"""`mx.sym`: graphs of operators, loaded from JSON or built by calling `sym.NAME` for any operator."""

import functools
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import numpy as np

from treadle.compat._engine import (
    ArgumentError,
    ArgumentTypeError,
    PathLike,
    as_path,
    explain_functions,
    reporting,
)
from treadle.compat._gaps import missing, module_of
from treadle.compat.mxnet._operators import OPERATORS
from treadle.compat.mxnet._operators.draws import AS_ARRAY, DISTRIBUTIONS
from treadle.compat.mxnet.ndarray._array import _require_dense
from treadle.compat.mxnet.ndarray._files import DTYPES
from treadle.compat.mxnet.symbol import _composing, _control, _json
from treadle.compat.mxnet.symbol._symbol import Symbol, binary, compose

__all__ = [
    "Group",
    "Symbol",
    "Variable",
    "_internal",
    "contrib",
    "full",
    "histogram",
    "image",
    "linalg",
    "load",
    "load_json",
    "op",
    "random",
    "split_v2",
    "var",
]


def load(fname: PathLike) -> Symbol:
    with reporting("read", fname):
        return Symbol(_json.read(as_path("load", fname).read_bytes(), str(fname)))


def load_json(json_str: str) -> Symbol:
    return Symbol(_json.read(json_str, "the string"))


def var(
    name: str,
    attr: dict[str, str] | None = None,
    shape: Any = None,
    lr_mult: float | None = None,
    wd_mult: float | None = None,
    dtype: Any = None,
    init: Any = None,
    stype: str | None = None,
    **kwargs: Any,
) -> Symbol:
    """Further attributes have names such as `__layout__`."""
    _require_dense(stype or "default")
    if plain := [key for key in kwargs if not key.startswith("__") or not key.endswith("__")]:
        raise ArgumentError(f"var: {plain[0]}= is not an argument; an attribute is spelled __{plain[0]}__")
    hints = {"shape": shape, "lr_mult": lr_mult, "wd_mult": wd_mult}
    hints["dtype"] = None if dtype is None else DTYPES.index(np.dtype(dtype))
    hints["init"] = init if isinstance(init, str | None) else init.dumps()
    attributes = {f"__{key}__": value for key, value in hints.items() if value is not None}
    return Symbol([_composing.variable(name, (attr or {}) | attributes | kwargs)])


Variable = var


def Group(symbols: Iterable[Symbol]) -> Symbol:
    members = list(symbols)
    if not members or not all(isinstance(x, Symbol) for x in members):
        raise ArgumentTypeError(f"Group: needs a list of Symbols, not {members}")
    return Symbol([head for member in members for head in member._heads])


def full(shape: Any, val: float, dtype: Any = None, **kwargs: Any) -> Symbol:
    return compose("_full", shape=shape, value=val, dtype=dtype, **kwargs)


def split_v2(ary: Symbol, indices_or_sections: Any, axis: int = 0, squeeze_axis: bool = False) -> Symbol:
    return ary.split_v2(indices_or_sections, axis, squeeze_axis)


def histogram(a: Symbol, bins: Any = 10, range: Any = None, **kwargs: Any) -> Symbol:
    options = {"bins": bins} if isinstance(bins, Symbol) else {"bin_cnt": bins, "range": range}
    return compose("_histogram", a, **options, **kwargs)


def _draw(name: str, *args: Any, **options: Any) -> Symbol:
    """The parameters are numbers, or symbols with one distribution for each element."""
    if name == "exponential":
        args = 1 / (args[0] if args else options.pop("scale", 1)), *args[1:]
    if not any(isinstance(x, Symbol) for x in (*args, *options.values())):
        return compose(f"_random_{name}", *args, **options)
    return compose(f"_sample_{name}", *args, **{AS_ARRAY.get(key, key): x for key, x in options.items()})


def _family(family: str, prefix: str, **more: Any) -> ModuleType:
    names = [name.removeprefix(prefix) for name in OPERATORS if name.startswith(prefix)]
    return module_of(
        f"{__name__}.{family}", {x: functools.partial(compose, prefix + x) for x in names} | more
    )


image, linalg = (_family(name, f"_{name}_") for name in ("image", "linalg"))
op, _internal = _family("op", ""), _family("_internal", "")
contrib = _family(
    "contrib", "_contrib_", cond=_control.cond, foreach=_control.foreach, while_loop=_control.while_loop
)
random = _family(
    "random",
    "_random_",
    multinomial=op.sample_multinomial,
    shuffle=op.shuffle,
    **{name: functools.partial(_draw, name) for name in DISTRIBUTIONS},
)
explain_functions(globals(), __all__)
_missing = missing(__name__, "symbol")


def __getattr__(name: str) -> Any:
    if name in ("hypot", "maximum", "minimum", "pow", "power"):
        return functools.partial(binary, "power" if name == "pow" else name)
    operator = f"_{name}" if name in ("arange", "eye", "linspace", "ones", "zeros") else name
    if name.startswith("_") or operator not in OPERATORS:
        return _missing(name)
    return functools.partial(compose, operator)
