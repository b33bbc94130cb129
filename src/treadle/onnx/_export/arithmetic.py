"""What Python and NumPy would do with a size's value, done so that a model can follow.

`len`, `max`, `math.sqrt` and `np.arange` offer a size no way to take part. So while an export traces, their
names stand for functions that differ only when they are given a dynamic size.
"""

import builtins
import contextlib
import functools
import math
import operator
import sys
import threading
from collections.abc import Callable, Iterator
from fractions import Fraction
from types import ModuleType
from typing import Any

import numpy as np

from treadle._graph.dtypes import float64
from treadle._graph.node import Node, Sizes
from treadle._graph.sizes import CURRENT, Size, greatest, least, sizes_in
from treadle._tensor import functions as xp
from treadle._tensor.devices import ANY
from treadle._tensor.functions.operands import real
from treadle._tensor.tensor import Number, Tensor

LIBRARIES = "treadle.", "numpy."
"""The modules that are not the user's."""
_REAL = operator.add, operator.sub, operator.mul, operator.truediv, pow
_EXACT_DIVISOR = 1 << 16
_LOCK = threading.RLock()


def on_sizes(function: Callable[..., Any], *operands: Any) -> Tensor | None:
    """A float that the model computes, such as `n ** -0.5`, or None if there is none."""
    if function is np.sqrt:
        return xp.sqrt(xp.asarray(operands[0], float64))
    kinds = [*map(type, operands)]
    if function not in _REAL or not {*kinds} <= {Size, int, float}:
        return None
    whole = float not in kinds and function is not operator.truediv
    if whole and not (function is pow and kinds == [Size, int] and operands[1] < 0):
        return None
    return function(*map(real, operands))  # type: ignore[no-any-return]


def _length(x: Any) -> Any:
    return x.shape[0] if isinstance(x, Tensor) and x.ndim else None


def _extreme(pick: Callable[[int, int], int], *arguments: Any) -> Any:
    items: Any = arguments[0] if len(arguments) == 1 else arguments
    if type(items) not in (tuple, list) or Size not in (kinds := {*map(type, items)}):
        return None
    return functools.reduce(pick, items) if kinds <= {Size, int} else None


def _root(x: Any) -> Any:
    if type(x) not in (Size, Number):
        return None
    return Number(xp.sqrt(xp.asarray(real(x), float64))._node, ANY)


def _rounded(sign: int, x: Any) -> Any:
    """The floor or ceiling of `m / n` or `n * 0.25`, which floats give exactly."""
    if type(x) is not Number or x._node.operation.name not in ("divide", "multiply"):
        return None
    a, b = map(_ratio, x._node.inputs)
    if a is None or b is None:
        return None
    b = b[::-1] if x._node.operation.name == "divide" else b
    return sign * (sign * a[0] * b[0] // (a[1] * b[1]))


def _ratio(node: Node) -> tuple[int, int] | None:
    if node.operation.name == "cast" and isinstance(sizes := node.inputs[0].operation, Sizes):
        return sizes.values[0], 1
    if node.buffer is None or not math.isfinite(number := node.buffer.array.item()):
        return None
    ratio = Fraction(number)
    return ratio.as_integer_ratio() if ratio.denominator <= _EXACT_DIVISOR else None


def _is_shape(sizes: Any) -> bool:
    return type(sizes) in (tuple, list) and {*map(type, sizes)} in ({Size}, {Size, int})


def _range(*numbers: Any, dtype: Any = None) -> Any:
    whole = all(isinstance(x, int) for x in numbers)
    return xp.asarray(xp.arange(*numbers), dtype) if whole and sizes_in(numbers) else None


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    if not sizes_in(tuple(shape) if isinstance(shape, list) else shape):
        return None
    return xp.full(shape, np.asarray(fill_value, dtype))


def _triangle(keep: Callable[..., Tensor], m: Any, k: int = 0) -> Any:
    return keep(m, k) if isinstance(m, Tensor) and m._node.traced else None


_STAND_INS: dict[tuple[Any, str], Callable[..., Any]] = {
    (builtins, "len"): _length,
    (builtins, "min"): lambda *items, **options: None if options else _extreme(least, *items),
    (builtins, "max"): lambda *items, **options: None if options else _extreme(greatest, *items),
    (math, "sqrt"): _root,
    (math, "floor"): functools.partial(_rounded, 1),
    (math, "ceil"): functools.partial(_rounded, -1),
    (np, "arange"): _range,
    (np, "full"): _full,
    (np, "zeros"): lambda shape, dtype=None: _full(shape, 0.0, dtype),
    (np, "ones"): lambda shape, dtype=None: _full(shape, 1.0, dtype),
    (np, "tri"): lambda n, m=None, k=0, dtype=float: _triangle(
        xp.tril, _full((n, n if m is None else m), 1, dtype), k
    ),
    (np, "prod"): lambda sizes: math.prod(sizes) if _is_shape(sizes) else None,
    (np, "array"): lambda sizes, dtype=None: xp.asarray(sizes, dtype) if _is_shape(sizes) else None,
    (np, "tril"): functools.partial(_triangle, xp.tril),
    (np, "triu"): functools.partial(_triangle, xp.triu),
}
"""Each gives None where the original should run."""


def _standing_in(original: Callable[..., Any], ours: Callable[..., Any], symbols: object) -> Any:
    @functools.wraps(original)
    def function(*arguments: Any, **options: Any) -> Any:
        caller = sys._getframe(1).f_globals.get("__name__", "")
        if CURRENT.get() is symbols and not caller.startswith(LIBRARIES):
            with contextlib.suppress(TypeError):  # such as an option that ours lacks
                if (result := ours(*arguments, **options)) is not None:
                    return result
        return original(*arguments, **options)

    return function


def _homes() -> Iterator[tuple[Any, Any, str]]:
    """Each function's owner and name, after a module that has it: that one, or one that imported it."""
    yield from ((owner, owner, name) for owner, name in _STAND_INS)
    owners = {name: owner for owner, name in _STAND_INS if owner is not builtins}
    names = set(owners)
    for title, module in sys.modules.copy().items():  # there are thousands, so each is looked at once
        if type(module) is ModuleType and not title.startswith(LIBRARIES):
            for name in module.__dict__.keys() & names:
                if module is not owners[name] and getattr(module, name) is getattr(owners[name], name):
                    yield module, owners[name], name


@contextlib.contextmanager
def following_sizes() -> Iterator[None]:
    """Those of the current symbols. Other threads see no difference."""
    with _LOCK:
        places = [
            (home, name, getattr(owner, name), _STAND_INS[owner, name]) for home, owner, name in _homes()
        ]
        try:
            for home, name, original, ours in places:
                setattr(home, name, _standing_in(original, ours, CURRENT.get()))
            yield
        finally:
            for home, name, original, _ in places:
                setattr(home, name, original)
