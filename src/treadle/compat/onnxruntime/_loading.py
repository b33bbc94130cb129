"""Reading a model as its SessionOptions say, and writing it out again for `optimized_model_filepath`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path

from onnx import GraphProto, ModelProto, TensorProto, numpy_helper

from treadle._errors import FormatError, TreadleError, UnsupportedError
from treadle._storage import Array
from treadle.compat.onnxruntime import _diagnosis
from treadle.compat.onnxruntime import _exceptions as theirs
from treadle.compat.onnxruntime._exceptions import recast
from treadle.compat.onnxruntime._options import SessionOptions
from treadle.onnx import _files
from treadle.onnx._arrays import ArrayReader, declared_dtype
from treadle.onnx._export import files

_REFUSED = {
    ("session.load_model_format", "ORT"): "Treadle reads no .ort file",
    ("session.save_model_format", "ORT"): "Treadle writes no .ort file",
    ("session.disable_cpu_ep_fallback", "1"): "the CPU is the only provider",
    ("session.debug_layout_transformation", "1"): "Treadle writes no model between its passes",
    ("session.collect_node_memory_stats_to_file", None): "Treadle's nodes have no memory of their own",
    ("ep.context_enable", "1"): "Treadle keeps compiled kernels in its cache, not in a model",
}
"""The entries whose effect a user would miss. None stands for any value."""
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_SAVED_DATA = "session.optimized_model_external_initializers_file_name"
_SAVED_DATA_FROM = "session.optimized_model_external_initializers_min_size_in_bytes"


def read(source: _files.Source, options: SessionOptions) -> tuple[ModelProto, ArrayReader]:
    """The model with its dimensions overridden, and a reader that prefers the options' initializers."""
    for (key, value), reason in _REFUSED.items():
        if (given := options._entries.get(key)) and value in (None, given):
            raise recast(UnsupportedError(f"{key}={given!r} is not supported: {reason}"), theirs.Fail)
    try:
        proto, arrays = _files.read(source)
    except TreadleError as error:
        raise _diagnosis.of_reading(error) from None
    if options._sizes or options._denoted_sizes:
        proto = _copy(proto) if proto is source else proto
        _override_sizes(proto.graph, options)
    return proto, _Supplied(arrays, proto.graph, options)


def _copy(proto: ModelProto) -> ModelProto:
    other = ModelProto()
    other.CopyFrom(proto)
    return other


def _override_sizes(graph: GraphProto, options: SessionOptions) -> None:
    for value in (*graph.input, *graph.output):
        for axis in value.type.tensor_type.shape.dim:
            sizes = {options._sizes.get(axis.dim_param), options._denoted_sizes.get(axis.denotation.lower())}
            for size in sizes:
                if size is None:
                    continue
                if axis.HasField("dim_value") and axis.dim_value not in (size, -1):
                    raise theirs.InvalidArgument._saying(
                        f"an axis of {value.name!r} has size {axis.dim_value}, so it cannot be given {size}"
                    )
                axis.dim_value = size


def apply_own_settings(proto: ModelProto, options: SessionOptions) -> None:
    """Take the options that a model keeps under `ort_config`."""
    for entry in proto.metadata_props:
        if entry.key == "ort_config":
            try:
                for name, value in json.loads(entry.value).get("session_options", {}).items():
                    if name in ("enable_profiling", "inter_op_num_threads", "intra_op_num_threads"):
                        setattr(options, name, value)
                    elif name in ("execution_mode", "graph_optimization_level"):
                        setattr(options, name, type(getattr(options, name))(value))
            except (AttributeError, RecursionError, TypeError, ValueError) as error:
                raise recast(FormatError(f"the model's ort_config is wrong: {error}"), theirs.Fail) from None


class _Supplied(ArrayReader):
    def __init__(self, reader: ArrayReader, graph: GraphProto, options: SessionOptions) -> None:
        folder = options._entries.get(_DATA_FOLDER)
        super().__init__(reader._blocks, Path(folder, "model").absolute() if folder else reader._path)
        self._files.update(options._files)
        self._values = options._initializers | options._external_initializers
        self._tensors = {x.name: x for x in graph.initializer if x.name in self._values}
        for name in options._external_initializers:
            if name not in self._tensors or self._tensors[name].data_location != TensorProto.EXTERNAL:
                raise theirs.Fail._saying(f"the model has no initializer {name!r} in external data")

    def dense(self, proto: TensorProto) -> Array:
        if self._tensors.get(proto.name) is not proto:
            return super().dense(proto)
        array, dtype = self._values[proto.name]._tensor(), declared_dtype(proto.data_type)
        if (array.dtype, array.shape) != (dtype, tuple(proto.dims)):
            raise theirs.Fail._saying(
                f"initializer {proto.name!r} is {dtype}{list(proto.dims)}, "
                f"but the one added is {array.dtype}{list(array.shape)}"
            )
        return array


def save(proto: ModelProto, arrays: ArrayReader, options: SessionOptions) -> None:
    """Treadle's optimizations live in its plans, so this is the model that was read, with all its data."""
    path, entries = options.optimized_model_filepath, options._entries
    if path.lower().endswith(".ort") and entries.get("session.save_model_format") != "ONNX":
        raise theirs.NotImplemented._saying(f"Treadle writes no .ort file, as {path!r} would be; use .onnx")
    data = entries.get(_SAVED_DATA)
    if data and (os.path.basename(data) != data or data == os.path.basename(path)):
        raise theirs.InvalidArgument._saying(f"{_SAVED_DATA} must name a file beside the model, not {data!r}")
    least = entries.get(_SAVED_DATA_FROM, "0")
    if not least.isdecimal():
        raise theirs.InvalidArgument._saying(f"{_SAVED_DATA_FROM} must be a number, not {least!r}")
    skeleton = _copy(proto)
    del skeleton.graph.initializer[:]
    for tensor in _files._tensors_in(skeleton):
        if tensor.external_data:
            tensor.CopyFrom(numpy_helper.from_array(arrays.dense(tensor), tensor.name))
    weights = {x.name: arrays.dense(x) for x in proto.graph.initializer}
    inside = {name: x for name, x in weights.items() if x.dtype.hasobject or x.nbytes < int(least)}
    try:
        _write(
            files.with_weights(skeleton, inside),
            {n: x for n, x in weights.items() if n not in inside},
            path,
            data,
        )
    except TreadleError as error:
        raise recast(error, theirs.InvalidArgument) from None


def _write(skeleton: ModelProto, weights: Mapping[str, Array], path: str, data: str | None) -> None:
    if data:
        files._save_pair(skeleton, weights, path, Path(path).with_name(data))
    else:
        files.save(skeleton, weights, path)
