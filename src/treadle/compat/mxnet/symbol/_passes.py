"""A graph's forward and backward passes over arrays that last, each kind as one plan."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import treadle as tr
from treadle import Tensor, TraceError, random
from treadle.compat._engine import (
    Replayed,
    Staged,
    changed,
    has_history,
    leaf_gradients,
    operand,
    recording,
    tracing,
    version,
    views,
    watch,
)
from treadle.compat.mxnet import autograd
from treadle.compat.mxnet._modes import DRAWS, taping
from treadle.compat.mxnet.base import MisfitError
from treadle.compat.mxnet.context import placed
from treadle.compat.mxnet.ndarray import NDArray
from treadle.compat.mxnet.symbol import _running
from treadle.compat.mxnet.symbol._nodes import Output, ancestry, labels

Tensors = list[Tensor]

_NEEDS_VALUES = {"Custom", "_contrib_boolean_mask"}
_SMALL = 32
"""A graph of fewer nodes is often run once, so it gets a plan only for its second run."""

_next_key: Callable[[], Any] = Replayed(lambda: random.integers(0, 2**62))


def needs_values(heads: Sequence[Output]) -> bool:
    """Whether Python must see the values, so that no plan can stand for the graph."""
    return any(x.operator in _NEEDS_VALUES or any(map(needs_values, x.bodies)) for x in ancestry(heads))


def store(array: NDArray, value: Tensor) -> None:
    """Write a value of any shape. The array keeps its handle where it can, since plans hold that."""
    if (array.shape, array._tensor.dtype) != (value.shape, value.dtype) and views.is_shared(array._tensor):
        array.__class__, array._memory = NDArray, None
        array._tensor = placed(value.copy(), array.context)
    else:
        array._assign(value)


class Taped(NamedTuple):
    outputs: Tensors
    leaves: Tensors

    def gradients(self, seeds: Sequence[Tensor]) -> Tensors:
        """A head without a seed gets ones, which an output layer passes over."""
        given = [*seeds, *map(tr.ones_like, self.outputs[len(seeds) :])]
        reached = [(x, g) for x, g in zip(self.outputs, given, strict=False) if has_history(x)]
        for x, seed in reached:
            if seed.size != x.size:
                raise MisfitError(f"backward: a gradient of shape {seed.shape} does not fit {x.shape}")
        with recording(False):
            pairs = [(x, tr.astype(seed, x.dtype).reshape(x.shape)) for x, seed in reached]
            found = leaf_gradients(pairs, retain=True)
            return [found[x] if x in found else tr.zeros_like(x) for x in self.leaves]


class Draws:
    """A generator that each forward pass seeds from the shared one, so that it can be made again."""

    def __init__(self) -> None:
        self._generator, self._key = random.Generator(0), 0

    def _start(self, anew: bool) -> None:
        if anew:
            self._key = int(_next_key())
        self._generator.seed(self._key)

    def lent(self, anew: bool) -> AbstractContextManager[None]:
        @functools.cache  # a pass that draws nothing pays nothing
        def started() -> random.Generator:
            tracing.repeat(lambda: self._start(anew))
            return self._generator

        source: Callable[[], Any] = started
        return changed(DRAWS, source)


@dataclass
class Graph:
    heads: Sequence[Output]
    arrays: Mapping[str, NDArray]
    wanted: Mapping[str, tuple[NDArray, str]]
    """The variables that get gradients, each with its array and whether to "write" or "add"."""
    seeds: Tensors = field(default_factory=list)
    """The gradients that arrive at the first heads."""
    draws: Draws = field(default_factory=Draws)

    def forward(
        self, trains: bool, tapes: bool, writes: bool, watcher: _running.Watcher | None = None
    ) -> Taped:
        """If it `writes`, what operators do to their inputs reaches the arrays."""
        tracing.guard(lambda: [id(x._tensor) for x in self.arrays.values()])
        values = {name: x._tensor.detach().copy() for name, x in self.arrays.items()}
        before, leaves = list(map(version, values.values())), [values[name] for name in self.wanted]
        for leaf in leaves if tapes else ():
            watch(leaf, True)
        with (autograd.record if tapes else autograd.pause)(trains), taping(), self.draws.lent(writes):
            outputs = [x.copy() for x in _running.run(self.heads, values, watcher)]
        with autograd.pause():
            for (name, value), old in zip(values.items(), before, strict=True):
                if writes and version(value) is not old:
                    self.arrays[name]._assign(value.detach())
        return Taped(outputs, leaves)

    def run(self, trains: bool, writes: bool, seeds: int | None) -> tuple[Tensors, Tensors]:
        """The outputs, if this pass `writes`; and the gradients, if there is a count of `seeds`."""
        taped = self.forward(trains, seeds is not None, writes)
        gradients = [] if seeds is None else taped.gradients(self.seeds[:seeds])
        results = [x.detach().copy() for x in taped.outputs if writes], gradients
        if not tracing.is_tracing():
            tr.eval(results)
        return results

    def snapshot(self) -> Graph:
        return replace(
            self, arrays={name: NDArray(x._tensor.detach().copy()) for name, x in self.arrays.items()}
        )

    def is_like(self, other: Graph) -> bool:
        return all(
            version(x._tensor) is version(other.arrays[name]._tensor) for name, x in self.arrays.items()
        )

    def deliver(self, gradients: Tensors) -> None:
        with autograd.pause():
            for (array, request), gradient in zip(self.wanted.values(), gradients, strict=True):
                gradient = tr.astype(gradient, array._tensor.dtype, copy=False)
                store(array, array._tensor + gradient if request == "add" else gradient)

    def train(self, update: Callable[[], None]) -> Tensors:
        outputs, gradients = self.run(True, True, 0)
        self.deliver(gradients)
        update()
        return outputs


class _Plan:
    """A function that is replayed, unless it turns out to read a value, as ROIAlign may."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self._function = function
        self._replayed: Callable[[], Any] | None = Replayed(function)

    def __call__(self) -> Any:
        if self._replayed is not None:
            try:
                return self._replayed()
            except TraceError:
                self._replayed = None
        return self._function()


