"""MXNet's error, and the groups of types that scripts test against."""

from typing import Any

import numpy as np

from treadle import TreadleError
from treadle.compat._engine import ArgumentTypeError, BoundsError, ShapeError, UnsupportedError
from treadle.compat._gaps import explain_module

# fmt: off
__all__ = [
    "MXNetError", "NotImplementedForSymbol", "integer_types", "mx_real_t", "numeric_types", "py_str",
    "string_types",
]
# fmt: on

integer_types = (int, np.integer)
numeric_types = (float, int, np.generic)
string_types = (str,)
mx_real_t = np.float32


class MXNetError(TreadleError, RuntimeError):
    """An operator cannot use its inputs or its attributes."""


class NotImplementedByTreadle(MXNetError, UnsupportedError):
    """MXNet has this operator or argument, but Treadle does not."""


class NotImplementedForSymbol(MXNetError, ArgumentTypeError):
    """Only an NDArray can do this, as a Symbol has no value."""


class MisfitError(MXNetError, ShapeError):
    """Shapes do not fit. Where MXNet checks that in Python, it raises a ValueError."""


class OutOfRangeError(MXNetError, BoundsError):
    """An index is out of range, which is an IndexError in MXNet too."""


_CLASSES = {UnsupportedError: NotImplementedByTreadle, ShapeError: MisfitError, BoundsError: OutOfRangeError}


def as_mxnet_error(subject: str, error: TreadleError) -> MXNetError:
    """An MXNetError that is still of the built-in class that a script would catch."""
    kind = next((ours for cause, ours in _CLASSES.items() if isinstance(error, cause)), MXNetError)
    return kind(f"{subject}: {error}")


def as_list(arrays: Any) -> list[Any]:
    """Most calls take one array, or a list of them."""
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays]


_as_list = as_list  # scripts import it by this name


def py_str(text: bytes) -> str:
    return text.decode()


explain_module(__name__)
