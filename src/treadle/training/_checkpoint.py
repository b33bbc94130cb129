"""Checkpoints: the state dicts of several objects in one safetensors file.

Tensors are stored under their dotted paths. The header's `treadle.checkpoint` is the format version, and
its `treadle.state` is JSON for everything else, in which an object with one key tags what JSON lacks:
`{"tensor": name}`, `{"tuple": items}` or `{"dict": pairs}`.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any, Protocol

import numpy as np

from treadle import random
from treadle._errors import ArgumentError, ArgumentTypeError, FormatError, TreadleError
from treadle._tensor import files
from treadle._tensor.conversion import asarray
from treadle._tensor.files.paths import PathLike
from treadle._tensor.tensor import Tensor

VERSION = "1"
VERSION_KEY, STATE_KEY = "treadle.checkpoint", "treadle.state"

# A `load_state_dict`, which may be the user's, trusts its argument to be what `state_dict` gave.
_WRONG_FORM = (AttributeError, LookupError, TypeError, ValueError)


class Stateful(Protocol):
    def state_dict(self) -> Any: ...

    def load_state_dict(self, state: Any, /) -> Any: ...


def save_checkpoint(path: PathLike, /, **entries: Any) -> None:
    """Save `tr.random`'s state and each entry: `model=model, optimizer=optimizer, epoch=3`, say.

    An entry is an object with a `state_dict`, or tensors, numbers and strings in lists, tuples and dicts.
    The file is replaced all at once, so a run that is killed leaves the old one or the new one.
    """
    tensors: dict[str, Any] = {}
    states = {name: x.state_dict() if hasattr(x, "state_dict") else x for name, x in entries.items()}
    encoded = {name: _encode(state, name, tensors) for name, state in states.items()}
    text = json.dumps([_encode(random.get_state(), "", tensors), list(encoded.items())])
    files.save_with_metadata(path, tensors, {VERSION_KEY: VERSION, STATE_KEY: text})


def load_checkpoint(
    path: PathLike, /, *, restore_random: bool = True, **objects: Stateful | None
) -> dict[str, Any]:
    """Restore each object from the entry of its name, and return the other entries.

    If the file or any entry is wrong, nothing changes.
    """
    random_state, entries = _read(path)
    given = {name: x for name, x in objects.items() if x is not None}
    for name, x in given.items():
        if not hasattr(x, "load_state_dict"):
            raise ArgumentTypeError(
                f"load_checkpoint: {name} has no load_state_dict; take it from the result"
            )
        if entries.get(name) is None:
            held = ", ".join(key for key, entry in entries.items() if entry is not None)
            raise ArgumentError(f"load_checkpoint: {path} has no entry {name!r}; it holds {held}")
    before = {name: x.state_dict() for name, x in given.items()}  # a schedule's load reaches its optimizer
    with ExitStack() as undo:
        for name, x in given.items():
            undo.callback(x.load_state_dict, before[name])  # first, as a user's may fail halfway
            try:
                x.load_state_dict(entries.pop(name))
            except TreadleError as error:
                raise type(error)(f"load_checkpoint: {name!r} in {path}: {error}") from None
            except _WRONG_FORM as error:
                raise FormatError(
                    f"load_checkpoint: {name!r} in {path} is not the state of a {type(x).__name__}: {error!r}"
                ) from error
        if restore_random:
            random.set_state(random_state)
        undo.pop_all()
    return entries


def _encode(value: Any, path: str, tensors: dict[str, Any]) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        while path in tensors:  # keys with dots in them can spell one path twice
            path += "_"
        tensors[path] = value
        return {"tensor": path}
    if isinstance(value, Mapping):
        pairs = [(key, f"{path}.{key}", x) for key, x in value.items()]
        return {"dict": [[_encode(key, at, tensors), _encode(x, at, tensors)] for key, at, x in pairs]}
    if isinstance(value, list | tuple):
        items = [_encode(x, f"{path}.{number}", tensors) for number, x in enumerate(value)]
        return items if isinstance(value, list) else {"tuple": items}
    plain = value.item() if isinstance(value, np.generic) else value
    if not isinstance(plain, int | float | str | None):
        raise ArgumentTypeError(
            f"save_checkpoint: {path} is a {type(value).__name__}; "
            "only tensors, numbers and strings, in lists, tuples and dicts, can be saved"
        )
    return plain


def _read(path: PathLike) -> tuple[Any, dict[str, Any]]:
    tensors, metadata = files.load_with_metadata(path)
    if VERSION_KEY not in metadata:
        raise FormatError(f"load_checkpoint: {path} is not a checkpoint; read plain weights with tr.load")
    if metadata[VERSION_KEY] != VERSION:
        raise FormatError(
            f"load_checkpoint: {path} has format version {metadata[VERSION_KEY]}, "
            f"and this Treadle reads version {VERSION}; upgrade it"
        )
    # Tensors are copied, because the next save replaces the file that they are mapped from.
    readers: dict[str, Any] = {
        "tensor": lambda name: asarray(tensors[name].numpy()),
        "tuple": tuple,
        "dict": dict,
    }

    def untag(tagged: dict[str, Any]) -> Any:
        ((tag, content),) = tagged.items()
        return readers[tag](content)

    try:
        random_state, entries = json.loads(metadata[STATE_KEY], object_hook=untag)
        if not all(isinstance(name, str) for name, _ in entries):
            raise ValueError("an entry has no name")
        return random_state, dict(entries)
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FormatError(f"load_checkpoint: {path} is damaged: {error!r}") from None
