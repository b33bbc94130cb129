"""Giving parameters the values in a file: all of them, or none."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from treadle import FormatError
from treadle.compat._engine import ArgumentError, DTypeError, PathLike
from treadle.compat.mxnet import model

if TYPE_CHECKING:
    from treadle.compat.mxnet.gluon._block import Block
    from treadle.compat.mxnet.gluon.parameter import Parameter


class MismatchError(FormatError, AssertionError):
    """A file has other parameters than the network."""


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
        raise MismatchError(f"{path} lacks {missing[:5]} and has {list(saved)[:5]}; see allow_missing=True")
    if not ignore_extra and (extra := [name for name in saved if name not in targets]):
        raise MismatchError(f"{path} has {extra[:5]}, which the network lacks; see ignore_extra=True")
    for parameter, value in values.items():
        parameter._merged(value.shape)
        if not cast_dtype and np.dtype(parameter.dtype) != value.dtype:
            raise DTypeError(f"{path} has {np.dtype(value.dtype)} for {parameter}; pass cast_dtype=True")
    for parameter, value in values.items():
        parameter._load_init(value, ctx, cast_dtype, dtype_source)


def outline(block: Block, numbers: Iterator[int]) -> dict[str, Any]:
    """A tree of blocks as MXNet's `save` describes it, though with no graphs."""
    key = f"{type(block).__name__.lower()}{next(numbers)}"
    children = {child.name: name for name, child in block._children.items()}
    entry = {"orig_name": block.name, "hybridized": False, "children": children}
    for child in block._children.values():
        entry |= outline(child, numbers)
    return {key: entry}


def saved_paths(block: Block, tree: Any, numbers: Iterator[int]) -> dict[str, Parameter]:
    """The parameters, by the paths that they had when an `outline` was made."""
    entry = tree[f"{type(block).__name__.lower()}{next(numbers)}"]
    inside = tuple(f"{name}." for name in block._children)
    paths = {
        path: x for path, x in block._collect_params_with_prefix().items() if not path.startswith(inside)
    }
    keys = list(entry["children"].values())
    for position, (present, child) in enumerate(block._children.items()):
        found = saved_paths(child, entry, numbers)
        key = keys[position] if len(keys) == len(block._children) else present  # unnamed ones overwrite
        paths |= {f"{key}.{path}": x for path, x in found.items()}
    return paths
