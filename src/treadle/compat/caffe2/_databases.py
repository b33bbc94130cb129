"""Caffe2's databases of keys and values: minidb, and LMDB through the `lmdb` package."""

import enum
import importlib
import importlib.util
import itertools
import os
import struct
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from treadle.compat._engine import ArgumentError, PathLike, UnsupportedError, as_path, replacing
from treadle.compat.caffe2._errors import DatabaseError, NetFormatError

Record = tuple[bytes, bytes]
_LENGTHS = struct.Struct("<ii")
"""A minidb file is a series of these, each followed by its key and its value."""
_AT_A_TIME = 1 << 22
"""The bytes that are read ahead, or held back. No file stays open in between."""


def kinds() -> list[str]:
    return ["minidb", *(["lmdb"] if importlib.util.find_spec("lmdb") else [])]


def _is_lmdb(kind: str) -> bool:
    if kind.lower() not in kinds():
        advice = (
            "needs `pip install lmdb`" if kind.lower() == "lmdb" else "is not implemented; use minidb or lmdb"
        )
        raise UnsupportedError(f"db_type {kind!r} {advice}")
    return kind.lower() == "lmdb"


@contextmanager
def using(action: str, path: PathLike) -> Iterator[Path]:
    """Caffe2 reports a bad file as a RuntimeError, and ours is an OSError too."""
    try:
        yield as_path("the database", path)
    except DatabaseError:
        raise
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno else error
        raise DatabaseError(f"cannot {action} {os.fspath(path)}: {cause}") from None


@contextmanager
def _environment(path: Path, **options: Any) -> Iterator[Any]:
    lmdb = importlib.import_module("lmdb")
    try:
        with lmdb.open(str(path), **options) as environment:
            # LMDB maps its file, and would crash on a page that is not there.
            size = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
            if (path / "data.mdb").stat().st_size < size:
                raise NetFormatError(f"{path} is cut off")
            yield environment
    except lmdb.Error as error:
        raise OSError(str(error)) from None


def _lmdb_records(path: Path, after: bytes | None) -> Iterator[tuple[Record, bytes]]:
    with _environment(path, readonly=True, lock=False) as environment, environment.begin() as transaction:
        cursor = transaction.cursor()
        if after is None or cursor.set_range(after + b"\0"):
            yield from (((key, value), key) for key, value in cursor)


def _minidb_records(path: Path, after: int | None) -> Iterator[tuple[Record, int]]:
    with path.open("rb") as file:
        size, place = os.fstat(file.fileno()).st_size, file.seek(after or 0)
        while header := file.read(_LENGTHS.size):
            key, value = _LENGTHS.unpack(header.ljust(_LENGTHS.size, b"\xff"))
            if min(key, value) < 1 or place + _LENGTHS.size + key + value > size:
                raise NetFormatError(f"{path} is cut off at byte {place}, or is no minidb")
            place += _LENGTHS.size + key + value
            yield (file.read(key), file.read(value)), place


def records(kind: str, path: PathLike) -> Iterator[Record]:
    """In the order of writing, or for LMDB in that of the keys."""
    read: Any = _lmdb_records if _is_lmdb(kind) else _minidb_records
    after = None
    while True:
        batch, size = [], 0
        with using("read", path) as source:
            found = read(source, after)
            for record, after in found:  # noqa: B007
                batch.append(record)
                if (size := size + sum(map(len, record))) > _AT_A_TIME:
                    found.close()
        yield from batch
        if size <= _AT_A_TIME:
            return


def _append(kind: str, path: Path, new: Iterable[Record]) -> None:
    if _is_lmdb(kind):
        new = list(new)
        used = sum(file.stat().st_size for file in path.glob("data.mdb"))
        room = 2 * used + sum(4 * (len(key) + len(value)) + 64 for key, value in new) + (1 << 20)
        with _environment(path, map_size=room) as environment, environment.begin(write=True) as transaction:
            transaction.cursor().putmulti(new)
        return
    with path.open("ab") as file:
        for key, value in new:
            file.writelines([_LENGTHS.pack(len(key), len(value)), key, value])


def create(kind: str, path: PathLike, new: Iterable[Record]) -> None:
    """A minidb file is replaced all at once. As in Caffe2, an LMDB folder must be new."""
    with using("write", path) as target:
        if _is_lmdb(kind):
            new = list(new)
            target.mkdir()
            _append(kind, target, new)
        else:
            with replacing(target) as draft:
                _append(kind, draft, new)


class Mode(enum.Enum):
    read, write, new = range(3)


class Cursor:
    def __init__(self, kind: str, path: PathLike) -> None:
        self._kind, self._path = kind, path
        self.seek_to_first()

    def seek_to_first(self) -> None:
        self._rest = records(self._kind, self._path)
        self.next()

    def next(self) -> None:
        self._record = list(itertools.islice(self._rest, 1))

    def valid(self) -> bool:
        return bool(self._record)

    def _current(self) -> Record:
        if not self._record:
            raise DatabaseError(f"there is no record left in {self._path}")
        return self._record[0]

    def key(self) -> bytes:
        return self._current()[0]

    def value(self) -> bytes:
        return self._current()[1]


class Transaction:
    """As in Caffe2, it commits when it is dropped."""

    def __init__(self, kind: str, path: PathLike) -> None:
        self._kind, self._path, self._size = kind, path, 0
        self._pending: list[Record] = []

    def put(self, key: str | bytes, value: str | bytes) -> None:
        key, value = (x.encode() if isinstance(x, str) else x for x in (key, value))
        if not key or not value:
            raise ArgumentError("a record needs a key and a value that are not empty")
        self._pending.append((key, value))
        self._size += len(key) + len(value)
        if self._size > _AT_A_TIME:
            self.commit()

    def commit(self) -> None:
        if self._pending:
            with using("write", self._path) as target:
                _append(self._kind, target, self._pending)
        self._pending, self._size = [], 0

    __del__ = commit


class Database:
    """`Mode.new` starts it afresh, and `Mode.write` adds to it."""

    def __init__(self, db_type: str, source: PathLike, mode: Mode) -> None:
        self._kind, self._path, self._mode = db_type, os.path.abspath(source), mode
        self._transactions = weakref.WeakSet[Transaction]()
        if mode is Mode.read:
            self.new_cursor()
        elif mode is Mode.new or not os.path.exists(source):
            create(db_type, source, [])

    def new_cursor(self) -> Cursor:
        return Cursor(self._kind, self._path)

    def new_transaction(self) -> Transaction:
        if self._mode is Mode.read:
            raise DatabaseError(f"{self._path} was opened with Mode.read")
        self._transactions.add(transaction := Transaction(self._kind, self._path))
        return transaction

    def close(self) -> None:
        for transaction in self._transactions:
            transaction.commit()
