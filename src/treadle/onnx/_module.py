"""An ONNX model as a module that can be trained."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from treadle._errors import ArgumentTypeError
from treadle._graph import dtypes
from treadle._graph.dtypes import is_float
from treadle._storage import Array
from treadle._tensor import trees
from treadle._tensor.conversion import asarray
from treadle._tensor.devices import beside
from treadle._tensor.handles import alias
from treadle._tensor.tensor import Tensor
from treadle.nn import Module, Parameter
from treadle.onnx import _boundary, _feeds
from treadle.onnx._files import Source
from treadle.onnx._interpreter import Program, cut, inputs_read
from treadle.onnx._loading import load_model
from treadle.onnx._model import Declaration, Graph, Value, Weight
from treadle.onnx._operators.registry import OPERATORS
from treadle.onnx._values import NARROW

Use = tuple[str, int]
"""An operator, and a position among its inputs."""

_MICROSOFT = "com.microsoft.{}".format
_STATISTICS = {("BatchNormalization", 3), ("BatchNormalization", 4)}
_LAYERS = {"Conv", "ConvTranspose", "Gemm", "MatMul", "PRelu", "BatchNormalization", "InstanceNormalization"}
# From which position on an operator's inputs configure it, rather than flow through it.
_FIRST_SETTING = {
    **dict.fromkeys(["NonMaxSuppression", "OneHot", "QLinearConv", "QLinearMatMul", "Range", "Shape"], 0),
    **dict.fromkeys(["Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Size"], 0),
    **dict.fromkeys(["CastLike", "Clip", "DequantizeLinear", "Dropout", "Pad", "Pow", "QuantizeLinear"], 1),
    **dict.fromkeys(["Resize", "RotaryEmbedding", "STFT", "Upsample"], 1),
    **dict.fromkeys(["NegativeLogLikelihoodLoss", "SoftmaxCrossEntropyLoss"], 2),
    **dict.fromkeys(
        map(_MICROSOFT, ["DynamicQuantizeLSTM", "GatherBlockQuantized", "QAttention", "QGemm"]), 0
    ),
    **dict.fromkeys(map(_MICROSOFT, ["MatMulIntegerToFloat", "QEmbedLayerNormalization"]), 0),
    **dict.fromkeys([name for name in OPERATORS if name.startswith(_MICROSOFT("QLinear"))], 0),
    **dict.fromkeys(map(_MICROSOFT, ["DequantizeLinear", "QuantizeLinear", "RotaryEmbedding"]), 1),
    **dict.fromkeys(map(_MICROSOFT, ["DynamicQuantizeMatMul", "MatMulNBits"]), 1),
    _MICROSOFT("GroupQueryAttention"): 3,
}


def load(model: Source, outputs: Sequence[str] | None = None) -> Module:
    """A trainable module of an ONNX model: a path, bytes or a ModelProto.

    Call it with the inputs, by position or by name. It returns the output, or a tuple if there are
    several. `outputs` cuts the model at any of its values, for instance to put a new head on it.
    """
    return OnnxModule(cut(load_model(model).graph, outputs))


class OnnxModule(Module):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._program = Program(graph)
        self._names: dict[Weight, str] = {}
        taken: set[str] = set()
        for name, weight, trained in _state(graph):
            while name in taken:  # two branches may use one name
                name += "'"
            taken.add(name)
            self._names[weight] = name
            if trained:
                self.register_parameter(name, Parameter(weight.tensor()))
            else:
                self.register_buffer(name, weight.tensor())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return super().__call__(*map(_spared, args), **{name: _spared(x) for name, x in kwargs.items()})

    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        graph = self._program.graph
        declared = {x.name: x for x in graph.inputs}
        names = [x.name for x in graph.required_inputs]
        given = dict(zip(names, args, strict=False))
        if any(isinstance(x, Mapping) for x in args):
            raise ArgumentTypeError(
                f"the model takes {names} by position or by name, so write module(**feeds)"
            )
        if len(args) > len(names) or not given.keys().isdisjoint(kwargs):
            raise ArgumentTypeError(f"the model takes {names}, but got {len(args)} values and {list(kwargs)}")
        given = {x.name: None for x in graph.required_inputs if "optional" in x.containers} | given | kwargs
        _feeds.check_names(given, declared, [x.name for x in inputs_read(graph)])
        with self._program.lexicon.run():
            bare = {name: self._accept(declared[name], value) for name, value in given.items()}
            tensors = [*self.parameters(), *(x for x in trees.flatten(bare)[0] if x is not None)]
            with beside(x.device for x in tensors):
                values = {name: _boundary.dressed(x) for name, x in bare.items()}
                results = trees.map_leaves(_result, self._program(values, self._value_of))
        return results[0] if len(results) == 1 else tuple(results)

    def _value_of(self, weight: Weight) -> Value:
        if weight not in self._names:
            return weight.value()
        name = self._names[weight]
        return asarray(self._parameters[name] if name in self._parameters else self._buffers[name])

    def _accept(self, declared: Declaration, value: Any) -> Any:
        plain = declared.key is None and (declared.dtype is None or declared.dtype in dtypes.ALL)
        if plain and declared.containers.count("sequence") == 1 and isinstance(value, list | tuple):
            return [asarray(item) for item in value]
        if not isinstance(value, Tensor):
            bare = _boundary.encoded(_feeds.as_feed(declared, value))
            return trees.map_leaves(lambda x: None if x is None else asarray(x), bare)
        if declared.dtype is None or value.dtype == declared.dtype:
            return value
        if is_float(declared.dtype) and any(value.dtype == x.dtype for x in self.parameters()):
            return value  # after `module.double()` and the like, float inputs follow the parameters
        raise _feeds.wrong_dtype(declared, value.dtype, declared.dtype)

    def extra_repr(self) -> str:
        graph = self._program.graph
        return f"inputs={[x.name for x in graph.required_inputs]}, outputs={[x.name for x in graph.outputs]}"


class _Spared:
    """An array that no tensor can hold, which a module would otherwise try to make one of."""

    def __init__(self, array: Array) -> None:
        self._array = array

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        return self._array


def _spared(x: object) -> object:
    return _Spared(x) if isinstance(x, np.ndarray) and (x.dtype.kind in "OSUT" or x.dtype in NARROW) else x


def _result(value: Value) -> Any:
    """What no tensor can hold is given as a Runner gives it."""
    if value is None or isinstance(value, Tensor):
        return None if value is None else alias(value, value.device)
    return _boundary.decoded(trees.map_leaves(lambda x: np.array(x.numpy()), _boundary.bared(value)))


def _state(graph: Graph) -> Iterator[tuple[str, Weight, bool]]:
    """The weights that are parameters (True) or buffers (False). The rest are part of the formula."""
    uses = _uses(graph)
    for name, weight in graph.weights.items():
        array = weight.array
        flowing = {x for x, position in uses[name] if position < _FIRST_SETTING.get(x, position + 1)}
        literal = not array.ndim or (name in graph.constants and array.size == 1 and not flowing & _LAYERS)
        if uses[name] & _STATISTICS:
            yield name, weight, False
        elif flowing and not literal and is_float(array.dtype) and np.isfinite(array).all():
            yield name, weight, True
    for node in graph.nodes:
        for inner in () if node.body else node.subgraphs:
            yield from _state(inner)


def _uses(graph: Graph) -> defaultdict[str, set[Use]]:
    """What reads each value, looking through Identity, function calls and subgraphs."""
    uses = defaultdict(set, {declared.name: {("", 0)} for declared in graph.outputs})
    for node in reversed(graph.nodes):
        if node.body:
            inside = _uses(node.body)
            for name, declared in zip(node.inputs, node.body.inputs, strict=False):
                uses[name] |= inside[declared.name]
            continue
        for position, name in enumerate(node.inputs):
            copied = node.operator == "Identity" and node.outputs
            uses[name] |= uses[node.outputs[0]] if copied else {(node.operator, position)}
        for inner in node.subgraphs:
            inside = _uses(inner)
            for name in inner.captures:
                uses[name] |= inside[name]
    return uses
