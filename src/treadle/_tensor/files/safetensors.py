"""The safetensors format. Its library can neither read nor write it without a copy."""

import json
from collections.abc import Mapping
from pathlib import Path

from treadle._errors import ArgumentError, DTypeError, FormatError, printable
from treadle._graph import dtypes
from treadle._graph.node import Node
from treadle._storage import Array
from treadle._tensor.files.contents import by_name, node_at, section
from treadle._tensor.files.writing import write_tensors
from treadle._tensor.tensor import Tensor

METADATA = "__metadata__"

_DTYPES = {"BOOL": dtypes.bool_, "BF16": dtypes.bfloat16, "C64": dtypes.complex64} | {
    f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype for dtype in dtypes.NUMBERS if dtype != dtypes.bfloat16
}


def read_safetensors(where: str, data: Array) -> tuple[dict[str, Node], dict[str, str]]:
    length = int.from_bytes(section(where, data, 0, 8).tobytes(), "little")
    text = section(where, data, 8, length).tobytes()
    try:
        header = json.loads(text, object_pairs_hook=lambda pairs: by_name(where, pairs))
        metadata = dict(header.pop(METADATA, None) or {})
        entries = [
            (name, str(x["dtype"]), tuple(x["shape"]), range(*x["data_offsets"]))
            for name, x in header.items()
        ]
    except FormatError:
        raise
    except (ValueError, TypeError, KeyError, RecursionError) as error:
        raise FormatError(f"load: {where} has a damaged header: {error!r}") from None
    if not all(isinstance(text, str) for text in metadata.values()):
        raise FormatError(f"load: {where} has a damaged header: its metadata must be strings")
    section(where, data, 8 + length, max((span.stop for *_, span in entries), default=0))
    nodes = {}
    for name, code, shape, span in entries:
        if code not in _DTYPES:
            raise DTypeError(
                f"load: {name!r} in {where} holds {printable(code)}, which is none of {', '.join(_DTYPES)}"
            )
        nodes[name] = node_at(f"{name!r} in {where}", data, 8 + length + span.start, shape, _DTYPES[code])
        if span.start < 0 or span.stop - span.start != nodes[name].nbytes:
            raise FormatError(
                f"load: {where} is damaged: bytes {span.start} to {span.stop} do not fit {name!r}"
            )
    return nodes, metadata


def write_safetensors(path: Path, tensors: Mapping[str, Tensor], metadata: Mapping[str, str] | None) -> None:
    if METADATA in tensors:
        raise ArgumentError(f"save: safetensors reserves the name {METADATA!r}; rename it, or use .npz")
    codes = {dtype: code for code, dtype in _DTYPES.items()}
    if wide := [name for name, x in tensors.items() if x.dtype not in codes]:
        raise DTypeError(
            f"save: safetensors has no {tensors[wide[0]].dtype}, which {wide[0]!r} is; cast it, or use .npz"
        )
    header: dict[str, object] = {METADATA: dict(metadata)} if metadata else {}
    # The format allows no gaps, so only this order aligns every tensor.
    names, start = sorted(tensors, key=lambda name: -tensors[name].itemsize), 0
    header |= dict.fromkeys(tensors)
    for name in names:
        x = tensors[name]
        header[name] = {"dtype": codes[x.dtype], "shape": x.shape, "data_offsets": [start, start + x.nbytes]}
        start += x.nbytes
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(8 + len(text)) % 64)
    write_tensors(path, len(text).to_bytes(8, "little") + text, [tensors[name] for name in names])
