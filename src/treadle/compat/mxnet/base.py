"""MXNet's error, and the groups of types that scripts test against."""

from typing import Any

import numpy as np

from treadle._errors import TreadleError, UnsupportedError
from treadle.compat._gaps import explain_module

__all__ = ["MXNetError", "integer_types", "mx_real_t", "numeric_types", "string_types"]

integer_types = (int, np.integer)
numeric_types = (float, int, np.generic)
string_types = (str,)
mx_real_t = np.float32


class MXNetError(TreadleError, RuntimeError):
    """An operator cannot use its inputs or its attributes."""


class NotImplementedByTreadle(MXNetError, UnsupportedError):
    """MXNet has this operator or argument, but Treadle does not."""


def as_list(arrays: Any) -> list[Any]:
    """Most calls take one array, or a list of them."""
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays]


explain_module(__name__)
