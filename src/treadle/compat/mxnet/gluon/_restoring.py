"""Giving parameters the values in a file: all of them, or none."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle import FormatError
from treadle.compat._engine import ArgumentError, DTypeError, PathLike
from treadle.compat.mxnet import model

if TYPE_CHECKING:
    from treadle.compat.mxnet.gluon.parameter import Parameter


def read_named(path: PathLike) -> model.Arrays:
    arguments, states = model.read_params(path)
    return arguments | states


def restore(
    targets: Mapping[str, Parameter],
    saved: model.Arrays,
    path: PathLike,
    ctx: Any,
    allow_missing: bool,
    ignore_extra: bool,
    cast_dtype: bool,
    dtype_source: str,
) -> None:
    if dtype_source not in ("current", "saved"):
        raise ArgumentError(f"dtype_source is 'current' or 'saved', not {dtype_source!r}")
    values = {targets[name]: x for name, x in saved.items() if name in targets}
    if not allow_missing and (missing := [name for name, x in targets.items() if x not in values]):
        raise FormatError(f"{path} lacks {missing[:5]} and has {list(saved)[:5]}; see allow_missing=True")
    if not ignore_extra and (extra := [name for name in saved if name not in targets]):
        raise FormatError(f"{path} has {extra[:5]}, which the network lacks; see ignore_extra=True")
    for parameter, value in values.items():
        parameter._merged(value.shape)
        if not cast_dtype and np.dtype(parameter.dtype) != value.dtype:
            raise DTypeError(f"{path} has {np.dtype(value.dtype)} for {parameter}; pass cast_dtype=True")
    for parameter, value in values.items():
        if ctx is not None:
            parameter.reset_ctx(ctx)
        if dtype_source == "saved":
            parameter.dtype = value.dtype
        parameter._take(value)
