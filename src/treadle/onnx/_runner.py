"""Running a model on NumPy arrays."""

from __future__ import annotations

import functools
import math
import operator
import os
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NoReturn, Self

import numpy as np

from treadle._compiler.report import StepReport
from treadle._errors import ArgumentError, ArgumentTypeError, ShapeError, TraceError
from treadle._graph.dtypes import DType, float32
from treadle._graph.node import Node, placeholder
from treadle._graph.sizes.varying import Labels
from treadle._recent import Recent
from treadle._settings import current, settings
from treadle._storage import Array, Buffer
from treadle._tensor import trees
from treadle._tensor.devices import choose_device
from treadle._tensor.functions.calls import explained
from treadle._tensor.misuse import explain_attributes
from treadle._tensor.staging import SIGNATURES, Family, Staged, record
from treadle._tensor.state import NO_STATE, State
from treadle._tensor.tensor import Tensor
from treadle._tensor.tracing import Trace
from treadle.onnx import _boundary, _feeds, _state
from treadle.onnx._files import Source
from treadle.onnx._interpreter import Program, cut, inputs_read
from treadle.onnx._loading import load_model
from treadle.onnx._model import Declaration, Model

LAYOUTS = 16


class Runner:
    """An ONNX model, compiled into a few plans that serve all sizes of its inputs. Threads may share one.

    `model` is a path, bytes or a ModelProto. `inputs` fixes the inputs' shapes, whatever the file
    declares; without it, dynamic axes follow each call. `outputs` may name any value in the graph.
    `state` maps outputs to the inputs that take them on the next run, and the runner then keeps those itself.
    "auto" pairs a decoder's `present.*` with its `past_key_values.*`.
    """

    @explained
    def __init__(
        self,
        model: Source,
        inputs: Mapping[str, Sequence[int]] | None = None,
        outputs: Sequence[str] | None = None,
        device: str | None = None,
        threads: int | None = None,
        state: str | Mapping[str, str] | None = None,
    ) -> None:
        self._start(load_model(model), inputs, outputs, device, threads, state)

    @classmethod
    def _of(cls, model: Model, *args: Any, **kwargs: Any) -> Self:
        """A runner of a model that is loaded already, whose weights it shares."""
        runner = cls.__new__(cls)
        runner._start(model, *args, **kwargs)
        return runner

    def _start(
        self,
        model: Model,
        inputs: Mapping[str, Sequence[int]] | None = None,
        outputs: Sequence[str] | None = None,
        device: str | None = None,
        threads: int | None = None,
        state: str | Mapping[str, str] | None = None,
        sibling: Runner | None = None,
    ) -> None:
        pairs = _state.pairs(model.graph, state)
        if outputs is None:
            outputs = [declared.name for declared in model.graph.outputs if declared.name not in pairs]
        self._names = [declared.name for declared in cut(model.graph, outputs).outputs]
        graph = cut(model.graph, [*self._names, *pairs])
        self._model: Model | None = replace(model, graph=graph)
        self._declared = {declared.name: declared for declared in graph.inputs}
        self._carried = _state.Carried(graph, pairs)
        read = [x for x in inputs_read(graph) if x.name not in (*pairs.values(), self._carried.switch)]
        self._required = [x.name for x in read if "optional" not in x.containers]
        self._absent = dict.fromkeys(x.name for x in read if "optional" in x.containers)
        self._fixed = None if inputs is None else self._fix(inputs)
        self._state, self._lock, self._process = NO_STATE, threading.RLock(), os.getpid()
        self._buffers: dict[str, Array] = {}
        self._untouched: set[str] = set()
        """The buffers that were neither fed nor handed out. A feed that leaves one out has forgotten it."""
        self._program: Program | None = Program(graph, sibling=sibling._open() if sibling else None)
        with settings(device=device, threads=threads):
            self._device, self._threads = choose_device(None), threads
        self._staged: Recent[Hashable, Staged] = Recent(LAYOUTS)
        """By which inputs are fed, and how long their sequences are."""
        self._checked: Recent[Hashable, Callable[..., Any]] = Recent(SIGNATURES)
        """By the names, shapes and dtypes of a feed that can go to the plan just as it is."""
        self._familiar: Recent[Hashable, list[Family]] = Recent(LAYOUTS)
        """The same without the shapes, for those that differ from call to call."""
        self._results: list[Any] | None = None
        if self._fixed is not None and self._fixed.keys() >= set(self._required):
            self._rehearse([name for name in self._fixed if name not in pairs.values()])

    @explained
    def run(self, feeds: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Compute the outputs, as new arrays. An input that is left out is read from `input(name)`."""
        if self._threads is not None and current().threads != self._threads:
            with settings(threads=self._threads):
                return self.run(feeds)
        feeds = self._own_feeds() if feeds is None else feeds
        if self._carried.pairs:
            return self._advance(feeds)
        if shortcut := self._checked.get(signature := _signature(feeds)):
            if self._buffers:
                self._keep(feeds)
            results = shortcut(*feeds.values())
        else:
            results = self._run(feeds, signature, NO_STATE)[0]
        self._results = results
        return dict(zip(self._names, results))  # noqa: B905  # a keyword doubles the cost of this line

    def _run_into(self, feeds: Mapping[str, Any], places: Sequence[Array | None]) -> dict[str, Any]:
        """A run without state, whose results may be their places. Those must overlap nothing else."""
        with settings(threads=self._threads), self._open().lexicon.run():
            staged, arrays, _ = self._check(feeds, NO_STATE)
            family, sizes = staged.family(arrays)
            results = family.run(arrays, sizes, places=places)[0]
            return dict(zip(self._names, map(_boundary.decoded, results), strict=True))

    def reset(self) -> None:
        """Empty the state, so that the next run is like the first."""
        self._open()
        with self._turn():
            self._state = NO_STATE

    def fork(self) -> Runner:
        """A runner with its own copy of the state and the input buffers, and the same weights and plans."""
        self._open()
        other = object.__new__(type(self))
        with self._turn():
            vars(other).update(vars(self), _state=self._state.copy(), _lock=threading.RLock())
        vars(other).update(self._copied_buffers(), _declared=self._declared.copy())
        other._forget_feeds()
        return other

    def profile(self, feeds: Mapping[str, Any] | None = None) -> list[StepReport]:
        """Run step by step, and report each step's time, its work and the nodes that it computes."""
        with self._turn(), settings(threads=self._threads), self._open().lexicon.run():
            feeds = self._carried.switched(self._own_feeds() if feeds is None else feeds, self._state)
            staged, arrays, state = self._check(feeds, self._state)
            return staged.profile(*arrays, state=state)

    def _profile_again(self, feeds: Mapping[str, Any]) -> list[StepReport]:
        """The profile of a run that has just been made. Later runs draw what they would have without it."""
        generators = [x.state["generator"] for x in self._open().sites() if "generator" in x.state]
        before = [generator.state_dict() for generator in generators]
        try:
            return self.profile(feeds)
        finally:
            for generator, state in zip(generators, before, strict=True):
                generator.load_state_dict(state)

    def input(self, name: str) -> Array:
        """The runner's own buffer for an input: zeros at first, then what was last written or fed."""
        buffer = self._buffer(name)
        self._untouched.discard(name)
        return buffer

    def _buffer(self, name: str) -> Array:
        graph = self._open().graph
        if name not in self._buffers:
            if name not in self._declared:
                _feeds.check_names([name], self._declared, self._required)
            self._carried.refuse([name])
            declared = self._declared[name]
            shape: Any = declared.shape
            if declared.containers or shape is None or not all(isinstance(size, int) for size in shape):
                raise ShapeError(
                    f"input {_feeds.describe(declared)} has no fixed shape; give Runner one in `inputs`"
                )
            buffer = _zeros(shape, float32 if declared.dtype is None else declared.dtype)
            if name in graph.weights and graph.weights[name].array.shape == shape:
                buffer[...] = graph.weights[name].array
            self._buffers.setdefault(name, buffer)
            self._untouched.add(name)
            self._forget_feeds()  # a feed that leaves this input out now means something else
        return self._buffers[name]

    def output(self, name: str) -> Any:
        """One result of the latest run."""
        if name not in self._names:
            raise ArgumentError(f"output {name!r} is not found among the runner's, which are {self._names}")
        return self.outputs()[name]

    def outputs(self) -> dict[str, Any]:
        """The results of the latest run. Before the first: zeros, if `inputs` decides their shapes."""
        self._open()
        if self._results is None:
            raise ArgumentError("the runner has no outputs yet; call run first")
        return dict(zip(self._names, self._results, strict=True))

    def close(self) -> None:
        """Free the weights, plans and buffers. Results that were handed out stay valid."""
        self._model = self._program = self._results = None
        self._staged, self._buffers, self._state = Recent(LAYOUTS), {}, NO_STATE
        self._forget_feeds()

    def __repr__(self) -> str:
        inputs = ", ".join(_feeds.describe(self._declared[name]) for name in self._required)
        return f"<Runner from {inputs or 'no inputs'} to {', '.join(map(repr, self._names))}>"

    def _refuse_call(self, *args: object, **kwargs: object) -> NoReturn:
        feeds = ", ".join(f"{name!r}: array" for name in self._required)
        raise ArgumentTypeError(
            f"a Runner is not called; use runner.run({{{feeds}}}), or tr.onnx.load for a module to call"
        )

    __call__ = functools.partialmethod(_refuse_call)  # not a function, so not listed as a public method

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        self._open()
        arguments = self._model, self._fixed, self._names, self._device, self._threads, self._carried.pairs
        with self._turn():
            state = self._state.on_host()
        return self._of, arguments, self._copied_buffers() | {"_state": state}

    def _copied_buffers(self) -> dict[str, Any]:
        """The attributes that give another runner input buffers of its own."""
        buffers = {name: x.copy() for name, x in self._buffers.items()}
        return {"_buffers": buffers, "_untouched": self._untouched.copy()}

    def _open(self) -> Program:
        if (program := self._program) is None:
            raise ArgumentError("the runner is closed")
        return program

    def _fix(self, inputs: Mapping[str, Sequence[int]]) -> dict[str, tuple[int, ...]]:
        try:
            shapes = {name: tuple(map(operator.index, shape)) for name, shape in inputs.items()}
        except (AttributeError, TypeError):
            raise ArgumentTypeError(f"inputs must map names to shapes of integers, not {inputs!r}") from None
        only_state = shapes and shapes.keys() <= set(self._carried.pairs.values())
        _feeds.check_names(shapes, self._declared, [] if only_state else self._required)
        for name, shape in shapes.items():
            if min(shape, default=0) < 0:
                raise ShapeError(f"inputs: {name!r} has shape {shape}; leave `inputs` out for dynamic axes")
            if name not in self._carried.pairs.values():  # which only starts so
                self._declared[name] = replace(self._declared[name], shape=shape)
        return shapes

    def _rehearse(self, names: Sequence[str]) -> None:
        """Find out now whether the shapes fit the model, as far as that can be known without data."""
        buffers = {name: self._buffer(name) for name in names}
        if self._carried.switch:
            return
        state = self._carried.start(self._open().graph, buffers, self._fixed or {})
        for name, past in zip(self._carried.pairs.values(), state.buffers, strict=True):
            buffers[name] = past.array.view(self._declared[name].dtype or past.array.dtype)
        program = Program(self._open().graph)  # a copy, so that seeded nodes keep their first draws
        with suppress(TraceError), program.lexicon.run():
            arrays, outline = trees.flatten({name: _boundary.encoded(x) for name, x in buffers.items()})
            function = functools.partial(_apply, program, self._device, outline, self._absent)
            nodes = [placeholder(x.shape, x.dtype) for x in arrays]
            results = record(function, nodes, Trace(), self._device)[: len(self._names)]
            self._results = _boundary.decoded(trees.map_leaves(_blank, results))

    def _own_feeds(self) -> dict[str, Array]:
        return {name: self._buffer(name) for name in (*self._required, *self._buffers)}

    def _keep(self, feeds: Mapping[str, Any]) -> None:
        for name, value in feeds.items():
            if (buffer := self._buffers.get(name, value)) is not value:
                buffer[...] = value
                self._untouched.discard(name)

    def _forget_feeds(self) -> None:
        self._checked, self._familiar = Recent(SIGNATURES), Recent(LAYOUTS)

    def _turn(self) -> threading.RLock:
        """Runs with state go one at a time."""
        if self._process != os.getpid():  # a state that has spilled to a file is shared with the parent
            self._state, self._lock, self._process = self._state.copy(), threading.RLock(), os.getpid()
        return self._lock

    def _advance(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        with self._turn():
            before = self._results, self._state
            try:
                feeds = self._carried.switched(feeds, self._state)
                results, state = self._run(feeds, _signature(feeds), self._state)
                self._results, self._state = results, state
                return dict(zip(self._names, results, strict=True))
            except BaseException as error:
                self._results, self._state = before
                self._carried.explain(error, self._state)
                raise

    def _run(self, feeds: Mapping[str, Any], signature: Any, state: State) -> tuple[list[Any], State]:
        with self._open().lexicon.run():
            results, state = self._run_bare(feeds, signature, state)
            return [x if type(x) is np.ndarray else _boundary.decoded(x) for x in results], state

    def _run_bare(self, feeds: Mapping[str, Any], signature: Any, state: State) -> tuple[list[Any], State]:
        checked, familiar = self._checked, self._familiar
        kinds = signature and (signature[0], signature[1::4], signature[2::4], signature[4::4])
        known = familiar.get(kinds) or []
        shapes = (*signature[3::4], *state.shapes) if known else ()
        for family in known:
            if (sizes := family.recognize(shapes)) is not None:
                if self._buffers:
                    self._keep(feeds)
                outcome = family.run([*feeds.values()], sizes, state)
                break
        else:
            staged, arrays, state = self._check(feeds, state)
            family, sizes = staged.family(arrays, state)
            outcome = family.run(arrays, sizes, state)
            if not signature or [*map(id, arrays)] != [*map(id, feeds.values())]:
                return outcome
            familiar.put(kinds, [family, *(x for x in known if x is not family)][:LAYOUTS])
        if not state.buffers and (shortcut := family.shortcut(sizes)):
            checked.put(signature, shortcut)
        return outcome

    def _check(self, feeds: Mapping[str, Any], state: State) -> tuple[Staged, list[Array], State]:
        program = self._open()
        if not isinstance(feeds, Mapping):
            raise ArgumentTypeError(
                f"run takes a dict from the names {self._required} to arrays, not {type(feeds).__name__}"
            )
        buffers = self._buffers.copy()
        self._carried.refuse(feeds)
        _feeds.check_names([*feeds, *(buffers.keys() - self._untouched)], self._declared, self._required)
        given = {name: self._accept(self._declared[name], value) for name, value in feeds.items()}
        self._keep(given)
        given |= {name: buffer for name, buffer in buffers.items() if name not in given}
        absent = self._absent | {name: None for name, value in given.items() if value is None}
        bare = {name: _boundary.encoded(x) for name, x in given.items() if x is not None}
        arrays, outline = trees.flatten(bare)
        if any(x is None for x in arrays):
            raise ArgumentTypeError("a sequence that is fed may not hold None")
        staged = self._staged.get(key := (outline, *absent))
        if staged is None:
            function: Callable[..., Any] = functools.partial(_apply, program, self._device, outline)
            function = functools.partial(self._carried.apply, function, absent)
            self._staged.put(key, staged := Staged(function, self._device, self._dynamic_axes(given)))
        return (
            staged,
            arrays,
            state if state.buffers else self._carried.start(program.graph, given, self._fixed or {}),
        )

    def _dynamic_axes(self, given: Mapping[str, Any]) -> Labels:
        names = [name for name, value in given.items() if value is not None for _ in trees.flatten(value)[0]]
        names += self._carried.pairs.values()
        return {
            (number, axis): size or (number, axis)
            for number, name in enumerate(names)
            for axis, size in enumerate(_axes(self._declared[name]))
            if not isinstance(size, int)
        }

    def _accept(self, declared: Declaration, value: Any) -> Any:
        feed = _feeds.as_feed(declared, value)
        if isinstance(feed, np.ndarray):
            shape = (self._fixed or {}).get(declared.name)
            if shape is not None and feed.shape == (math.prod(shape),) != shape:
                feed = feed.reshape(shape)
            _feeds.check_shape(
                declared, feed.shape, exact=shape is not None or declared.name in self._buffers
            )
        return feed


_SESSION = "treadle.compat.onnxruntime.InferenceSession"
explain_attributes(
    Runner,
    dict.fromkeys(
        ["get_inputs", "get_outputs", "input_names", "inputs", "output_names"],
        f"print(runner) to see the inputs and outputs, or {_SESSION} to list them",
    )
    | dict.fromkeys(["get_modelmeta", "get_providers", "set_providers"], _SESSION)
    | dict.fromkeys(["io_binding", "run_with_iobinding"], "runner.input(name) and runner.output(name)")
    | dict.fromkeys(["forward", "infer", "predict"], "runner.run({name: array})")
    | dict.fromkeys(
        ["eval", "parameters", "state_dict", "to", "train"], "tr.onnx.load, which gives a module"
    ),
)


def _axes(declared: Declaration) -> Sequence[int | str | None]:
    """Of each array that is fed to an input. The keys and the values of a map have one length."""
    return (declared.shape or ()) if declared.key is None else (f"the entries of {declared.name}",)


def _zeros(shape: tuple[int, ...], dtype: DType) -> Array:
    if dtype.hasobject:
        return np.full(shape, "", dtype)
    array = Buffer.empty(shape, dtype).array
    array.fill(0)
    return array


def _blank(node: Node | None) -> Array | None:
    return None if node is None else _zeros(node.shape, node.dtype)


def _signature(feeds: Any) -> Any:
    """All that the checks look at in a dict of arrays. None for anything else."""
    try:
        signature: list[object] = [current().fast_algorithms]
        for name, x in feeds.items():
            signature += name, type(x), x.shape, x.dtype
        return tuple(signature)
    except AttributeError:
        return None


def _apply(
    program: Program, device: str, outline: trees.Outline, others: Mapping[str, Any], *tensors: Tensor
) -> list[Any]:
    """The graph as a function of bare values."""
    given = {**others, **trees.unflatten(outline, tensors)}
    with settings(device=device, compile="auto"):  # so that arithmetic on shapes folds without a kernel
        return list(map(_boundary.bared, program({name: _boundary.dressed(x) for name, x in given.items()})))
