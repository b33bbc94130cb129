"""Reading and writing .rec files, and the .idx files that give random access to them.

A record is one or more parts. Each is a marker, a word that holds its role and length, and its bytes, padded
to a multiple of four. The writer splits a record wherever it contains the marker at such a multiple.
"""

from __future__ import annotations

import numbers
import os
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np

import treadle as tr
from treadle import FormatError
from treadle.compat._engine import (
    ArgumentError,
    BoundsError,
    FileError,
    PathLike,
    as_path,
    reporting,
)
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet._operators.pixels import stored
from treadle.compat.mxnet._pictures import decode, encode

__all__ = ["IRHeader", "MXIndexedRecordIO", "MXRecordIO", "pack", "pack_img", "unpack", "unpack_img"]

_MARKER = struct.pack("<I", 0xCED7230A)
_PART = struct.Struct("<4sI")
_WHOLE, _FIRST, _MIDDLE, _LAST = range(4)
_LENGTH_BITS = 29
_HEADER = struct.Struct("<IfQQ")


class MXRecordIO(Partial):
    """The records of a file, in order. `flag` is "r" or "w"."""

    def __init__(self, uri: PathLike, flag: str) -> None:
        if flag not in ("r", "w"):
            raise ArgumentError(f"{type(self).__name__}: flag must be 'r' or 'w', not {flag!r}")
        self.uri, self.flag, self.writable = as_path(type(self).__name__, uri), flag, flag == "w"
        self.is_open = False
        self.open()

    def open(self) -> None:
        self.close()
        with reporting("open", self.uri):
            self._file = self.uri.open(f"{self.flag}b", buffering=0)
        self._process, self._position, self._lock = os.getpid(), 0, threading.RLock()
        self.is_open = True
        if not self.writable and self._file.read(len(_MARKER)) not in (b"", _MARKER):
            self.close()
            raise FormatError(f"{self.uri} is not a RecordIO file: it does not start with the record marker")

    def close(self) -> None:
        if getattr(self, "is_open", False):
            self.is_open = False
            self._file.close()

    __del__ = close

    def reset(self) -> None:
        """Go back to the first record. A file that is being written is emptied."""
        self.open()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._require("pickle", writable=False)
        return type(self), self._arguments()

    def _arguments(self) -> tuple[Any, ...]:
        return self.uri, self.flag

    def _require(self, action: str, writable: bool) -> None:
        if not self.is_open or self.writable != writable:
            state = f"open with flag {self.flag!r}" if self.is_open else "closed"
            raise FileError(f"cannot {action} {self.uri}: it is {state}")
        if self._process != os.getpid() and not writable:  # a forked process shares its parent's offset
            position = self._position
            MXRecordIO.open(self)
            self._position = position

    def tell(self) -> int:
        return self._position

    def read(self) -> bytes | None:
        """The next record, or None after the last."""
        self._require("read", writable=False)
        with self._lock, reporting("read", self.uri):
            size = os.fstat(self._file.fileno()).st_size
            if self._position >= size:
                return None
            self._file.seek(self._position)
            parts: list[bytes] = []
            role = _FIRST
            while role in (_FIRST, _MIDDLE):
                role, length = self._part_header(size, (_MIDDLE, _LAST) if parts else (_WHOLE, _FIRST))
                parts.append(self._file.read(length + -length % 4)[:length])
            self._position = self._file.tell()
            return _MARKER.join(parts)

    def _read_at(self, offset: int) -> bytes:
        with self._lock:
            self._position = offset
            if (record := self.read()) is None:
                raise FormatError(f"{self.uri} is cut off before the record at {offset}")
            return record

    def _offsets(self) -> Iterator[int]:
        """Where each record starts. Only the headers are read."""
        with self._lock, reporting("read", self.uri):
            size, start, role = os.fstat(self._file.fileno()).st_size, 0, _WHOLE
            while (start := self._file.seek(start)) < size or role in (_FIRST, _MIDDLE):
                role, length = self._part_header(
                    size, (_WHOLE, _FIRST) if role in (_WHOLE, _LAST) else (_MIDDLE, _LAST)
                )
                if role in (_WHOLE, _FIRST):
                    yield start
                start += _PART.size + length + -length % 4

    def _part_header(self, size: int, roles: tuple[int, int]) -> tuple[int, int]:
        """The role and the length."""
        start = self._file.tell()
        if start + _PART.size > size:
            raise FormatError(f"{self.uri} is cut off: it has {size} bytes, and a record is due at {start}")
        marker, word = _PART.unpack(self._file.read(_PART.size))
        role, length = divmod(word, 1 << _LENGTH_BITS)
        if marker != _MARKER or role not in roles:
            raise FormatError(
                f"{self.uri} has no record at byte {start}: it is damaged, or the index is wrong"
            )
        if start + _PART.size + length + -length % 4 > size:
            raise FormatError(f"{self.uri} is cut off: it ends within the {length}-byte record at {start}")
        return role, length

    def write(self, buf: bytes) -> None:
        self._require("write", writable=True)
        if len(buf) >> _LENGTH_BITS:
            raise ArgumentError(f"write: a record holds less than 512 MiB, not {len(buf)} bytes")
        words = np.frombuffer(buf, "V4", len(buf) // 4)
        cuts = [4 * int(word) for word in np.flatnonzero(words == np.void(_MARKER))]
        parts = [buf[start + 4 : stop] for start, stop in zip([-4, *cuts], [*cuts, len(buf)], strict=True)]
        roles = [_FIRST, *[_MIDDLE] * (len(cuts) - 1), _LAST] if cuts else [_WHOLE]
        rest = b"".join(
            _PART.pack(_MARKER, role << _LENGTH_BITS | len(part)) + part + bytes(-len(part) % 4)
            for role, part in zip(roles, parts, strict=True)
        )
        with reporting("write", self.uri):
            while rest:
                rest = rest[self._file.write(rest) :]
        self._position = self._file.tell()


class MXIndexedRecordIO(MXRecordIO):
    """Records by key. Each line of the index is a key, a tab, and the offset of its record."""

    def __init__(
        self, idx_path: PathLike, uri: PathLike, flag: str, key_type: Callable[[Any], Any] = int
    ) -> None:
        self.idx_path, self.key_type = as_path("MXIndexedRecordIO", idx_path), key_type
        super().__init__(uri, flag)

    def _arguments(self) -> tuple[Any, ...]:
        return self.idx_path, self.uri, self.flag, self.key_type

    def open(self) -> None:
        self.idx: dict[Any, int] = {}
        self.keys: list[Any] = []
        with reporting("open", self.idx_path):
            if self.writable:
                self.idx_path.write_bytes(b"")
            else:
                self._read_index()
        super().open()
        if self.idx:  # a download that stopped early is found now, not hours into training
            self._position = max(self.idx.values())
            if self.read() is None:
                raise FormatError(f"{self.uri} is cut off before the last record that {self.idx_path} lists")
            self._position = 0
        elif not self.writable and self.read() is not None:
            raise FormatError(f"{self.idx_path} is empty, but {self.uri} has records; make the index again")

    def _read_index(self) -> None:
        with self.idx_path.open(encoding="utf-8-sig", errors="replace") as lines:
            for number, line in enumerate(lines, 1):
                if line.isspace():
                    continue
                try:
                    name, offset = line.strip().rsplit(None, 1)
                    key = self.key_type(name)
                    if not offset.isdecimal():
                        raise ValueError
                except ValueError:
                    raise FormatError(
                        f"{self.idx_path}: line {number} should be a key and an offset, not {line[:40]!r}"
                    ) from None
                self.idx[key] = int(offset)
                self.keys.append(key)

    def seek(self, idx: Any) -> None:
        self._require("read", writable=False)
        if idx not in self.idx:
            raise _MissingKeyError(
                f"{self.idx_path} has no key {idx!r}; `keys` lists the {len(self.idx)} it has"
            )
        self._position = self.idx[idx]

    def read_idx(self, idx: Any) -> bytes | None:
        with self._lock:
            self.seek(idx)
            return self.read()

    def write_idx(self, idx: Any, buf: bytes) -> None:
        key, offset = self.key_type(idx), self.tell()
        self.write(buf)
        with reporting("write", self.idx_path), self.idx_path.open("a", encoding="utf-8") as lines:
            lines.write(f"{key}\t{offset}\n")
        self.idx[key] = offset
        self.keys.append(key)


class _MissingKeyError(BoundsError, KeyError):
    pass


class IRHeader(NamedTuple):
    """What precedes an image. `flag` counts the labels, or is 0 where `label` is one number."""

    flag: int
    label: Any
    id: int
    id2: int


def pack(header: tuple[int, Any, int, int], s: bytes) -> bytes:
    _, label, first, second = header
    if isinstance(label, numbers.Real):
        return _HEADER.pack(0, label, first, second) + s
    labels = np.asarray(label, "<f4")
    return _HEADER.pack(labels.size, 0, first, second) + labels.tobytes() + s


def unpack(s: bytes) -> tuple[IRHeader, bytes]:
    """A record's header, and the bytes after it."""
    header = IRHeader(*_HEADER.unpack_from(s)) if len(s) >= _HEADER.size else None
    if header is None or len(s) < (end := _HEADER.size + 4 * header.flag):
        raise FormatError(f"unpack: a record of {len(s)} bytes is too short for its header and labels")
    if header.flag:
        header = header._replace(label=np.frombuffer(s, "<f4", header.flag, _HEADER.size))
    return header, s[end:]


def unpack_img(s: bytes, iscolor: int = -1) -> tuple[IRHeader, np.ndarray[Any, Any]]:
    """A header and its image, in OpenCV's order: BGR. `iscolor` is 1, 0 for grey, or -1 for as stored."""
    header, encoded = unpack(s)
    return header, _other_order(decode("unpack_img", encoded, iscolor))


def pack_img(header: tuple[int, Any, int, int], img: Any, quality: int = 95, img_fmt: str = ".jpg") -> bytes:
    """A record of an image whose colours are in OpenCV's order."""
    pixels = stored(tr.asarray(np.asarray(img), tr.float32), np.uint8, rounded=True).numpy()
    pixels = pixels[..., 0] if pixels.shape[2:] == (1,) else pixels
    return pack(header, encode("pack_img", _other_order(pixels), img_fmt, quality))


def _other_order(image: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """Between RGB and BGR."""
    return image[..., [2, 1, 0, 3][: image.shape[2]]] if image.shape[2:] in ((3,), (4,)) else image


explain_module(__name__)
