"""MXNet's operators as functions of tensors. `nd.NAME` and symbol graphs both call these."""

from treadle.compat.mxnet._operators import (  # noqa: F401
    activations,
    alignment,
    arithmetic,
    checks,
    control,
    creation,
    custom,
    detection,
    draws,
    factorizations,
    images,
    indexing,
    layers,
    losses,
    normalization,
    pixels,
    pooling,
    products,
    recurrent,
    reductions,
    shapes,
    unary,
    updates,
)
from treadle.compat.mxnet._operators.table import OPERATORS, Operator, find

__all__ = ["OPERATORS", "Operator", "find"]
