"""An optimizer's states as bytes. We write a .params file, and also read MXNet's pickles, as plain data."""

from __future__ import annotations

import copy
import io
import json
import pickle
import struct
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from treadle import FormatError
from treadle.compat._engine import PathLike, UnsupportedError, printable
from treadle.compat.mxnet import lr_scheduler
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.ndarray._files import MAGIC
from treadle.compat.mxnet.optimizer._base import Index, Optimizer

_PLAIN = bool | int | float | str | None
_DAMAGE = (
    AttributeError,
    EOFError,
    LookupError,
    RecursionError,
    TypeError,
    ValueError,
    pickle.PickleError,
    struct.error,
)
_LINKS = ("param_dict", "sym_info", "_all_index_update_counts")


class Flat(list[nd.NDArray]):
    """A state's arrays, from a file that has no layout. A weight's float32 copy comes last."""


@dataclass
class Settings:
    """An optimizer's or a scheduler's attributes, and the name of its class if that is known."""

    kind: str | None
    attributes: dict[str, Any]


def save(path: PathLike, states: dict[Index, Any], optimizer: Optimizer | None) -> None:
    arrays: dict[str, nd.NDArray] = {}

    def spelled(value: Any) -> Any:
        if isinstance(value, nd.NDArray):
            arrays[name := str(len(arrays))] = value
            return {"array": name}
        if isinstance(value, dict):
            return {"dict": [[spelled(key), spelled(x)] for key, x in value.items()]}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": list(map(spelled, value))}
        if isinstance(value, np.generic | _PLAIN):
            return value.item() if isinstance(value, np.generic) else value
        raise UnsupportedError(f"an optimizer's state cannot be saved with a {type(value).__name__} in it")

    def described(owner: Any) -> Any:
        """What is not plain data is left out: the object that loads these has its own."""
        found = {}
        for name, value in getattr(owner, "__dict__", {}).items():
            if name == "lr_scheduler" and value is not None:
                found[name] = described(value)
            elif name not in _LINKS and _is_data(value):
                found[name] = spelled(value)
        return {"settings": [type(owner).__name__, found]}

    layout = json.dumps({"tuple": [spelled(states), optimizer and described(optimizer)]}).encode()
    arrays["layout"] = nd.array(np.frombuffer(layout, np.uint8), dtype=np.uint8)
    nd.save(path, arrays)


def dumps(states: dict[Index, Any], optimizer: Optimizer | None) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, "states"), states, optimizer)
        return path.read_bytes()


def _is_data(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_data, value.items() if isinstance(value, dict) else value))
    return isinstance(value, nd.NDArray | np.generic | _PLAIN)


def loads(data: bytes) -> tuple[dict[Index, Any], Settings | None]:
    try:
        states, settings = _from_pickle(data) if data.startswith(pickle.PROTO) else _from_params(data)
        if not isinstance(states, dict) or not isinstance(settings, Settings | None):
            raise TypeError("they hold something else")
    except _DAMAGE as error:
        raise FormatError(f"these {len(data)} bytes are not an optimizer's whole states: {error}") from None
    return states, settings


def _from_params(data: bytes) -> Any:
    arrays = nd.load_frombuffer(data)

    def read(entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        ((kind, body),) = entry.items()
        if kind == "array":
            return arrays[body]
        if kind == "settings":
            return Settings(body[0], {name: read(x) for name, x in body[1].items()})
        if kind == "dict":
            return {read(key): read(x) for key, x in body}
        return {"list": list, "tuple": tuple}[kind](map(read, body))

    if "layout" in arrays:
        return read(json.loads(arrays["layout"].asnumpy().tobytes()))
    # Release 0.1 wrote arrays named INDEX.NUMBER, and the count of each index's updates.
    counts = {index: n for index, n in enumerate(arrays.pop("counts").asnumpy().tolist()) if n >= 0}
    states = {index: Flat() for index in counts}
    for name, x in arrays.items():
        states.setdefault(int(name.partition(".")[0]), Flat()).append(x)
    return states, Settings(None, {"_index_update_count": counts, "num_update": max([0, *counts.values()])})


class _Inert:
    """Stands for any class or function that a pickle names. It only keeps what it is given."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Unpickler(pickle._Unpickler):  # the one in C would allocate as much as a file tells it to
    def find_class(self, module: str, name: str) -> Any:
        return type(name, (_Inert,), {})


def _from_pickle(data: bytes) -> Any:
    seen: dict[int, Any] = {}

    def read(value: Any) -> Any:
        if id(value) not in seen:
            seen[id(value)] = converted(value)
        return seen[id(value)]

    def converted(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: read(x) for key, x in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(read, value))
        if not isinstance(value, _Inert):
            return value
        kind = type(value).__name__
        if kind == "NDArray":
            handle = value.state["handle"]
            raw = handle.arguments[0] if isinstance(handle, _Inert) else handle
            raw = raw.encode("latin-1") if isinstance(raw, str) else raw
            return nd.load_frombuffer(struct.pack("<3Q", MAGIC, 0, 1) + raw + bytes(8))[0]
        if kind == "scalar":
            return np.frombuffer(value.arguments[1], value.arguments[0].arguments[0]).item()
        return Settings(kind, {k: read(x) for k, x in (value.state or {}).items() if k not in _LINKS})

    found = read(_Unpickler(io.BytesIO(data), encoding="latin-1").load())
    return found if isinstance(found, tuple) else (found, None)


def restored(owner: Any, settings: Settings | None) -> Any:
    """A copy of an optimizer or a scheduler, with the saved attributes."""
    if settings is None:
        return owner
    if settings.kind not in (None, type(owner).__name__):
        raise FormatError(
            f"that of {printable(str(settings.kind))} is not the state of {type(owner).__name__}"
        )
    twin = copy.copy(owner)
    vars(twin).update(vars(owner))
    for name, value in settings.attributes.items():
        if name == "lr_scheduler" and isinstance(value, Settings):
            value = _scheduler(owner.lr_scheduler, value)
        if not (isinstance(value, Settings) or callable(getattr(type(owner), name, None))):
            vars(twin)[name] = value
    return twin


def _scheduler(present: Any, saved: Settings) -> Any:
    """One of our schedulers is made anew. A user's own must be in place already."""
    if type(present).__name__ != saved.kind and saved.kind in lr_scheduler.__all__:
        present = object.__new__(getattr(lr_scheduler, saved.kind))
    return restored(present, saved)
