"""Caffe2's operators, as functions of tensors. Importing a family registers it."""

from treadle.compat.caffe2._operators import (  # noqa: F401
    activation,
    control,
    convolution,
    elementwise,
    files,
    fills,
    images,
    indexing,
    linear,
    losses,
    normalization,
    pooling,
    rates,
    reduction,
    shapes,
    sparse_updates,
    updates,
    yellowfin,
)
