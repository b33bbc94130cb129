"""Settings: defaults, `TREADLE_<NAME>` variables, and the `settings` context manager."""

import functools
import os
import re
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from treadle._context_variables import Change
from treadle._errors import ArgumentError, DeviceError
from treadle._system import usable_cores, usable_memory

DEVICES = ("cpu", "reference", "cuda")
MOST_THREADS = 1024


@dataclass(frozen=True, slots=True)
class Settings:
    device: str = "cpu"
    threads: int = field(default_factory=usable_cores)
    compile: str = "auto"
    fast_algorithms: bool = True
    cache_dir: Path | None = None
    memory_limit: int = field(default_factory=lambda: usable_memory() // 2)
    spill_dir: Path | None = None


def parse_device(value: object) -> str:
    if value == "cuda:0":
        return "cuda"
    if value not in DEVICES:
        raise DeviceError(f"invalid backend name: device {value!r} is not one of {', '.join(DEVICES)}")
    return DEVICES[DEVICES.index(str(value))]


def _threads(value: object) -> int:
    if not str(value).isdecimal() or not 1 <= int(str(value)) <= MOST_THREADS:
        raise ArgumentError(f"threads must be an integer from 1 to {MOST_THREADS}, not {value!r}")
    return int(str(value))


def _compile(value: object) -> str:
    if value not in ("auto", "always"):
        raise ArgumentError(f"compile must be 'auto' or 'always', not {value!r}")
    return str(value)


def _fast_algorithms(value: object) -> bool:
    if str(value).lower() not in ("true", "1", "false", "0"):
        raise ArgumentError(f"fast_algorithms must be true or false, not {value!r}")
    return str(value).lower() in ("true", "1")


def _memory_limit(value: object) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([kmgt])(i?))?b?", str(value).strip().lower())
    if not match:
        raise ArgumentError(f"memory_limit must be a number of bytes or a size like '2GB', not {value!r}")
    number, prefix, binary = match.groups()
    return int(float(number) * (1024 if binary else 1000) ** " kmgt".index(prefix or " "))


def _folder(value: Any) -> Path:
    try:
        return Path(value).expanduser().absolute()
    except RuntimeError:
        raise ArgumentError(f"{os.fspath(value)!r} names a home folder, but there is none") from None


_PARSERS: dict[str, Callable[[Any], Any]] = {
    "device": parse_device,
    "threads": _threads,
    "compile": _compile,
    "fast_algorithms": _fast_algorithms,
    "cache_dir": _folder,
    "memory_limit": _memory_limit,
    "spill_dir": _folder,
}
_override: ContextVar[Settings | None] = ContextVar("treadle.settings", default=None)


@functools.cache
def _defaults() -> Settings:
    texts = {name: os.environ.get(f"TREADLE_{name.upper()}") for name in _PARSERS}
    return Settings(**{name: _PARSERS[name](text) for name, text in texts.items() if text})


def current() -> Settings:
    return _override.get() or _defaults()


class Scope(Change[Any]):
    """Changes that hold within a `with` block, or during each call of a decorated function."""

    _used = True  # for one whose making was cut short

    def __init__(self, changes: dict[str, Any]) -> None:
        super().__init__(_override, None)
        self._changes, self._used = changes, False

    def _next_value(self) -> Settings:
        self._used = True
        return replace(current(), **self._changes)

    def __call__(self, function: Any) -> Any:
        self._used = True
        return super().__call__(function)

    def _recreate_cm(self) -> "Scope":
        return Scope(self._changes)

    def __del__(self) -> None:
        if not self._used:
            warnings.warn(
                "tr.settings(...) changes nothing outside a `with` block; or else set TREADLE_<NAME>",
                stacklevel=2,
            )


def settings(
    *,
    device: str | None = None,
    threads: int | None = None,
    compile: str | None = None,
    fast_algorithms: bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    memory_limit: int | str | None = None,
    spill_dir: str | os.PathLike[str] | None = None,
) -> Scope:
    """Change settings for this thread, within a `with` block. Those left out stay as they are.

    Each default can be set by an environment variable: `threads` by `TREADLE_THREADS`, and so on.
    """
    given = locals()
    return Scope({name: parse(given[name]) for name, parse in _PARSERS.items() if given[name] is not None})
