"""Quantizing weights, for which no data is needed."""

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto

from treadle._graph.dtypes import DType, float32
from treadle._storage import Array
from treadle.onnx._quantize import levels
from treadle.onnx._quantize.draft import Draft
from treadle.onnx._quantize.graphs import attribute, kind, operand, retain, subgraphs
from treadle.onnx._quantize.writer import Writer

FEWEST_ELEMENTS = 1 << 10
"""A smaller weight would save less than its new nodes take."""

_CHANNELS = {
    "Conv": {1: 0},
    "ConvTranspose": {1: 1},
    "Gemm": {0: 0},
    "MatMul": {0: -2, 1: -1},
    **{name: {1: 1, 2: 1} for name in ("GRU", "LSTM", "RNN")},
}
"""For each input that may be a weight, the axis that gets a scale for each slice."""


def quantize_weights(draft: Draft, graph: GraphProto, *, blocked: bool) -> None:
    writer = _WeightWriter(draft, blocked, inner=graph is not draft.graph)
    for node in graph.node:
        for inner in subgraphs(node):
            quantize_weights(draft, inner, blocked=blocked)
        writer.rewrite(node)
    retain(graph.node, writer.nodes)


def matrix_of(node: NodeProto, weight: Array) -> Array:
    """What a MatMul or Gemm multiplies by, with the summed axis first."""
    matrix = weight.T if attribute(node, "transB", 0) else weight
    scaled: Array = np.multiply(matrix, attribute(node, "alpha", 1.0), dtype=float32, order="C")
    return scaled


class _WeightWriter(Writer):
    def __init__(self, draft: Draft, blocked: bool, inner: bool) -> None:
        super().__init__(draft)
        self._blocked = blocked
        # Spelled 0, it makes onnxruntime repack the weight, which fails for one outside the subgraph.
        self._summed_axis = -2 if inner else 0
        self._inputs: dict[tuple[str, int], list[str]] = {}
        """The levels, scale and zero of each activation that a product reads, turned or not."""

    def rewrite(self, node: NodeProto) -> None:
        operator = kind(node)
        weight = self._large(node.input[1]) if operator in ("Gemm", "MatMul") else None
        table = self._large(node.input[0]) if operator == "Gather" else None
        if weight is not None and weight.ndim == 2:
            self._product(node, weight)
        elif table is not None and attribute(node, "axis", 0) % table.ndim == 0:
            self._lookup(node, table)
        else:
            self._dequantize_operands(node)

    def _dequantize_operands(self, node: NodeProto) -> None:
        for position, axis in _CHANNELS.get(kind(node), {}).items():
            if (weight := self._large(name := node.input[position])) is not None:
                parts = levels.per_channel(weight.astype(float32, copy=False), axis, levels.FULL)
                node.input[position] = self.narrowed(self.by_channel(name, *parts, axis), weight.dtype)
        self.nodes.append(node)

    def _large(self, name: str) -> Array | None:
        array = self.draft.floats(name)
        return array if array is not None and array.ndim > 1 and array.size >= FEWEST_ELEMENTS else None

    def _product(self, node: NodeProto, weight: Array) -> None:
        matrix, dtype = matrix_of(node, weight), weight.dtype
        if self._blocked:
            parts = self.store(node.input[1], *levels.per_block(matrix))
            restored = self.emit("DequantizeLinear", *parts, axis=self._summed_axis, block_size=levels.BLOCK)
            y = self.emit("MatMul", self._left(node, dtype), restored, name=node.name)
        else:
            x, x_scale, x_zero = self._left_levels(node, dtype)
            w, w_scale = self.store(node.input[1], *levels.per_channel(matrix, 1, levels.PAIRED))
            sums = self.emit("MatMulInteger", x, w, x_zero, name=node.name)
            y = self.emit(
                "Mul", self.emit("Cast", sums, to=TensorProto.FLOAT), self.emit("Mul", x_scale, w_scale)
            )
        if operand(node, 2) and (beta := attribute(node, "beta", 1.0)):
            bias = self.widened(node.input[2], dtype)
            if beta != 1:
                bias = self.emit("Mul", bias, self.draft.add("beta", np.array(beta, float32)))
            self.emit("Add", y, bias)
        self.finish(node.output[0], dtype)

    def _left(self, node: NodeProto, dtype: DType) -> str:
        x = self.widened(node.input[0], dtype)
        return self.emit("Transpose", x, perm=[1, 0]) if attribute(node, "transA", 0) else x

    def _left_levels(self, node: NodeProto, dtype: DType) -> list[str]:
        if (key := (node.input[0], attribute(node, "transA", 0))) not in self._inputs:
            name = self.emit("DynamicQuantizeLinear", self._left(node, dtype))
            self.nodes[-1].output.extend(self.draft.fresh(f"{name}_{role}") for role in ("scale", "zero"))
            self._inputs[key] = list(self.nodes[-1].output)
        return self._inputs[key]

    def _lookup(self, node: NodeProto, table: Array) -> None:
        """Each row has its own scale. ONNX cannot gather 4 bits, so a table always has 8."""
        rows, scale = levels.per_channel(table.astype(float32, copy=False), 0, levels.FULL)
        parts = self.store(node.input[0], rows, scale.reshape(-1, *[1] * (table.ndim - 1)))
        found = self.emit("Cast", self.emit_like(node, parts[0], node.input[1]), to=TensorProto.FLOAT)
        self.emit("Mul", found, self.emit("Gather", parts[1], node.input[1]))
        self.finish(node.output[0], table.dtype)
