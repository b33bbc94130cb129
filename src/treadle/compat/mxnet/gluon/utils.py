"""Splitting batches, and clipping gradients."""

import math
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from treadle.compat._engine import ShapeError
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet import ndarray as nd

__all__ = ["clip_global_norm", "split_and_load", "split_data"]


def split_data(data: Any, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[Any]:
    each, extra = divmod(data.shape[batch_axis], num_slice)
    if even_split and extra:
        raise ShapeError(
            f"split_data: axis {batch_axis} of shape {data.shape} does not divide into {num_slice} slices; "
            "pass even_split=False"
        )
    edges = [each * number + min(number, extra) for number in range(num_slice + 1)]
    return [nd.slice_axis(data, axis=batch_axis, begin=begin, end=end) for begin, end in pairwise(edges)]


def split_and_load(
    data: Any, ctx_list: Sequence[Any], batch_axis: int = 0, even_split: bool = True
) -> list[Any]:
    data = data if isinstance(data, nd.NDArray) else nd.array(data)
    parts = split_data(data, len(ctx_list), batch_axis, even_split) if len(ctx_list) > 1 else [data]
    return [part.as_in_context(context) for part, context in zip(parts, ctx_list, strict=True)]


def clip_global_norm(arrays: Sequence[Any], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale the arrays in place until their joint norm is at most `max_norm`. Returns what it was."""
    norm = nd.sqrt(nd.add_n(*[nd.sum(nd.square(x.astype("float32"))) for x in arrays]))
    value = norm.asscalar()
    if check_isfinite and not math.isfinite(value):
        warnings.warn(f"clip_global_norm: the norm is {value}, so the results are undefined", stacklevel=3)
    if value > max_norm:
        for x in arrays:
            x *= max_norm / (float(value) + 1e-8)
    return value if check_isfinite else norm


explain_module(__name__)