class Passes:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._plans: dict[tuple[Any, ...], Callable[[], Any]] = {}
        nodes = ancestry(graph.heads)
        self._small, self._unread = len(nodes) < _SMALL, labels(nodes)
        self._training: tuple[Callable[[], None], Callable[[], Any]] | None = None
        self._frozen: tuple[list[object], Staged] | None = None

    def run(self, trains: bool, writes: bool, seeds: Sequence[Tensor] | None, once: bool = True) -> Any:
        """`Graph.run`. Unless it may be run only `once`, it is planned straight away."""
        handles = self.graph.seeds
        with autograd.pause(trains), tr.no_grad():  # a plan guards the mode, so it must be set around it
            for number, seed in enumerate(seeds or ()):
                if number == len(handles):
                    handles.append(seed.detach().copy())
                handles[number]._rebind(seed.detach())
            key = trains, writes, None if seeds is None else len(seeds)
            function = functools.partial(self.graph.run, *key)
            if is_new := key not in self._plans:
                self._plans[key] = _Plan(function)
            return (
                function()
                if tracing.is_tracing() or (is_new and once and self._small)
                else self._plans[key]()
            )

    def train(self, update: Callable[[], None]) -> Any:
        """Both passes and the update as one plan, which gives the outputs."""
        if self._training is None or self._training[0] != update:
            self._training = update, _Plan(functools.partial(self.graph.train, update))
        with autograd.pause(True), tr.no_grad():
            return self._training[1]()

    def predict(self, inputs: Collection[str], device: str) -> Tensors:
        """With all but the `inputs` as constants, which are folded and packed once, and for any sizes."""
        heads, arrays = self.graph.heads, self.graph.arrays
        weights = {name: x._tensor for name, x in arrays.items() if name not in inputs}
        inputs = [name for name in inputs if name not in self._unread]
        versions = list(map(version, weights.values()))
        if self._frozen is None or any(x is not y for x, y in zip(versions, self._frozen[0], strict=True)):
            constants = {name: x.detach().copy() for name, x in weights.items()}

            def function(*given: Tensor) -> Tensors:
                return _running.run(heads, constants | dict(zip(inputs, given, strict=True)))

            self._frozen = versions, Staged(function, device)
        with autograd.pause():
            return list(map(operand, self._frozen[1](*[arrays[name]._tensor.numpy() for name in inputs])))
