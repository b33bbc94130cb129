"""Tracing for `jit`: finding the tensors that a function reads and writes."""

from __future__ import annotations

import gc
import weakref
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from treadle._errors import GradientError, TreadleError
from treadle._graph.dtypes import DType
from treadle._graph.node import Node, Shape, placeholder
from treadle._graph.walk import topological
from treadle._tensor import routes, tape, trees, views
from treadle._tensor.entries import FREED, Entry, Leaf
from treadle._tensor.modes import RECORDING, TRACE, changed
from treadle._tensor.tensor import Number, Tensor
from treadle._tensor.tracing import Trace

Outside = tuple[Shape, DType, str, bool, bool, bool, bool, str | None, Shape | None]


def layout_of(outside: Outside) -> tuple[Shape, Hashable]:
    """The numbers that may become symbolic, which are the shape and any strides; and all else."""
    shape, *rest, strides = outside
    strides = strides or ()
    return (*shape, *map(abs, strides)), (len(shape), *rest, *[stride < 0 for stride in strides])


def outside_of(x: Tensor) -> Outside:
    """All that a trace assumes about a tensor."""
    refusal, strides = (None, None) if x._place is None else (x._place.refusal, views.strides_of(x._fresh()))
    node, taped, bare = x._node, x._entry is not None, type(x) is Tensor or not getattr(x, "__dict__", None)
    return node.shape, node.dtype, x._device, x._requires_grad, taped, not x._hooks, bare, refusal, strides


class Link(NamedTuple):
    """An output that is a view of a tensor which outlasts the call."""

    base: int
    """Among the owners, and then the outputs."""
    route: routes.Route
    detached: bool
    refusal: str | None


@dataclass
class Backward:
    """The gradients of a plan's inputs, as a graph over those inputs and the cotangents of its outputs."""

    cotangents: dict[int, Node] = field(default_factory=dict)
    gradients: dict[int, Node] = field(default_factory=dict)
    error: TreadleError | None = None


