"""Replacing a file all at once, or not at all."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from treadle._system import names
from treadle._tensor.files.paths import PathLike, reporting


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield an empty file to write, which takes the place of `path` if the block succeeds.

    Whoever has the old file open or mapped keeps its contents. Permissions stay, and a symbolic link keeps
    pointing where it did. The temporary file has the same suffix, for writers that choose a format by it.
    """
    with reporting("write", path):
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".treadle-{secrets.token_hex(8)}{Path(path).suffix}")
        mode = _permissions(target)
        draft.touch(0o666 if mode is None else mode, exist_ok=False)
        try:
            mode = stat.S_IMODE(draft.stat().st_mode) if mode is None else mode
            yield draft
            with draft.open("r+b") as written:
                os.fsync(written.fileno())  # or a power cut could keep the new name, but not the data
            draft.chmod(mode)
            names.replace(draft, target)
        finally:
            names.remove(draft)


def _permissions(target: Path) -> int | None:
    """A rename would succeed on a device or a write-protected file, so those are refused here."""
    try:
        mode = target.stat().st_mode
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(mode):
        raise OSError(errno.EINVAL, "it is a folder or a device, not a file")
    if not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, "it is write-protected")
    return stat.S_IMODE(mode)
