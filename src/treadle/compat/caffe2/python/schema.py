"""Records: named fields, each of which is a blob. Only scalars and structs are here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentError, SpellingError
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.python import core, workspace

__all__ = ["FeedRecord", "FetchRecord", "Field", "NewRecord", "Scalar", "Struct", "from_blob_list"]


class Field:
    def _leaves(self) -> list[tuple[str, Scalar]]:
        raise NotImplementedError

    def _holding(self, blobs: Iterator[Any]) -> Field:
        raise NotImplementedError

    def field_names(self) -> list[str]:
        return [name for name, _ in self._leaves()]

    def field_types(self) -> list[Any]:
        return [leaf.dtype for _, leaf in self._leaves()]

    def field_blobs(self) -> list[Any]:
        return [leaf.get() for _, leaf in self._leaves()]

    def has_blobs(self) -> bool:
        return all(leaf._blob is not None for _, leaf in self._leaves())


class Scalar(Field):
    def __init__(self, dtype: Any = None, blob: Any = None) -> None:
        self.dtype, self._blob = np.dtype(np.void if dtype is None else dtype), blob

    def _leaves(self) -> list[tuple[str, Scalar]]:
        return [("", self)]

    def _holding(self, blobs: Iterator[Any]) -> Field:
        return Scalar(self.dtype, next(blobs))

    def get(self) -> Any:
        if self._blob is None:
            raise ArgumentError("this field has no blob; NewRecord gives it one")
        return self._blob

    __call__ = get


class Struct(Field):
    def __init__(self, *fields: tuple[str, Any]) -> None:
        self.fields = {name: x if isinstance(x, Field) else Scalar(x) for name, x in fields}
        if len(self.fields) < len(fields):
            raise ArgumentError(f"Struct: a name is repeated in {[name for name, _ in fields]}")

    def _leaves(self) -> list[tuple[str, Scalar]]:
        return [
            (f"{name}:{rest}" if rest else name, leaf)
            for name, x in self.fields.items()
            for rest, leaf in x._leaves()
        ]

    def _holding(self, blobs: Iterator[Any]) -> Field:
        return Struct(*[(name, x._holding(blobs)) for name, x in self.fields.items()])

    def __getitem__(self, name: str) -> Field:
        return self.fields[name]

    def __getattr__(self, name: str) -> Field:
        if name not in vars(self).get("fields", ()):
            raise SpellingError(f"the Struct has no field {name!r}")
        return self.fields[name]


def from_blob_list(schema: Field, values: Sequence[Any]) -> Field:
    if len(values) != len(names := schema.field_names()):
        raise ArgumentError(f"the fields {names} need as many values, not {len(values)}")
    return schema._holding(iter(values))


def NewRecord(net: core.Net, schema: Field) -> Field:
    return from_blob_list(
        schema, [net.NextScopedBlob(name or "unnamed_scalar") for name in schema.field_names()]
    )


def FeedRecord(blob_record: Field, arrays: Field | Iterable[Any]) -> None:
    for blob, value in zip(
        blob_record.field_blobs(), arrays.field_blobs() if isinstance(arrays, Field) else arrays, strict=True
    ):
        workspace.FeedBlob(blob, value)


def FetchRecord(blob_record: Field) -> Field:
    return from_blob_list(blob_record, workspace.FetchBlobs(blob_record.field_blobs()))


explain_module(__name__)
