"""Replacing and deleting a file that may be mapped. Windows does neither directly, but it will move one."""

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path


def replace(source: Path, target: Path) -> None:
    try:
        os.replace(source, target)
    except PermissionError:
        if sys.platform != "win32" or not target.is_file():
            raise
        replace_in_two_moves(source, target)


def replace_in_two_moves(source: Path, target: Path) -> None:
    aside = target.with_name(f".treadle-{secrets.token_hex(8)}.old")
    try:
        os.rename(target, aside)
        os.rename(source, target)
    finally:
        if aside.exists() and not target.exists():
            os.rename(aside, target)
    with suppress(OSError):  # the new file is in place, whatever becomes of the old one
        remove(aside)


def remove(path: Path) -> None:
    """If it exists. On Windows its name lasts until nothing maps it, however the process ends."""
    with suppress(FileNotFoundError):
        if sys.platform == "win32":
            os.close(os.open(path, os.O_RDONLY | os.O_TEMPORARY))
        else:
            path.unlink()
