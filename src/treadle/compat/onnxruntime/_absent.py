"""Names that a client may import, annotate with and derive from, but not use."""

from typing import Any, NoReturn

from treadle._errors import SpellingError, UnsupportedError
from treadle.compat._gaps import lacking


class _StandIn(type):
    _path: str
    _remedy: str

    def __call__(cls, *args: Any, **kwargs: Any) -> NoReturn:
        raise UnsupportedError(f"{lacking(cls._path)}. {cls._remedy}")

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise SpellingError(lacking(f"{cls._path}.{name}"))
        return stand_in(f"{cls._path}.{name}", cls._remedy)


def stand_in(path: str, remedy: str) -> type:
    """It serves for a class, a function or a module: calling it, or any member of it, raises."""
    module, _, name = path.rpartition(".")
    return _StandIn(name, (), {"_path": path, "_remedy": remedy, "__module__": module})
