"""The module that is being exported: tracing it, without leaving a mark on it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from treadle._compiler.complex_numbers import in_reals
from treadle._errors import ArgumentTypeError, TraceError, UnsupportedError
from treadle._graph.dtypes import is_complex
from treadle._graph.graph import Graph, resized
from treadle._graph.node import Node, Shape, placeholder
from treadle._graph.routines import Routine
from treadle._graph.sizes import CURRENT, Symbols
from treadle._graph.walk import topological
from treadle._settings import settings
from treadle._tensor.devices import ANY
from treadle._tensor.evaluation import evaluate
from treadle._tensor.modes import changed
from treadle._tensor.staging import record
from treadle._tensor.tensor import Tensor
from treadle._tensor.tracing import Trace
from treadle.nn import Module
from treadle.onnx._export.arithmetic import following_sizes
from treadle.onnx._export.loops import opened
from treadle.onnx._export.lowering import lower
from treadle.onnx._export.signature import Arguments, outputs_of, parameter_names
from treadle.onnx._module import OnnxModule


class _ExportTrace(Trace):
    exporting = True

    def stand_in(self, tensor: Tensor) -> Tensor:
        evaluate([tensor._node], tensor._device)  # a weight is a constant, however it was made
        return self.aliases.add(tensor, Tensor(tensor._node, ANY))

    def reveal(self, node: Node) -> None:
        if not node.fed:  # it follows from sizes, so it is known if those are fixed
            _, [fixed] = resized([], [node], int)
            node.shape = fixed.shape
            with changed(CURRENT, None):
                _, [fixed] = resized([], [fixed], int)
                evaluate([fixed], "reference")
            assert fixed.buffer is not None
            return node.settle(fixed.buffer)
        raise TraceError(
            "export: the module reads a value that depends on its inputs (by item, numpy, if, or a shape "
            "that depends on data), which one fixed graph cannot do; choose with tr.where instead"
        )


def _real(inputs: Sequence[Node], outputs: Mapping[str, Node]) -> list[Node]:
    """The outputs, with the complex values on the way to them spelled in reals."""
    roots = list(outputs.values())
    for node in topological(opened(roots)):
        if isinstance(node.operation, Routine):
            raise UnsupportedError(
                f"export: {node.operation.name} cannot be exported, nor can any solver, factorization or "
                "Fourier transform; compute it outside the module, and pass the result in"
            )
    if any(is_complex(x.dtype) for x in (*inputs, *roots)):
        raise UnsupportedError(
            "export: an input or an output is complex, which runtimes do not take; "
            "pass the parts, with tr.complex, tr.real and tr.imag inside the module"
        )
    return list(in_reals(Graph(inputs, roots)).outputs)


class Subject:
    def __init__(self, function: Callable[..., Any], example: Any) -> None:
        if not callable(function):
            raise ArgumentTypeError(f"export: expected a module or a function, not {type(function).__name__}")
        owner = getattr(function, "__self__", function)
        self._function = function
        self._module = owner if isinstance(owner, Module) else Module()
        self._loaded = owner._program.graph if isinstance(owner, OnnxModule) else None
        """A model that came from a file keeps the names that it had there."""
        parameters = (
            [x.name for x in self._loaded.required_inputs] if self._loaded else parameter_names(function)
        )
        self.arguments = Arguments(parameters, example)

    def output_names(self, keys: list[str]) -> list[str]:
        if self._loaded and len(self._loaded.outputs) == len(keys):
            return [x.name for x in self._loaded.outputs]
        return keys

    def weight_names(self) -> dict[Node, str]:
        """A tied weight takes its first name."""
        state = self._module.state_dict(keep_vars=True)
        return {tensor._fresh()._node: name for name, tensor in reversed(state.items())}

    def trace(self, shapes: Sequence[Shape], symbols: Symbols) -> tuple[Graph, list[str]]:
        """The lowered graph, and the keys of its outputs."""
        inputs = [
            placeholder(shape, x.dtype) for shape, x in zip(shapes, self.arguments.tensors, strict=True)
        ]
        # Small steps on weights stay in the graph, and arithmetic on shapes that is read needs no kernel.
        following = following_sizes() if symbols.examples else nullcontext()
        with self._in_eval_mode(), settings(compile="always", device="reference"), following:
            outputs = record(self._call, inputs, trace := _ExportTrace(symbols))
        graph = trace.cut(inputs, lower(opened(_real(inputs, outputs))), {}).graph
        fed = set(graph.inputs[len(inputs) :])
        if fed and not fed.isdisjoint(topological(graph.outputs)):
            raise UnsupportedError(
                "export: the module draws random numbers, or reads other Python state anew on each call, "
                "which ONNX cannot express; make those values outside the module, and pass them in"
            )
        return Graph(graph.inputs[: len(inputs)], graph.outputs), list(outputs)

    def _call(self, *tensors: Tensor) -> dict[str, Tensor]:
        return outputs_of(self.arguments.call(self._function, *tensors))

    @contextmanager
    def _in_eval_mode(self) -> Iterator[None]:
        """Afterwards each submodule has its own mode again, and keeps no tensor from the trace."""
        modules = list(self._module.modules())
        modes = [module.training for module in modules]
        tables = [(table, dict(table)) for module in modules for table in (vars(module), module._buffers)]
        try:
            self._module.eval()
            yield
        finally:
            for table, contents in tables:
                table.clear()
                table.update(contents)
            for module, mode in zip(modules, modes, strict=True):
                module.training = mode
