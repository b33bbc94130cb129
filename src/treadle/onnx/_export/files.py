"""Saving a model, with its weights inside it or beside it."""

import os
import secrets
from collections.abc import Mapping
from pathlib import Path

from onnx import ModelProto, TensorProto, helper, numpy_helper

from treadle._storage import Array
from treadle._system.names import remove
from treadle._tensor.files.atomic import replacing
from treadle.onnx._nibbles import stored_bytes, stored_size

MOST_INLINE_BYTES = (1 << 31) - (1 << 20)
"""Protobuf's limit, less room for the initializers' names and shapes."""
EXTERNAL_FROM = 1 << 10
ALIGNMENT = 1 << 12
"""ONNX asks for offsets that are whole pages, so that runtimes can map them."""


def with_weights(skeleton: ModelProto, weights: Mapping[str, Array]) -> ModelProto:
    model = ModelProto()
    model.CopyFrom(skeleton)
    for name, array in weights.items():
        model.graph.initializer.add().CopyFrom(numpy_helper.from_array(array, name))
    return model


def data_path_of(path: str | os.PathLike[str]) -> Path:
    """Where the weights go if the model cannot hold them."""
    return Path(f"{os.fspath(path)}.data")


def save(skeleton: ModelProto, weights: Mapping[str, Array], path: str | os.PathLike[str]) -> None:
    data_path = data_path_of(path)
    if skeleton.ByteSize() + sum(map(stored_size, weights.values())) <= MOST_INLINE_BYTES:
        with replacing(path) as draft:
            draft.write_bytes(with_weights(skeleton, weights).SerializeToString())
    elif os.path.exists(path) and os.path.exists(data_path):
        # Two files cannot be replaced at once, and the old model must never meet the new weights.
        # So the model first moves to data of another name, which frees the lasting one.
        interim = data_path.with_suffix(f".{secrets.token_hex(4)}.data")
        _save_pair(skeleton, weights, path, interim)
        _save_pair(skeleton, weights, path, data_path)
        remove(interim)
    else:
        _save_pair(skeleton, weights, path, data_path)


def _save_pair(
    skeleton: ModelProto, weights: Mapping[str, Array], path: str | os.PathLike[str], data_path: Path
) -> None:
    """The data takes its place first, and then the model that names it."""
    with replacing(path) as draft:
        model = with_weights(skeleton, {name: x for name, x in weights.items() if x.nbytes < EXTERNAL_FROM})
        with replacing(data_path) as data_draft, data_draft.open("wb") as data:
            for name, array in weights.items():
                if array.nbytes >= EXTERNAL_FROM:
                    data.write(bytes(-data.tell() % ALIGNMENT))
                    model.graph.initializer.append(_external(name, array, data_path.name, data.tell()))
                    data.write(stored_bytes(array).data)
            draft.write_bytes(model.SerializeToString())


def _external(name: str, array: Array, location: str, offset: int) -> TensorProto:
    data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, data_type=data_type, dims=array.shape, data_location=TensorProto.EXTERNAL)
    for key, value in {"location": location, "offset": offset, "length": stored_size(array)}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor
