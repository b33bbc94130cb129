"""`treadle inspect`."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from treadle._errors import ArgumentError, TraceError, TreadleError
from treadle._graph import dtypes
from treadle._graph.composites import Attention
from treadle._graph.convolution import Conv, ConvTranspose
from treadle._graph.matmul import Matmul
from treadle._graph.node import Node, Shape, placeholder
from treadle._graph.walk import topological
from treadle._settings import settings
from treadle._tensor import trees
from treadle._tensor.staging import record
from treadle._tensor.tensor import Tensor
from treadle._tensor.tracing import Trace
from treadle.cli._inputs import choose_shapes
from treadle.cli._output import Exit, Report, Table, lines, shape_text, some
from treadle.onnx._boundary import bared
from treadle.onnx._feeds import contained
from treadle.onnx._interpreter import Program, cut
from treadle.onnx._loading import load_outline
from treadle.onnx._model import Declaration, Graph
from treadle.onnx._support import unsupported
from treadle.onnx._values import coded, holder_of, type_name


def inspect(path: Path, shape_options: Sequence[str]) -> Report:
    model = load_outline(path)
    graph = cut(model.graph)
    shapes = choose_shapes(graph, shape_options, {})
    opsets = {domain or "ai.onnx": version for domain, version in model.opsets.items()}
    weights = [x.array for inner in model.graph.walk() for x in inner.weights.values()]
    counts = Counter(node.operator for node in _written_nodes(model.graph))
    problems = unsupported(graph)
    data = {
        "producer": model.producer,
        "ir_version": model.ir_version,
        "opsets": opsets,
        "metadata": dict(model.metadata),
        "inputs": list(map(declaration_data, graph.required_inputs)),
        "outputs": list(map(declaration_data, graph.outputs)),
        "operators": dict(counts.most_common()),
        "parameters": sum(x.size for x in weights),
        "parameter_bytes": sum(x.nbytes for x in weights),
        "unsupported": problems,
    }
    flops, work = (None, "unknown") if problems else _work(graph, shapes)
    blocks: list[str | Table] = [
        lines(
            f"Producer    {model.producer or 'unknown'}",
            f"Opsets      {', '.join(f'{domain} {version}' for domain, version in opsets.items())}",
            f"Nodes       {counts.total():,}",
            f"Parameters  {data['parameters']:,} ({sum(x.nbytes for x in weights) / 1e6:,.1f} MB)",
            f"FLOPs       {work}",
        ),
        declaration_table("input", graph.required_inputs),
        declaration_table("output", graph.outputs),
        Table(["operator", ">count"], counts.most_common()),
    ]
    if problems:
        blocks.append(Table(["unsupported", "used by"], [(x, some(names)) for x, names in problems.items()]))
    data |= {"flops": flops, "flops_shapes": shapes}
    return Report(data, blocks, Exit.UNSUPPORTED if problems else Exit.SUCCESS)


def _written_nodes(graph: Graph) -> list[Any]:
    """A call of a function counts as one node, and a branch or a loop's body as all of its own."""
    inner = [x for node in graph.nodes if not node.body for x in node.subgraphs]
    return [*graph.nodes, *(node for subgraph in inner for node in _written_nodes(subgraph))]


def declaration_data(value: Declaration) -> dict[str, Any]:
    element = "?" if value.dtype is None else type_name(value.dtype)
    return {"name": value.name, "dtype": contained(value, element), "shape": value.shape}


def declaration_table(heading: str, values: Sequence[Declaration]) -> Table:
    return Table(
        [heading, "dtype", "shape"],
        [(x.name, declaration_data(x)["dtype"], shape_text(x.shape)) for x in values],
    )


def _work(graph: Graph, shapes: Mapping[str, Shape | None]) -> tuple[int | None, str]:
    """The FLOPs at these shapes, and a line about them. Tracing computes nothing, and compiles nothing."""
    try:
        inputs = {x: _placeholder(x, shapes[x.name]) for x in graph.inputs if x.name in shapes}
        program = Program(graph)

        def apply(*tensors: Tensor) -> Any:
            return bared(program({x.name: coded(t, x.dtype) for x, t in zip(inputs, tensors, strict=True)}))

        with settings(device="reference", compile="auto"), program.lexicon.run():
            outputs = record(apply, [*inputs.values()], Trace())
    except TraceError:
        return None, "unknown, as they depend on the inputs' values; try `treadle bench --profile`"
    except TreadleError as error:
        return None, f"unknown at these shapes, which --shape sets: {error}"
    flops = sum(map(_flops, topological(filter(None, trees.flatten(outputs)[0]))))
    sizes = ", ".join(f"{name} {shape_text(shape)}" for name, shape in shapes.items())
    return flops, f"{flops:,} in matrix products and convolutions" + (f", for {sizes}" if sizes else "")


def _placeholder(declared: Declaration, shape: Shape | None) -> Node:
    if shape is None or declared.containers:
        raise ArgumentError(f"input {declared.name!r} is not a tensor of a known shape")
    return placeholder(shape, dtypes.float32 if declared.dtype is None else holder_of(declared.dtype))


def _flops(node: Node) -> int:
    """A multiply-add counts as two."""
    match node.operation, node.inputs:
        case Matmul(), [a, _]:
            return 2 * node.size * a.shape[-1]
        case Conv(), [_, weight]:
            return 2 * node.size * math.prod(weight.shape[1:])
        case ConvTranspose(), [x, weight]:
            return 2 * x.size * math.prod(weight.shape[1:])
        case Attention(), [query, key, value, *_]:
            return 2 * math.prod(node.shape[:-1]) * key.shape[-2] * (query.shape[-1] + value.shape[-1])
    return 0
