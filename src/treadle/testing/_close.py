"""Comparing results."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

import treadle as tr
from treadle._errors import ArgumentError, ArgumentTypeError
from treadle._graph import dtypes
from treadle._graph.dtypes import DType, is_float
from treadle._storage import Array
from treadle.testing._failures import DTypeMismatch, ShapeMismatch, TypeMismatch, ValueMismatch, noting

DTypeRule = bool | Literal["kind"]

TOLERANCES = {
    dtypes.float64: (1e-9, 1e-10),
    dtypes.float32: (1e-5, 1e-5),
    dtypes.float16: (2e-3, 1e-3),
    dtypes.bfloat16: (2e-2, 1e-2),
}
"""Relative, then absolute. Other dtypes are exact."""


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    check_dtype: DTypeRule = True,
    name: str = "result",
    inputs: Mapping[str, Any] | None = None,
) -> None:
    """Require equal nesting, dtypes and shapes, and `abs(actual - expected) <= atol + rtol * abs(expected)`.

    Results are tensors or arrays, in any lists, tuples and dicts. `expected` may also be Python numbers,
    which have no dtype to check. Tolerances follow the coarser dtype, and integers must be equal.
    `check_dtype="kind"` lets widths differ. A failure shows `inputs`.
    """
    __tracebackhide__ = True
    if check_dtype not in (True, False, "kind"):
        raise ArgumentError(f"assert_close: check_dtype must be True, False or 'kind', not {check_dtype!r}")
    if not all(x is None or x >= 0 for x in (rtol, atol)):
        raise ArgumentError(f"assert_close: tolerances must be 0 or more, not rtol={rtol} and atol={atol}")
    with noting(**(inputs or {})):
        _Comparison(rtol, atol, equal_nan, check_dtype).trees(name, actual, expected)


def is_array(x: Any) -> bool:
    torch = sys.modules.get("torch")
    return isinstance(x, tr.Tensor | np.ndarray | np.generic) or bool(torch and torch.is_tensor(x))


def to_numpy(x: Any) -> Array:
    if isinstance(x, tr.Tensor):
        return x.numpy()
    if hasattr(x, "detach"):  # PyTorch's, whose bfloat16 has no way out but through float32
        narrow = str(x.dtype) == "torch.bfloat16"
        x = x.float().numpy(force=True).astype(dtypes.bfloat16) if narrow else x.numpy(force=True)
    array = np.asarray(x)
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _kind(dtype: DType) -> str:
    return "f" if is_float(dtype) else dtype.kind


@dataclass(frozen=True)
class _Comparison:
    rtol: float | None
    atol: float | None
    equal_nan: bool
    check_dtype: DTypeRule

    def trees(self, name: str, actual: Any, expected: Any) -> None:
        __tracebackhide__ = True
        if isinstance(actual, Mapping) and isinstance(expected, Mapping):
            if actual.keys() != expected.keys():
                raise TypeMismatch(f"{name} has the keys {list(actual)}, but should have {list(expected)}")
            for key in expected:
                self.trees(f"{name}[{key!r}]", actual[key], expected[key])
        elif isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
            if len(actual) != len(expected):
                raise TypeMismatch(f"{name} has {len(actual)} items, but should have {len(expected)}")
            for position, pair in enumerate(zip(actual, expected, strict=True)):
                self.trees(f"{name}[{position}]", *pair)
        elif _comparable(actual, expected):
            self.arrays(name, to_numpy(actual), to_numpy(expected), is_array(actual), is_array(expected))
        elif type(actual) is not type(expected):
            raise TypeMismatch(f"{name} is of type {type(actual).__name__}, not {type(expected).__name__}")
        elif actual != expected:
            raise ValueMismatch(f"{name} is {actual!r}, but should be {expected!r}")

    def arrays(self, name: str, actual: Array, expected: Array, *typed: bool) -> None:
        __tracebackhide__ = True
        if self.check_dtype and all(typed) and actual.dtype != expected.dtype:
            same_kind = _kind(actual.dtype) == _kind(expected.dtype)
            if not (self.check_dtype == "kind" and same_kind):
                raise DTypeMismatch(f"{name} has dtype {actual.dtype}, but should have {expected.dtype}")
        if actual.shape != expected.shape:
            raise ShapeMismatch(f"{name} has shape {actual.shape}, but should have {expected.shape}")
        if expected.dtype not in dtypes.EVERY:
            raise ArgumentTypeError(f"assert_close: cannot compare {name} with values of {expected.dtype}")
        if actual.dtype not in dtypes.EVERY:
            raise DTypeMismatch(f"{name} has dtype {actual.dtype}, which does not hold numbers")
        defaults = max(TOLERANCES.get(dtypes.real_of(x.dtype), (0, 0)) for x in (actual, expected))
        rtol = defaults[0] if self.rtol is None else self.rtol
        atol = defaults[1] if self.atol is None else self.atol
        excess = self._excess(actual.ravel(), expected.ravel(), rtol, atol)
        if wrong := np.count_nonzero(excess):
            index = tuple(map(int, np.unravel_index(excess.argmax(), actual.shape)))
            raise ValueMismatch(
                f"{name} is wrong in {wrong} of {actual.size} elements (rtol={rtol}, atol={atol}); "
                f"the worst, at {index}, is {actual[index]!s} but should be {expected[index]!s}"
            )

    def _excess(self, actual: Array, expected: Array, rtol: float, atol: float) -> Array:
        """By how much each element is beyond the tolerance: 0 if it is within it."""
        excess = np.zeros(actual.size)
        # As Python integers, 64-bit values subtract without overflow or rounding.
        wide = np.float64 if is_float(actual.dtype) or is_float(expected.dtype) else object
        wide = np.complex128 if "c" in actual.dtype.kind + expected.dtype.kind else wide
        with np.errstate(all="ignore"):
            got, want = actual.astype(wide), expected.astype(wide)
            differ = got != want
            if self.equal_nan:
                differ &= (got == got) | (want == want)
            beyond = abs(got[differ] - want[differ]) - (atol + rtol * abs(want[differ]))
        excess[differ] = np.nan_to_num(beyond.astype(np.float64), nan=np.inf, posinf=np.inf).clip(0)
        return excess


def _comparable(actual: Any, expected: Any) -> bool:
    """A Python number may stand for a NumPy scalar, but not for an array."""
    if is_array(actual):
        return is_array(expected) or _is_literal(expected)
    return isinstance(actual, int | float | complex) and isinstance(
        expected, int | float | complex | np.generic
    )


def _is_literal(x: Any) -> bool:
    if isinstance(x, list | tuple | range):
        return all(map(_is_literal, x))
    return isinstance(x, int | float | complex | np.generic)
