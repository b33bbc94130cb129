"""Values on their way into a graph and out of it.

A user has arrays of any element type, lists, dicts and None. A plan takes and gives a tree of plain arrays.
In that *bare* form, a coded tensor is `{dtype: codes}` and a map is `Entries`, so a plan remembers the
types of its results along with their outline.
"""

from typing import Any, NamedTuple

import numpy as np

from treadle._storage import Array
from treadle.onnx._nibbles import WIDTHS
from treadle.onnx._strings import as_strings, as_text, table
from treadle.onnx._values import NARROW, Coded, Maps, Value, coded, holder_of


class Entries(NamedTuple):
    keys: Any
    values: Any


def encoded(feed: Any) -> Any:
    """The bare form of what `_feeds.as_feed` gives."""
    if isinstance(feed, list):
        return list(map(encoded, feed))
    if isinstance(feed, Entries):
        return Entries(*map(encoded, feed))
    if feed is None or not (feed.dtype.hasobject or feed.dtype in NARROW):
        return feed
    return {feed.dtype: codes_for(feed)}


def codes_for(array: Array) -> Array:
    if array.dtype.hasobject:
        texts = array.ravel().tolist()
        return (
            table()
            .encode(texts if {str} >= set(map(type, texts)) else map(as_text, texts))
            .reshape(array.shape)
        )
    # The spare bits of a narrow integer need not extend its sign.
    integral = array.dtype in WIDTHS and "int" in array.dtype.name
    return array.astype(holder_of(array.dtype)) if integral else array.view(holder_of(array.dtype))


def decoded(bare: Any) -> Any:
    """What a user is given for a result."""
    if isinstance(bare, list):
        return list(map(decoded, bare))
    if isinstance(bare, Entries):
        keys, values = decoded(bare.keys).tolist(), decoded(bare.values)
        if keys != sorted(keys):  # as onnxruntime gives them, whose clients read `values()` by position
            order = sorted(range(len(keys)), key=keys.__getitem__)
            keys, values = sorted(keys), values[..., order]
        maps = [dict(zip(keys, row)) for row in np.atleast_2d(values).tolist()]  # noqa: B905  # it is hot
        return maps if values.ndim == 2 else maps[0]
    if not isinstance(bare, dict):
        return bare
    [(dtype, codes)] = bare.items()
    if dtype.hasobject:
        return as_strings(table().decode(codes)).reshape(codes.shape)
    return codes.astype(dtype) if "int" in dtype.name else codes.view(dtype)


def dressed(bare: Any) -> Value:
    """The value that a bare tree of tensors stands for."""
    if isinstance(bare, list):
        return list(map(dressed, bare))
    if isinstance(bare, Entries):
        return Maps(*map(dressed, bare))  # type: ignore[arg-type]
    if isinstance(bare, dict):
        [(dtype, codes)] = bare.items()
        bare = coded(codes, dtype)
    return bare  # type: ignore[no-any-return]


def bared(value: Value) -> Any:
    if isinstance(value, list):
        return list(map(bared, value))
    if isinstance(value, Maps):
        return Entries(bared(value.keys), bared(value.values))
    return {value.dtype: value.codes} if isinstance(value, Coded) else value
