"""Splitting batches, clipping gradients, hooks, and checks of files."""

import hashlib
import math
import warnings
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from treadle.compat._engine import MissingFileError, PathLike, ShapeError, as_path, reporting
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet import ndarray as nd

__all__ = [
    "HookHandle",
    "check_sha1",
    "clip_global_norm",
    "download",
    "shape_is_known",
    "split_and_load",
    "split_data",
]


def split_data(data: Any, num_slice: int, batch_axis: int = 0, even_split: bool = True) -> list[Any]:
    each, extra = divmod(data.shape[batch_axis], num_slice)
    if even_split and extra:
        raise ShapeError(
            f"split_data: axis {batch_axis} of shape {data.shape} does not divide into {num_slice} slices; "
            "pass even_split=False"
        )
    edges = [each * number + min(number, extra) for number in range(num_slice + 1)]
    if batch_axis == 0:
        return [data[begin:end] for begin, end in pairwise(edges)]
    return [nd.slice_axis(data, axis=batch_axis, begin=begin, end=end) for begin, end in pairwise(edges)]


def split_and_load(
    data: Any, ctx_list: Sequence[Any], batch_axis: int = 0, even_split: bool = True
) -> list[Any]:
    data = data if isinstance(data, nd.NDArray) else nd.array(data)
    parts = split_data(data, len(ctx_list), batch_axis, even_split) if len(ctx_list) > 1 else [data]
    return [part.as_in_context(context) for part, context in zip(parts, ctx_list, strict=True)]


def clip_global_norm(arrays: Sequence[Any], max_norm: float, check_isfinite: bool = True) -> Any:
    """Scale the arrays in place until their joint norm is at most `max_norm`. Returns what it was."""
    norm = nd.sqrt(
        nd.add_n(*[x.astype("float32").square().sum().as_in_context(arrays[0].context) for x in arrays])
    )
    value = norm.asscalar()
    if check_isfinite and not math.isfinite(value):
        warnings.warn(f"clip_global_norm: the norm is {value}, so the results are undefined", stacklevel=3)
    if value > max_norm:
        for x in arrays:
            x *= max_norm / (float(value) + 1e-8)
    return value if check_isfinite else norm


def shape_is_known(shape: Sequence[int] | None) -> bool:
    return bool(shape and all(shape))


def check_sha1(filename: PathLike, sha1_hash: str) -> bool:
    with reporting("read", filename), as_path("check_sha1", filename).open("rb") as file:
        return hashlib.file_digest(file, "sha1").hexdigest() == sha1_hash


def download(
    url: str,
    path: PathLike | None = None,
    overwrite: bool = False,
    sha1_hash: str | None = None,
    retries: int = 5,
    verify_ssl: bool = True,
) -> str:
    """The path to which MXNet would download, if the right file is there already. Nothing is fetched."""
    target = Path(path or "").expanduser()
    target = target / url.rpartition("/")[2] if target.is_dir() else target
    if overwrite or not target.is_file() or (sha1_hash and not check_sha1(target, sha1_hash)):
        raise MissingFileError(
            f"Treadle downloads nothing; save {url} as {target}, and do not pass overwrite"
        )
    return str(target)


class HookHandle:
    """Removes a hook: by `detach`, or at the end of a `with` block."""

    _hooks: dict[int, Callable[..., Any]]

    def attach(self, hooks_dict: dict[int, Callable[..., Any]], hook: Callable[..., Any]) -> Self:
        self._hooks, self._id = hooks_dict, id(hook)
        hooks_dict[self._id] = hook
        return self

    def detach(self) -> None:
        self._hooks.pop(self._id, None)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.detach()


explain_module(__name__)
