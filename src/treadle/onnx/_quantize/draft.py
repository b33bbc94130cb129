"""A model that is being rewritten."""

import hashlib
import itertools
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, inliner, numpy_helper

from treadle._graph import dtypes
from treadle._storage import Array
from treadle.onnx._arrays import ArrayReader, declared_dtype
from treadle.onnx._export.files import save
from treadle.onnx._interpreter import cut
from treadle.onnx._loading import model_of
from treadle.onnx._model import Model
from treadle.onnx._nibbles import stored_bytes
from treadle.onnx._quantize import graphs
from treadle.onnx._quantize.graphs import attribute, kind, retain
from treadle.onnx._quantize.opsets import upgraded
from treadle.onnx._support import require_support
from treadle.onnx._wire import BLOCK_KEY

_FLOATS = (dtypes.float32, *dtypes.HALVES)


class Draft:
    """No two values share a name, even in different subgraphs, and no function is left to call.

    All constants are arrays in `weights`, outside the protobuf, which thus stays under its limit of 2 GB.
    """

    def __init__(self, source: ModelProto, arrays: ArrayReader, opset: int) -> None:
        require_support(cut(model_of(source, arrays).graph))
        self.weights: dict[str, Array] = {}
        self.has_levels = False
        self._by_content: dict[object, str] = {}
        self._model = ModelProto()
        self._model.CopyFrom(source)
        if not source.opset_import:
            self._model.opset_import.add(version=1)
        self._model.ir_version = max(
            source.ir_version, helper.find_min_ir_version_for([helper.make_opsetid("", opset)])
        )
        if source.functions:
            self._model = inliner.inline_local_functions(self._model)
        self._gather(arrays)
        if source.ir_version < 4:  # which had to list every initializer as an input
            retain(self.graph.input, (x for x in self.graph.input if x.name not in self.weights))
        self._model = upgraded(self._model, self.weights, opset)
        self._gather(arrays)
        self._uses = graphs.uses(self.graph)
        self._makers = {x.output[0]: x for graph in graphs.walk(self.graph) for x in graph.node}

    @property
    def graph(self) -> GraphProto:
        return self._model.graph

    def fresh(self, stem: str) -> str:
        names = itertools.chain([stem], (f"{stem}_{number}" for number in itertools.count(2)))
        self._names.add(name := next(name for name in names if name not in self._names))
        return name

    def add(self, stem: str, array: Array) -> str:
        """The name of a new constant. Equal ones are stored once, so that shared weights stay shared."""
        key = array.dtype, array.shape, hashlib.sha256(stored_bytes(array).data).digest()
        if key not in self._by_content:
            self._by_content[key] = self.fresh(stem)
            self.weights[self._by_content[key]] = array
        return self._by_content[key]

    def floats(self, name: str) -> Array | None:
        """The value of a constant that can be quantized: finite floats of at most 32 bits."""
        array = self.constant(name)
        usable = array is not None and array.dtype in _FLOATS and array.size and np.isfinite(array).all()
        return array if usable else None

    def constant(self, name: str) -> Array | None:
        """It sees through the nodes with which exporters tie, turn and widen weights."""
        node = self._makers.get(name)
        if name in self.weights or node is None or kind(node) not in ("Identity", "Transpose", "Cast"):
            return self.weights.get(name)
        if (array := self.constant(node.input[0])) is None or kind(node) == "Identity":
            return array
        if kind(node) == "Transpose":
            return array.transpose(attribute(node, "perm", None))
        dtype = declared_dtype(attribute(node, "to", None))
        return array.astype(dtype) if array.dtype in _FLOATS and dtype in _FLOATS else None

    def loaded(self, nodes: list[NodeProto]) -> Model:
        """The model as it stands, with more nodes, ready to run. It shares the weights."""
        model = ModelProto()
        model.CopyFrom(self._model)
        model.graph.node.extend(nodes)
        texts = {name: x for name, x in self.weights.items() if x.dtype.hasobject}
        model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in texts.items())
        numbers = {name: x for name, x in self.weights.items() if name not in texts}
        for number, (name, array) in enumerate(numbers.items()):
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            tensor = model.graph.initializer.add(name=name, data_type=code, dims=array.shape)
            tensor.external_data.add(key=BLOCK_KEY, value=str(number))
        return model_of(model, ArrayReader([stored_bytes(array) for array in numbers.values()]))

    def save(self, path: Path) -> None:
        graphs.tidy(self.graph)
        uses = graphs.uses(self.graph)
        # An input with a default can no longer be fed once its value has gone into other constants.
        fixed = {name for name in self.weights if uses[name] < self._uses[name]}
        retain(self.graph.input, (x for x in self.graph.input if x.name not in fixed))
        uses.update(x.name for x in self.graph.input)
        save(self._model, {name: array for name, array in self.weights.items() if uses[name]}, path)

    def _gather(self, arrays: ArrayReader) -> None:
        graphs.tidy(self.graph)
        self._names = {name for x in graphs.walk(self.graph) for name in graphs.definitions(x)}
        self._names.update(self.weights)
        self._hoist(self.graph, arrays, {}, set())

    def _hoist(
        self, graph: GraphProto, arrays: ArrayReader, outer: Mapping[str, str], seen: set[str]
    ) -> None:
        """Move a graph's constants to `weights`, and rename the values whose names were `seen` before."""
        own = {name: self.fresh(name) if name in seen else name for name in graphs.definitions(graph)}
        seen.update(own)
        names = {**outer, **own}
        self.weights |= {own[x.name]: arrays.dense(x) for x in graph.initializer}
        self.weights |= {own[x.values.name]: arrays.sparse(x) for x in graph.sparse_initializer}
        del graph.initializer[:], graph.sparse_initializer[:]
        for declared in *graph.input, *graph.output, *graph.value_info:
            declared.name = names.get(declared.name, declared.name)
        for node in graph.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]
            for x in node.attribute:
                if x.HasField("g"):
                    self._hoist(x.g, arrays, names, seen)
                elif x.HasField("t") or x.HasField("sparse_tensor"):
                    array = arrays.dense(x.t) if x.HasField("t") else arrays.sparse(x.sparse_tensor)
                    if kind(node) == "Constant":
                        self.weights[node.output[0]] = array
                    else:  # its data may lie in the old model's files
                        x.t.CopyFrom(numpy_helper.from_array(array))
        retain(graph.node, (x for x in graph.node if x.output[0] not in self.weights))
        for declared in graph.output:
            if graph is not self.graph and declared.name in self.weights:  # a subgraph must make its outputs
                constant, declared.name = declared.name, self.fresh(declared.name)
                graph.node.append(helper.make_node("Identity", [constant], [declared.name]))