class Recording(Trace):
    """What a function did to its *owners*: its tensor arguments, then the tensors it found elsewhere."""

    def __init__(self, arguments: Sequence[Tensor]) -> None:
        super().__init__()
        self.arguments = len(arguments)
        self.owners: list[Tensor] = []
        self.inputs: list[Node] = []
        self.origins: list[Tensor | int] = []
        """Of each owner after the arguments: the tensor itself, or the owner whose `.grad` it is."""
        self.grads_present: dict[int, bool] = {}
        self.reached: dict[int, Tensor] = {}
        """Arguments that the function also reached by another road."""

        self.outputs: list[Node] = []
        self.devices: list[str] = []
        """Of the outputs."""
        self.results: list[Any] = []
        """The leaves of the return value, where `Tensor` marks the next output."""
        self.outline: trees.Outline = None
        self.writes: dict[int, int] = {}
        """From owner to output; likewise `grad_writes`, where None clears the gradient."""
        self.taped_writes: set[int] = set()
        self.grad_writes: dict[int, int | None] = {}
        self.flag_writes: dict[int, bool] = {}
        self.escapes: list[tuple[Tensor, int]] = []
        self.links: dict[int, Link] = {}
        self.backward = Backward()

        self._arguments = {x: number for number, x in enumerate(arguments)}
        self._numbers: dict[Tensor, int] = {}
        self._grads: dict[int, Tensor | None] = {}
        self._made: list[weakref.ref[Tensor]] = []

    def adopt(self, tensor: Tensor) -> None:
        self._made.append(weakref.ref(tensor))

    def stand_in(self, tensor: Tensor) -> Tensor:
        if tensor in self._arguments:
            self.reached[self._arguments[tensor]] = tensor
            return list(self._numbers)[self._arguments[tensor]]
        self.origins.append(tensor)
        return self._own(tensor)

    def _own(self, tensor: Tensor, layout: Shape | None = None) -> Tensor:
        """`layout` is the shape and then any strides, without their signs, if those are symbolic."""
        rank = tensor._fresh()._node.ndim
        node = placeholder(tensor._node.shape if layout is None else layout[:rank], tensor._node.dtype)
        if len(self.owners) < self.arguments and getattr(tensor, "__dict__", None):
            self.obstacle = f"its {type(tensor).__name__} argument has attributes"
            Tensor.__init__(stand_in := object.__new__(type(tensor)), node, tensor._device)
            object.__setattr__(stand_in, "__dict__", vars(tensor))
        else:
            stand_in = (Number if type(tensor) is Number else Tensor)(node, tensor._device)
        stand_in._requires_grad, stand_in._hooks = tensor._requires_grad, tensor._hooks
        if tensor._entry is not None:
            stand_in._entry = Leaf(stand_in)
        self._numbers[stand_in] = len(self.owners)
        self.owners.append(tensor)
        self.inputs.append(node)
        pairs = zip((layout or ())[rank:], outside_of(tensor)[-1] or (), strict=False)
        return self.aliases.add(tensor, stand_in, tuple([-n if actual < 0 else n for n, actual in pairs]))

    def reading_grad(self, tensor: Tensor) -> None:
        number = self._numbers.get(tensor)
        if number is not None and number not in self._grads:
            gradient = self.owners[number]._grad
            self.grads_present[number] = gradient is not None
            if gradient is not None:
                self.origins.append(number)
                tensor._grad = self._own(gradient)
            self._grads[number] = tensor._grad

    def writing_grad(self, tensor: Tensor) -> None:
        if tensor in self._numbers:
            self._grads.setdefault(self._numbers[tensor], tensor)  # equal to no gradient that can be set

    def record(self, call: Callable[[list[Tensor]], Any], layouts: Sequence[Shape], thorough: bool) -> None:
        """Run `call` on stand-ins for the arguments. Unless `thorough`, some garbage may count as escaped."""
        try:
            with changed(TRACE, self):
                self._collect(call(list(map(self._own, self._arguments, layouts))))
                links = self._unlink()
        finally:
            self._let_go()
        if any(made() is not None for made in self._made):
            gc.collect(2 if thorough else 1)  # what only a cycle holds has not escaped
        for made in self._made:
            if (tensor := made()) is not None:
                tensor._trace, tensor._entry = None, tensor._entry and FREED
                self.escapes.append((tensor, output := self._output(tensor)))
                if id(tensor) in links:
                    self.links[output] = links[id(tensor)]
        self._made.clear()

    def _link(self, x: Tensor, bases: Mapping[Tensor, int]) -> Link | None:
        base, route = views.base_of(x), views.route_from_base(x)
        if base is None or base not in bases or any(isinstance(step, routes.Pick) for step in route):
            return None
        return Link(bases[base], route, views.is_apart(x), x._place.refusal if x._place else None)

    def _unlink(self) -> dict[int, Link]:
        """Cut the views of stand-ins loose, or one that escapes would take its stand-in along."""
        alive = [x._fresh() for made in self._made.copy() if (x := made()) is not None]
        links = {id(x): link for x in alive if (link := self._link(x, self._numbers))}
        for x in alive:
            x._place = None if id(x) in links else x._place
        return links

    def _let_go(self) -> None:
        for stand_in in self._numbers:
            if isinstance(stand_in._entry, Leaf):
                stand_in._entry = None
        for collection in (self.stand_ins, self._numbers, self._grads, self._arguments, self.aliases):
            collection.clear()

    def _output(self, tensor: Tensor) -> int:
        self.outputs.append(tensor._fresh()._node)
        self.devices.append(tensor._device)
        return len(self.outputs) - 1

    def _collect(self, returned: Any) -> None:
        leaves, self.outline = trees.flatten(returned)
        self.results = [Tensor if isinstance(x, Tensor) else x for x in leaves]
        tensors = [x._local() for x in leaves if isinstance(x, Tensor)]
        sources = {self._output(x): x._source() for x in tensors}
        bases = {x: len(self.owners) + output for output, x in enumerate(tensors)} | self._numbers
        for output, x in enumerate(tensors):
            if (link := self._link(x, bases)) and link.base != len(self.owners) + output:
                self.links[output] = link
        for stand_in, number in self._numbers.items():
            if stand_in in self.aliases.written:
                if self.aliases.written[stand_in]:
                    self.taped_writes.add(number)
                self.writes[number] = self._output(stand_in)
                sources[self.writes[number]] = stand_in._entry
            if number in self._grads and stand_in._grad is not self._grads[number]:
                self.grad_writes[number] = None if stand_in._grad is None else self._output(stand_in._grad)
            if stand_in._requires_grad != self.owners[number]._requires_grad:
                self.flag_writes[number] = stand_in._requires_grad
        self._differentiate({output: x for output, x in sources.items() if x is not None and not x.spent})

    def _differentiate(self, sources: dict[int, Entry]) -> None:
        seeds: dict[Entry, Tensor] = {}
        with changed(RECORDING, False):
            for output, source in sources.items():
                node = placeholder(self.outputs[output].shape, self.outputs[output].dtype)
                self.backward.cotangents[output] = node
                seeds[source] = tape.add(seeds.get(source), Tensor(node, self.devices[output]))
            try:
                if any(entry.hooks for entry in topological(seeds)):
                    raise GradientError(
                        "a hook that is registered inside a jitted function needs backward() inside too"
                    )
                found = tape.gradients(seeds, topological(seeds))
            except TreadleError as error:  # it matters only if someone calls backward
                self.backward.error = type(error)(*error.args)
                return
        self.backward.gradients = {self._numbers[x]: g._node for x, g in found.items() if x in self._numbers}
