"""Which outputs of a model come back as inputs, and what those start as."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError, BoundsError, DTypeError, ShapeError
from treadle._graph.dtypes import float32
from treadle._graph.node import Shape
from treadle._storage import Buffer
from treadle._tensor.state import State
from treadle._tensor.tensor import Tensor
from treadle.onnx import _boundary, _feeds
from treadle.onnx._model import Declaration, Graph
from treadle.onnx._strings import STRING
from treadle.onnx._values import NARROW, AnyTensor, Coded, Value, coded, codes_of

PRESENT = "present"
PASTS = "past_key_values", "past"
SWITCH = "use_cache_branch"
"""The input by which a merged decoder, as optimum exports it, is told whether there is a past."""


def pairs(graph: Graph, state: str | Mapping[str, str] | None) -> dict[str, str]:
    """From outputs to inputs."""
    inputs, outputs = {x.name: x for x in graph.inputs}, [x.name for x in graph.outputs]
    names = f"the model takes {[x.name for x in graph.required_inputs]} and gives {outputs}"
    if state is None:
        return {}
    if state == "auto":
        guesses = [
            (x, x.replace(PRESENT, past, 1)) for x in outputs if x.startswith(PRESENT) for past in PASTS
        ]
        if not (state := {output: name for output, name in guesses if name in inputs}):
            raise ArgumentError(
                f"state='auto' finds no output present.* with an input past_key_values.*: {names}. "
                "Give state={output: input}, or export a decoder with its past"
            )
    if not isinstance(state, Mapping) or not all(isinstance(x, str) for x in (*state, *state.values())):
        raise ArgumentTypeError(
            f"state must be 'auto' or a dict from output names to input names, not {state!r}"
        )
    for output, name in state.items():
        if name not in inputs:
            raise ArgumentError(f"state maps outputs to inputs, but {name!r} is no input: {names}")
        if inputs[name].containers or inputs[name].dtype == STRING:
            raise ArgumentError(
                f"state must be tensors of numbers, but has input {_feeds.describe(inputs[name])}"
            )
        if [*state.values()].count(name) > 1:
            raise ArgumentError(f"state gives input {name!r} more outputs than {output!r}; it can take one")
    return dict(state)


class Carried:
    """The state of a graph whose last outputs are the keys of `pairs`."""

    def __init__(self, graph: Graph, pairs: Mapping[str, str]) -> None:
        self.pairs = pairs
        self._declared = {x.name: x for x in graph.inputs}
        self.switch = SWITCH if pairs and SWITCH in self._declared.keys() - pairs.values() else None

    def refuse(self, names: Collection[str]) -> None:
        if fed := [name for name in self.pairs.values() if name in names]:
            raise ArgumentError(
                f"input {fed[0]!r} is state, which the runner keeps; leave it out. reset() empties it"
            )

    def switched(self, feeds: Mapping[str, Any], state: State) -> Mapping[str, Any]:
        if self.switch is None or not isinstance(feeds, Mapping) or self.switch in feeds:
            return feeds
        declared = self._declared[self.switch]
        shape = (1,) * len(declared.shape or ())
        return {**feeds, self.switch: np.full(shape, bool(state.buffers), declared.dtype)}

    def start(self, graph: Graph, feeds: Mapping[str, Any], shapes: Mapping[str, Shape]) -> State:
        """Zeros, or the initializer of an input that has one."""
        fed = [
            list(zip(x.shape or (), feeds[x.name].shape, strict=False))
            for x in graph.inputs
            if isinstance(feeds.get(x.name), np.ndarray)
        ]
        joins = [node for part in graph.walk() for node in part.nodes if node.operator == "Concat"]
        axes = {name: node.attributes["axis"] for node in joins for name in node.inputs}
        arrays = []
        for name in self.pairs.values():
            declared = self._declared[name]
            if name in graph.weights and name not in shapes:
                arrays.append(graph.weights[name].array)
            else:
                shape = shapes[name] if name in shapes else _first_shape(declared, axes.get(name), fed)
                arrays.append(np.zeros(shape, declared.dtype or float32))
        arrays = [_boundary.codes_for(x) if x.dtype in NARROW else x for x in arrays]
        return State(list(map(Buffer.borrow, arrays)), [array.shape for array in arrays])

    def apply(self, function: Callable[..., list[Any]], absent: Mapping[str, None], *tensors: Tensor) -> Any:
        """Call `function(named, *inputs)` in the way of a staged function with state."""
        if not (count := len(self.pairs)):
            return function(absent, *tensors)
        named = zip(self.pairs.values(), tensors[-count:], strict=True)
        pasts = {name: coded(x, self._declared[name].dtype) for name, x in named}
        results = function({**absent, **pasts}, *tensors[:-count])
        presents = map(self._next, self.pairs, pasts.values(), map(_boundary.dressed, results[-count:]))
        return results[:-count], list(map(codes_of, presents))

    def _next(self, output: str, past: AnyTensor, present: Value) -> AnyTensor:
        declared = self._declared[self.pairs[output]]
        misfit = f"state: output {output!r} cannot become input {_feeds.describe(declared)}"
        if not isinstance(present, Tensor | Coded):
            raise ArgumentError(f"{misfit}, for it is not a tensor")
        if self.switch and not present.size:  # what a merged decoder gives for a cache that stays as it is
            return past
        if present.dtype != past.dtype:
            raise DTypeError(f"{misfit}, for it is {present.dtype}")
        if declared.shape and not _feeds.fits(declared.shape, present.shape):
            raise ShapeError(f"{misfit}, for its shape is {list(present.shape)}")
        return present

    def explain(self, error: BaseException, state: State) -> None:
        """A feed that disagrees with the state fails deep in the model, where the cause is not plain."""
        if state.buffers and isinstance(error, ShapeError | BoundsError):
            error.args = (
                f"{error}. State {next(iter(self.pairs.values()))!r} has shape {list(state.shapes[0])}: "
                "a mask must cover the past as well, and a new batch or sequence needs reset()",
            )


def _first_shape(state: Declaration, joined: int | None, fed: Sequence[Sequence[tuple[Any, int]]]) -> Shape:
    """An open axis follows one of its name among those `fed`. Otherwise it is the batch, or a length of 0."""
    if state.shape is None:
        raise ShapeError(f"state {_feeds.describe(state)} has no declared shape; give Runner one in `inputs`")
    named = {label: size for axes in fed for label, size in axes if isinstance(label, str)}
    label, size = next((axes[0] for axes in fed if axes), (1, 1))
    batch = [] if isinstance(label, int) or (label and label in state.shape) else [size]
    shape = []
    for axis, label in enumerate(state.shape):
        if isinstance(label, int):
            shape.append(label)
        elif joined in (axis, axis - len(state.shape)) or "past" in (label or ""):
            shape.append(0)
        else:
            shape.append(named[label] if label in named else batch.pop() if batch else 0)
    return tuple(shape)
