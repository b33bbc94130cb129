"""Compiled kernels on disk. Any fault here costs only a recompile."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

import platformdirs

from treadle import _settings
from treadle._errors import FileError
from treadle._system import is_private

MOST_BYTES = 1 << 28
TRIM_EVERY = 256
DISK_BLOCK = 4096
"""Most kernels are smaller, but take up this much."""
DIGEST = hashlib.sha256().digest_size


def folder() -> Path:
    try:
        return (_settings.current().cache_dir or platformdirs.user_cache_path("treadle")) / "kernels"
    except RuntimeError:
        raise FileError(
            "this user has no home folder, and so no kernel cache; set TREADLE_CACHE_DIR"
        ) from None


def entries() -> list[Path]:
    return list(folder().glob("*.kernel"))


def clear() -> None:
    for path in entries():
        path.unlink(missing_ok=True)


def _seal(key: str, code: bytes) -> bytes:
    """Covers the key too, so that one kernel cannot pass for another."""
    return hashlib.sha256(key.encode() + code).digest()


def read(key: str) -> bytes | None:
    """Kernels are machine code, so a file that another user could have written is no better than none."""
    with suppress(OSError), open(folder() / f"{key}.kernel", "rb") as file:
        if is_private(os.fstat(file.fileno())):
            seal, code = file.read(DIGEST), file.read()
            if seal == _seal(key, code):
                return code
    return None


def write(key: str, code: bytes) -> None:
    with suppress(OSError):
        folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        # Named like a kernel, so that one left by a killed process is trimmed in its turn.
        descriptor, temporary = tempfile.mkstemp(".kernel", dir=folder())
        try:
            with open(descriptor, "wb") as file:
                file.write(_seal(key, code) + code)
            os.replace(temporary, folder() / f"{key}.kernel")
        finally:
            Path(temporary).unlink(missing_ok=True)
        if int(key, 16) % TRIM_EVERY == 0:  # keys are hashes, so this needs no shared counter
            trim()


def trim() -> None:
    """Delete the oldest kernels beyond MOST_BYTES, while other processes may be doing the same."""
    found, total = [], 0
    for path in entries():
        with suppress(OSError):
            found.append((path.stat(), path))
    for status, path in sorted(found, key=lambda pair: -pair[0].st_mtime):
        total += status.st_size + -status.st_size % DISK_BLOCK
        if total > MOST_BYTES:
            with suppress(OSError):
                path.unlink()
