"""One export, from the first trace to the finished model."""

import importlib.metadata
from collections.abc import Sequence

from onnx import ModelProto, ValueInfoProto, helper

from treadle._errors import ArgumentError
from treadle._graph.graph import Graph
from treadle._graph.node import Shape
from treadle._graph.sizes import Symbols
from treadle._storage import Array
from treadle.onnx._export.domains import symbol
from treadle.onnx._export.generalising import Generaliser
from treadle.onnx._export.paths import NotGeneralError
from treadle.onnx._export.signature import DynamicAxes, choose_names, parse_axes
from treadle.onnx._export.subject import Subject
from treadle.onnx._export.values import values_of, varies
from treadle.onnx._export.writer import Writer, every_node

OPSET = 20
"""The first with Gelu."""
LATER_OPSETS = {"RMSNormalization": 23, "BitCast": 26}

Exported = tuple[ModelProto, dict[str, Array]]
"""A model without its initializers, and their values."""


class Exporter:
    def __init__(
        self,
        subject: Subject,
        input_names: Sequence[str] | None,
        output_names: Sequence[str] | None,
        dynamic_axes: DynamicAxes | None,
    ) -> None:
        self._subject = subject
        graph, keys = subject.trace([x.shape for x in subject.arguments.tensors], Symbols())
        self._inputs = choose_names("input", input_names, subject.arguments.names, [])
        self._outputs = choose_names("output", output_names, subject.output_names(keys), self._inputs)
        nodes = dict(zip(self._inputs + self._outputs, [*graph.inputs, *graph.outputs], strict=True))
        self._axes = parse_axes(dynamic_axes, {name: node.ndim for name, node in nodes.items()})
        self._fixed = graph
        """What it computes from the example."""
        self._sizes: dict[str, int] = {}
        for name in self._inputs:
            for axis, label in self._axes[name].items():
                if self._sizes.setdefault(label, size := nodes[name].shape[axis]) != size:
                    raise ArgumentError(
                        f"export: dynamic axis {label!r} has size {self._sizes[label]} in one place, but "
                        f"{size} in {name!r}; give axes that differ different names"
                    )

    def export(self) -> Exported:
        try:
            return self._build(self._general() if self._sizes else self._fixed)
        except NotGeneralError as error:
            error.args = (f"export: the module cannot have the dynamic axes {list(self._sizes)}: {error}",)
            raise

    def _general(self) -> Graph:
        graph = Generaliser(self._trace, self._sizes).graph()
        if [(x.dtype, x.ndim) for x in graph.outputs] != [(x.dtype, x.ndim) for x in self._fixed.outputs]:
            raise NotGeneralError(
                "its results take other dtypes, as tensors stand in for the NumPy tables that follow them; "
                "compute those from tr.arange"
            )
        return graph

    def _trace(self, symbols: Symbols) -> Graph:
        sizes = {label: symbols.size(symbol(number)) for number, label in enumerate(self._sizes)}
        shapes: list[Shape] = [
            tuple(sizes[axes[axis]] if axis in axes else size for axis, size in enumerate(x.shape))
            for axes, x in zip(map(self._axes.__getitem__, self._inputs), self._fixed.inputs, strict=True)
        ]
        return self._subject.trace(shapes, symbols)[0]

    def _build(self, traced: Graph) -> Exported:
        values = dict(zip(self._inputs + self._outputs, values_of(traced), strict=True))
        writer = Writer(
            {name: values[name] for name in self._inputs}, self._subject.weight_names(), self._outputs
        )
        writer.write({name: values[name] for name in self._outputs})
        labels: dict[int, str] = {}
        for name in self._inputs:
            for axis, label in self._axes[name].items():
                labels.setdefault(values[name].shape[axis], label)

        def declare(name: str) -> ValueInfoProto:
            own = {axis: label for axis, label in self._axes[name].items() if label not in self._sizes}
            shape = [
                labels.get(size) or own.get(axis, f"{name}_axis_{axis}") if varies(size) else size
                for axis, size in enumerate(values[name].shape)
            ]
            return helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(values[name].dtype), shape
            )

        graph = helper.make_graph(
            writer.nodes, "main", [*map(declare, self._inputs)], [*map(declare, self._outputs)]
        )
        opset = max(
            (LATER_OPSETS.get(node.op_type, OPSET) for node in every_node(writer.nodes)), default=OPSET
        )
        model = helper.make_model_gen_version(
            graph,
            opset_imports=[helper.make_opsetid("", opset)],
            producer_name="treadle",
            producer_version=importlib.metadata.version("treadle"),
        )
        return model, writer.initializers
