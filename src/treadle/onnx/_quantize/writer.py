"""Writing the nodes that replace a graph's. Scales are float32, so half floats are cast on the way."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper

from treadle._graph.dtypes import DType, float32
from treadle._storage import Array
from treadle.onnx._quantize.draft import Draft


class Writer:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.nodes: list[NodeProto] = []

    def emit(self, operator: str, *inputs: str, **attributes: Any) -> str:
        output = self.draft.fresh(f"{inputs[0].partition('@')[0]}@{operator}")
        self.nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def emit_like(self, node: NodeProto, *inputs: str) -> str:
        """The same operator, name and attributes, on other inputs."""
        output = self.emit(node.op_type, *inputs)
        self.nodes[-1].name = node.name
        self.nodes[-1].attribute.extend(node.attribute)
        return output

    def widened(self, name: str, dtype: DType) -> str:
        return name if dtype == float32 else self.emit("Cast", name, to=TensorProto.FLOAT)

    def narrowed(self, name: str, dtype: DType) -> str:
        code = helper.np_dtype_to_tensor_dtype(dtype)
        return name if dtype == float32 else self.emit("Cast", name, to=code)

    def finish(self, name: str, dtype: DType) -> None:
        """Make the last node's result the value that the old graph had under `name`."""
        self.narrowed(self.nodes[-1].output[0], dtype)
        self.nodes[-1].output[0] = name

    def store(self, name: str, *parts: Array) -> list[str]:
        """The levels of a weight, its scale and perhaps its zero, as constants."""
        self.draft.has_levels = True
        roles = zip(("levels", "scale", "zero"), parts, strict=False)
        return [self.draft.add(f"{name}@{role}", part) for role, part in roles]

    def by_channel(self, name: str, levels: Array, scale: Array, axis: int) -> str:
        # onnxruntime takes its integer kernels only if the zero is spelled out.
        parts = self.store(name, levels, scale, np.zeros(scale.shape, levels.dtype))
        return self.emit("DequantizeLinear", *parts, axis=axis % levels.ndim)
