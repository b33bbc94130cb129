"""Integers of 4 bits: two to a byte in a file, and one to a byte in memory."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from onnx import TensorProto, helper

from treadle._graph.dtypes import DType
from treadle._storage import Array
from treadle.onnx._model import Graph, Weight

INT4, UINT4 = map(helper.tensor_dtype_to_np_dtype, (TensorProto.INT4, TensorProto.UINT4))
HOLDERS: dict[DType, DType] = {INT4: np.dtype(np.int8), UINT4: np.dtype(np.uint8)}
"""An array from `unpacked` has the same values when viewed as its holder."""

_GATHER = "com.microsoft.GatherBlockQuantized"
_READERS = {"DequantizeLinear": (0, 2), _GATHER: (0, 3)}
"""The inputs to which it makes no difference how wide the integers are."""


def unpacked(data: Array, count: int, dtype: DType) -> Array:
    if len(data) != (count + 1) // 2:
        raise ValueError(f"it has {len(data):,} bytes")
    values = np.stack([data << 4, data], axis=1).reshape(-1)[:count].view(HOLDERS[dtype])
    values >>= 4  # which extends the sign
    return values.view(dtype)


def stored_size(array: Array) -> int:
    return (array.size + 1) // 2 if array.dtype in HOLDERS else array.nbytes


def stored_bytes(array: Array) -> Array:
    """Any array as a file holds it."""
    data = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if array.dtype not in HOLDERS:
        return data
    pairs = data[::2] & 15
    pairs[: len(data) // 2] |= data[1::2] << 4
    return pairs


def widened(graph: Graph) -> Graph:
    """With bytes for the 4-bit weights that are only dequantized. The others stay, to be refused."""
    narrow = {name: x.array for name, x in graph.weights.items() if x.array.dtype in HOLDERS}
    if not narrow:
        return graph
    others = set(_other_uses(graph))
    # A gather takes uint8 to be packed. All values of 4 bits fit int8.
    tables = {name for part in graph.walk() for x in part.nodes if x.operator == _GATHER for name in x.inputs}
    holders = {name: np.int8 if name in tables else HOLDERS[x.dtype] for name, x in narrow.items()}
    wide = {name: Weight(x.view(holders[name])) for name, x in narrow.items() if name not in others}
    return replace(graph, weights={**graph.weights, **wide})


def _other_uses(graph: Graph) -> Iterator[str]:
    yield from (declared.name for declared in graph.outputs)
    for node in graph.nodes:
        allowed = _READERS.get(node.operator, ())
        yield from (name for position, name in enumerate(node.inputs) if position not in allowed)
        for inner in node.subgraphs:
            yield from set(_other_uses(inner)).intersection(inner.captures)
