"""Tensors in .npy, .npz and .safetensors files, and in PyTorch's."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

from treadle._errors import ArgumentError, ArgumentTypeError, FormatError
from treadle._interrupts import import_whole
from treadle._tensor.conversion import asarray
from treadle._tensor.devices import choose_device
from treadle._tensor.files import archives
from treadle._tensor.files.atomic import replacing
from treadle._tensor.files.contents import contents
from treadle._tensor.files.formats import HEAD, Format, identify
from treadle._tensor.files.npy import read_npy, read_npz, write_npy, write_npz
from treadle._tensor.files.paths import PathLike, as_path, reporting
from treadle._tensor.files.safetensors import read_safetensors, write_safetensors
from treadle._tensor.files.shards import read_index
from treadle._tensor.functions.calls import explained
from treadle._tensor.jit import eval
from treadle._tensor.tensor import Tensor

__all__ = ["load", "load_with_metadata", "save", "save_with_metadata", "sources"]


@explained
def load(path: PathLike) -> Any:
    """The tensor in an .npy file, a dict of those in an .npz or .safetensors file, or what PyTorch saved.

    A PyTorch file may hold only tensors and plain containers, and runs no code. For a checkpoint in shards,
    pass its .index.json.

    The file is read at once if it fits what is left of `memory_limit`. Otherwise it is mapped, and using its
    tensors after it has been written over raises. Writing to the tensors never changes it.
    """
    return load_with_metadata(path)[0]


@explained
def save(path: PathLike, value: Any) -> None:
    """Write a tensor to .npy, or a dict of tensors to .npz or .safetensors, as the suffix says.

    The file is replaced all at once, so it may be the one that the tensors were loaded from.
    """
    if isinstance(value, str | os.PathLike):
        raise ArgumentTypeError(f"save: the path comes first, as in save({os.fspath(value)!r}, value)")
    if hasattr(value, "state_dict"):
        raise ArgumentTypeError(f"save: cannot store a {type(value).__name__}; pass its .state_dict()")
    path = as_path("save", path)
    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        save_with_metadata(path, value, None)
    elif suffix == ".npz":
        eval(tensors := _tensors(value))
        with replacing(path) as draft:
            write_npz(draft, tensors)
    elif suffix == ".npy":
        if isinstance(value, Mapping):
            raise ArgumentTypeError(
                "save: an .npy file holds one tensor; for a dict use .npz or .safetensors"
            )
        with replacing(path) as draft:
            write_npy(draft, asarray(value))
    else:
        raise ArgumentError(f"save: {path} must end in .npy, .npz or .safetensors, which chooses the format")


def load_with_metadata(path: PathLike) -> tuple[Any, dict[str, str]]:
    """What `load` gives, and the text in a safetensors header."""
    path, device = as_path("load", path), choose_device(None)
    with _opened(path) as (file, kind):
        if kind != "index":
            return _read(str(path), file, kind, device)
        homes = read_index(path, file)
    shards: dict[Path, Any] = {}
    metadata: dict[str, str] = {}
    for shard in dict.fromkeys(homes.values()):
        with _opened(shard) as (file, kind):
            shards[shard], text = (None, {}) if kind == "index" else _read(str(shard), file, kind, device)
        metadata |= text
    for name, shard in homes.items():
        if not isinstance(shards[shard], dict) or name not in shards[shard]:
            raise FormatError(f"load: {path} says that {name!r} is in {shard}, but it is not")
    return {name: shards[shard][name] for name, shard in homes.items()}, metadata


def sources(path: Path) -> set[Path]:
    """The files that `load` would read."""
    with _opened(path) as (file, kind):
        return {path, *(read_index(path, file).values() if kind == "index" else ())}


@contextmanager
def _opened(path: Path) -> Iterator[tuple[BufferedReader, Format]]:
    with reporting("read", path), path.open("rb") as file:
        yield file, identify(str(path), path.suffix.lower(), file.peek(HEAD)[:HEAD])


def _read(where: str, file: BufferedReader, kind: Format, device: str) -> tuple[Any, dict[str, str]]:
    metadata: dict[str, str] = {}
    if kind == "npy":
        return Tensor(read_npy(where, contents(file)), device), metadata
    if kind == "pickles":
        return import_whole(f"{__name__}.pytorch").read_stream(where, file, device), metadata
    if kind == "safetensors":
        nodes, metadata = read_safetensors(where, contents(file))
    else:
        with archives.opened(where, file) as archive:
            if pickles := [name for name in archive.members if name.endswith("/data.pkl")]:
                folder = min(pickles, key=len).removesuffix("/data.pkl")
                return import_whole(f"{__name__}.pytorch").read_archive(archive, folder, device), metadata
            nodes = read_npz(archive)
    return {name: Tensor(node, device) for name, node in nodes.items()}, metadata


def save_with_metadata(
    path: PathLike, tensors: Mapping[str, Any], metadata: Mapping[str, str] | None
) -> None:
    """Write safetensors, whatever the suffix, with text in the header."""
    with replacing(as_path("save", path)) as draft:
        write_safetensors(draft, _tensors(tensors), metadata)


def _tensors(values: Mapping[str, Any]) -> dict[str, Tensor]:
    if not isinstance(values, Mapping):
        raise ArgumentTypeError(
            f"save: this format holds a dict of tensors, not a {type(values).__name__}; name it, or use .npy"
        )
    tensors = {}
    for name, value in values.items():
        if not isinstance(name, str):
            raise ArgumentTypeError(f"save: names must be strings, not {name!r}")
        try:
            name.encode()
            tensors[name] = asarray(value)
        except ValueError as error:
            raise ArgumentTypeError(
                f"save: cannot store {name!r}, a {type(value).__name__}: {error}"
            ) from None
    return tensors
