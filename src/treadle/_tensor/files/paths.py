"""File names from users, and the operating system's complaints about them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from treadle._errors import ArgumentError, ArgumentTypeError, FileError, MissingFileError, TreadleError

PathLike = str | os.PathLike[str]


def as_path(name: str, path: PathLike) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"{name}: needs the path of a file, not a {type(path).__name__}")
    if "\0" in str(path):
        raise ArgumentError(f"{name}: the path {str(path)!r} holds a null character")
    return Path(path)


def check_target(option: str, target: Path | None, sources: Iterable[Path]) -> None:
    """Refuse a target that is one of `sources`, under any name."""
    # A save resolves the path in this way, and so gets through "missing/../model.onnx".
    if target is None or not os.path.exists(real := os.path.realpath(target)):
        return
    for source in sources:
        if os.path.exists(source) and os.path.samefile(source, real):
            raise ArgumentError(
                f"{option}: writing {target} would replace {source}, which is an input; save to another file"
            )


@contextmanager
def reporting(action: str, path: PathLike) -> Iterator[None]:
    """Turn an OSError into one of ours, about `path` rather than some temporary file."""
    try:
        yield
    except TreadleError:
        raise
    except OSError as error:
        kind = MissingFileError if isinstance(error, FileNotFoundError) else FileError
        message = f"cannot {action} {os.fspath(path)}: {error.strerror or error}"
        raise (kind(error.errno, message) if error.errno else kind(message)) from None
