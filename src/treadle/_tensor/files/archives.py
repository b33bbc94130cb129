"""ZIP archives, whose members are read under the memory budget."""

import io
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from treadle._errors import FormatError, printable
from treadle._storage import Array, memory
from treadle._storage.reading import contents, fill, fits
from treadle._tensor.files.contents import by_name, section

LOCAL_HEADER = struct.Struct("<26xHH")
"""The fixed part of a member's local header, which ends with the lengths of its name and its extra fields."""
FINDER_FOLDER = "__MACOSX/"
"""Where macOS adds files of its own to an archive."""
_MOST_GROWTH = {zipfile.ZIP_STORED: 1, zipfile.ZIP_DEFLATED: 1032}  # the two usual methods, at their best


class Archive:
    """One that fits the budget is unpacked, which aligns each member and lets it be freed alone."""

    def __init__(self, where: str, file: io.BufferedReader, directory: zipfile.ZipFile) -> None:
        self.where, self.size, self._directory = where, os.fstat(file.fileno()).st_size, directory
        found = [
            (member.filename, member)
            for member in directory.infolist()
            if not member.filename.endswith("/") and not member.filename.startswith(FINDER_FOLDER)
        ]
        if sum(member.compress_size for _, member in found) > self.size:
            raise zipfile.BadZipFile("its members claim more bytes than it has")
        for _, member in found:
            self._check(member)
        self.members = by_name(where, found)
        file.seek(0)
        self._mapped = None if fits(self.size) else contents(file)

    def describe(self, name: str) -> str:
        return f"{printable(name)} in {self.where}"

    def _check(self, member: zipfile.ZipInfo) -> None:
        if member.compress_type not in _MOST_GROWTH:
            raise FormatError(
                f"load: {self.describe(member.filename)} is compressed by a method other than deflate; "
                "unpack it first"
            )
        possible = member.file_size <= member.compress_size * _MOST_GROWTH[member.compress_type]
        if not possible or member.header_offset not in range(self.size):
            raise zipfile.BadZipFile(f"{member.filename!r} has an impossible size or offset")

    def read(self, name: str) -> Array:
        member, data = self.members[name], self._mapped
        with self._directory.open(member) as stream:  # which checks the local header
            if (
                data is None
                or member.compress_type != zipfile.ZIP_STORED
                or member.file_size < memory.COUNT_FROM
            ):
                return unpacked(cast(io.BufferedIOBase, stream), member.file_size)
        header_size = LOCAL_HEADER.size + sum(LOCAL_HEADER.unpack_from(data.data, member.header_offset))
        return section(self.describe(name), data, member.header_offset + header_size, member.file_size)


@contextmanager
def opened(where: str, file: io.BufferedReader) -> Iterator[Archive]:
    try:
        with zipfile.ZipFile(file) as directory:
            yield Archive(where, file, directory)
    except (zipfile.BadZipFile, zlib.error, EOFError, UnicodeDecodeError, RuntimeError) as error:
        raise FormatError(f"load: {where} is a truncated or damaged archive: {error}") from None


def unpacked(stream: io.BufferedIOBase, size: int) -> Array:
    """A small archive can hold a thousand times its size, so this keeps to the memory budget."""
    data = memory.allocate(size)
    if fill(data, stream) < size:
        raise EOFError("a member ends early")
    return data
