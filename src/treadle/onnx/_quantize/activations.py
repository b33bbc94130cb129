"""Quantizing activations to calibrated ranges, as pairs of QuantizeLinear and DequantizeLinear."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import NodeProto

from treadle._graph.dtypes import DType, float32
from treadle._storage import Array
from treadle.onnx._quantize import levels
from treadle.onnx._quantize.calibration import ranges
from treadle.onnx._quantize.draft import Draft
from treadle.onnx._quantize.graphs import attribute, kind, operand, reads, retain
from treadle.onnx._quantize.weights import matrix_of
from treadle.onnx._quantize.writer import Writer

_PRODUCTS = ("Conv", "Gemm", "MatMul")
_FOLLOWERS = ("Add", "AveragePool", "GlobalAveragePool", "MaxPool")
"""Quantized only where their inputs are already, which spares attention's masks and residual streams."""
_MOST_BIAS = 1 << 30
"""It leaves the other half of int32 for the sum."""


@dataclass(frozen=True)
class _Site:
    """A node that will read quantized activations."""

    node: NodeProto
    inputs: list[str]
    dtype: DType
    result: str | None
    """The value that is quantized after it: its own or its activation's. None leaves floats."""
    activation: NodeProto | None


def quantize_activations(draft: Draft, data: Iterable[Mapping[str, Any]]) -> None:
    """In the main graph only, since the values inside subgraphs cannot be observed."""
    sites = _sites(draft)
    names = dict.fromkeys(name for x in sites.values() for name in (*x.inputs, x.result) if name)
    writer = _PairWriter(draft, ranges(draft, list(names), data))
    absorbed = {x.result for x in sites.values() if x.activation}
    for node in draft.graph.node:
        if node.output[0] in sites:
            writer.rewrite(sites[node.output[0]])
        elif node.output[0] not in absorbed:
            writer.nodes.append(node)
    retain(draft.graph.node, writer.nodes)


def _sites(draft: Draft) -> dict[str, _Site]:
    outputs, readers = {x.name for x in draft.graph.output}, defaultdict(list)
    for node in draft.graph.node:
        for name in reads(node):
            readers[name].append(node)
    products = {
        x.output[0]: dtype for x in draft.graph.node if (dtype := _product_dtype(draft, x)) is not None
    }
    sites, quantized = {}, dict[str, DType]()
    for node in draft.graph.node:
        result, activation = node.output[0], None
        if result in products:
            inputs, dtype = node.input[:1], products[result]
        elif kind(node) in _FOLLOWERS and len(node.output) == 1 and quantized.keys() >= set(node.input):
            inputs, dtype = node.input[:], quantized[node.input[0]]
        else:
            continue
        alone = len(readers[result]) == 1 and result not in outputs
        if alone and kind(node) != "MaxPool" and _bounds(draft, readers[result][0]):
            activation = readers[result][0]
            result = activation.output[0]
        # Rounding a product's result gains nothing unless other products take it as it is.
        wanted = kind(node) not in ("Gemm", "MatMul") or all(x.output[0] in products for x in readers[result])
        if wanted and result not in outputs:
            sites[node.output[0]] = _Site(node, inputs, dtype, result, activation)
            quantized |= dict.fromkeys([*inputs, result], dtype)
        elif kind(node) in _PRODUCTS:
            sites[node.output[0]] = _Site(node, inputs, dtype, None, None)
            quantized[inputs[0]] = dtype
    return sites


def _product_dtype(draft: Draft, node: NodeProto) -> DType | None:
    """For a product with a constant weight, and at most a constant bias for each channel."""
    if kind(node) not in _PRODUCTS or (weight := draft.floats(node.input[1])) is None:
        return None
    if operand(node, 2) and ((bias := draft.floats(node.input[2])) is None or math.prod(bias.shape[:-1]) > 1):
        return None
    return weight.dtype if kind(node) == "Conv" or weight.ndim == 2 else None


def _bounds(draft: Draft, node: NodeProto) -> list[float] | None:
    """For a Relu, or a Clip to constants."""
    if kind(node) != "Clip":
        return [0, math.inf] if kind(node) == "Relu" else None
    bounds = [-math.inf, math.inf]
    for side, name in enumerate(node.input[1:]):
        if (bound := draft.constant(name)) is not None:
            bounds[side] = float(bound.item())
        elif name:
            return None
    return bounds


class _PairWriter(Writer):
    def __init__(self, draft: Draft, observed: Mapping[str, Array]) -> None:
        super().__init__(draft)
        self._grids = {name: levels.spanning(low, high, 255) for name, (low, high) in observed.items()}
        self._levels: dict[str, list[str]] = {}

    def rewrite(self, site: _Site) -> None:
        node, result = site.node, site.result
        inputs = [self._input(name, site.dtype) for name in site.inputs]
        y = self._product(node, inputs[0]) if kind(node) in _PRODUCTS else self.emit_like(node, *inputs)
        if result:
            if kind(node) == "MaxPool":  # which then only picks among levels
                self._grids[result] = self._grids[node.input[0]]
            if site.activation and not self._clips(result, site.activation):
                y = self.emit_like(site.activation, self.narrowed(y, site.dtype), *site.activation.input[1:])
                y = self.widened(y, site.dtype)
            self._quantize(result, y)
            self._input(result, site.dtype)
        self.finish(result or node.output[0], site.dtype)

    def _clips(self, name: str, activation: NodeProto) -> bool:
        """Whether all levels lie within the activation's bounds, so that quantizing does its work."""
        (scale, zero), bounds = self._grids[name], _bounds(self.draft, activation)
        assert bounds
        ends = (np.array([0, 255]) - zero) * scale * (1 - 1e-6)  # less the rounding of the scale
        return bool(bounds[0] <= ends[0] and ends[1] <= bounds[1])

    def _quantize(self, name: str, value: str) -> None:
        grid = [
            self.draft.add(f"{name}@{role}", x)
            for role, x in zip(("scale", "zero"), self._grids[name], strict=True)
        ]
        self._levels[name] = [self.emit("QuantizeLinear", value, *grid), *grid]

    def _input(self, name: str, dtype: DType) -> str:
        if name not in self._levels:
            self._quantize(name, self.widened(name, dtype))
        return self.emit("DequantizeLinear", *self._levels[name])

    def _product(self, node: NodeProto, x: str) -> str:
        weight, bias = self.draft.constant(node.input[1]), self.draft.constant(operand(node, 2))
        assert weight is not None
        if kind(node) == "Conv":
            weight, axis = weight.astype(float32), 0
            depthwise = 1 < len(weight) == attribute(node, "group", 1) and weight.shape[1] == 1
            limit = levels.FULL if depthwise else levels.PAIRED  # depthwise kernels add no pairs
        else:
            weight, axis, limit = matrix_of(node, weight), 1, levels.PAIRED
        x_scale, shift = self._grids[node.input[0]][0], np.zeros(weight.shape[axis])
        if bias is not None:
            shift += bias.astype(np.float64).ravel() * attribute(node, "beta", 1.0)
        rounded, scale = levels.per_channel(weight, axis, limit, least=np.abs(shift) / x_scale / _MOST_BIAS)
        inputs = [x, self.by_channel(node.input[1], rounded, scale, axis)]
        if bias is not None:
            step = np.maximum(x_scale * scale, levels.LEAST_SCALE)
            inputs.append(self.by_channel(node.input[2], np.rint(shift / step).astype(np.int32), step, 0))
        y = self.emit_like(node, *inputs)
        retain(
            self.nodes[-1].attribute, (x for x in node.attribute if x.name not in ("alpha", "beta", "transB"))
        )
        return y
