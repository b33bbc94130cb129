"""Running a recorded function again, as one plan."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from treadle._backends import Plannable, Plans, buffer_class
from treadle._errors import GradientError
from treadle._graph.dtypes import DType
from treadle._graph.graph import Graph, resolved_nodes
from treadle._graph.movement import full
from treadle._graph.node import placeholder, stored
from treadle._graph.sizes import mapped, resolved, show_limits, show_sizes, sizes_in
from treadle._graph.walk import substitute
from treadle._interrupts import Deferred
from treadle._storage import Buffer, holds_alone
from treadle._tensor import trees, views
from treadle._tensor.aliases import sharing
from treadle._tensor.conversion import asarray
from treadle._tensor.entries import Entry, record_results
from treadle._tensor.evaluation import evaluate, owns_its_memory
from treadle._tensor.modes import RECORDING, changed
from treadle._tensor.recording import Recording, outside_of
from treadle._tensor.surroundings import same
from treadle._tensor.tensor import Tensor

VARIANTS = 8
"""Recordings kept for one kind of call, which differ in their guards."""


class Replay:
    """A plan, the conditions under which it holds, and where its inputs and outputs live."""

    def __init__(self, recording: Recording, plan: Callable[[Graph, str], Plannable]) -> None:
        self._recording = recording
        self._outsides = [outside_of(x) for x in recording.owners[recording.arguments :]]
        self._sharing = sharing(recording.owners, recording.writes)
        self._captured = {x for x in recording.origins if isinstance(x, Tensor)}
        devices = {*recording.devices, *(x._device for x in recording.owners)} or {"cpu"}
        self._device = next(name for name in ("cuda", "reference", "cpu") if name in devices)
        self._buffers = buffer_class(self._device)
        self._result_count = sum(x is Tensor for x in recording.results)
        self._inputs = recording.inputs + [node for _, node, _ in recording.feeds]
        inputs, outputs = list(recording.inputs), recording.outputs
        with recording.symbols.used():
            self._in_place = [
                number
                for number, output in recording.writes.items()
                if (outputs[output].shape, outputs[output].dtype)
                == (inputs[number].shape, inputs[number].dtype)
            ]
        overwrites = {recording.writes[number]: number for number in self._in_place}
        # A gradient that is replaced unread lends its buffer to the next one, through an extra input.
        self._recycled: list[tuple[int, DType]] = []
        for number, output in recording.grad_writes.items():
            if output is not None and not recording.grads_present.get(number):
                overwrites[output] = len(inputs)
                inputs.append(placeholder(outputs[output].shape, outputs[output].dtype))
                self._recycled.append((number, inputs[-1].dtype))
        self.program, self.written = recording.cut(inputs, outputs, overwrites), recording.writes.keys()
        self.program.planned = plan(self.program.graph, self._device)
        self._results = tuple(recording.results)
        self._sized_results = bool(sizes_in(self._results))

    def agrees_with(self, other: Replay) -> bool:
        """Whether both run one plan on the same tensors, and return the same."""
        mine, theirs = self._recording, other._recording
        return (
            self.program.planned is other.program.planned
            and same(
                (*mine.origins, *_by_expression(self._results)),
                (*theirs.origins, *_by_expression(other._results)),
            )
            and (mine.outline, mine.writes, mine.grad_writes)
            == (theirs.outline, theirs.writes, theirs.grad_writes)
        )

    def objection_to(self, sizes: tuple[int, ...]) -> str | None:
        """Why the program does not admit these sizes, in words."""
        if (guard := self.program.objection(sizes)) is None:
            return None
        if limits := show_limits([guard], self._recording.symbols.examples):
            return f"it had assumed {limits[0]}, and now {show_sizes(sizes)}"
        return f"a choice such as the order of an einsum is another with {show_sizes(sizes)}"

    def objection(self) -> str:
        """Why `owners_for` refuses, in words."""
        for observe, seen in self._recording.guards:
            if observe() != seen:
                holder = getattr(observe, "__self__", None)
                return f"{getattr(holder, 'culprit', None) or 'a setting of a layer or an optimizer'} changed"
        return "a tensor that it uses changed in its shape, dtype, sharing, `requires_grad` or `.grad`"

    def owners_for(self, arguments: Sequence[Tensor]) -> list[Tensor] | None:
        """The tensors that a call would work on, or None if the recording does not hold for it."""
        recording = self._recording
        if not self._captured.isdisjoint(arguments):
            return None
        if any(arguments[number] is not tensor for number, tensor in recording.reached.items()):
            return None
        owners = list(arguments)
        for origin in recording.origins:
            owner = owners[origin]._grad if isinstance(origin, int) else origin
            if owner is None:
                return None
            owners.append(owner)
        if (
            list(map(outside_of, owners[len(arguments) :])) != self._outsides
            or sharing(owners, recording.writes) != self._sharing
        ):
            return None
        if any((owners[number]._grad is not None) != was for number, was in recording.grads_present.items()):
            return None
        return owners if all(observe() == seen for observe, seen in recording.guards) else None

    def run_first(self) -> Any:
        """Finish the call that was traced."""
        recording = self._recording
        owners, escapes, recording.owners, recording.escapes = recording.owners, recording.escapes, [], []
        return self._run(owners, tuple(recording.symbols.examples), self.program.fetched(), escapes)

    def run(self, owners: list[Tensor], sizes: tuple[int, ...]) -> Any:
        return self._run(owners, sizes, self.program.fetch(sizes), ())

    def _run(
        self,
        owners: list[Tensor],
        sizes: tuple[int, ...],
        feeds: list[Buffer],
        escapes: Sequence[tuple[Tensor, int]],
    ) -> Any:
        executable = self.program.planned.at(sizes)
        recording, device = self._recording, self._device
        for number in recording.taped_writes:
            if owners[number]._place is not None:
                with changed(RECORDING, True):
                    views.check_writable(owners[number])
        if None in [x._node.buffer for x in owners]:
            evaluate([x._node for x in owners], device)
        entries = self._record(owners, sizes, feeds) if recording.backward.cotangents else {}
        shared = [number for number in self._in_place if not _owns_its_value(owners[number], device)]
        spare = [_spare(owners[number], dtype, device) for number, dtype in self._recycled]
        inputs: list[Any] = [x._node.buffer for x in owners]
        for number in shared:
            inputs[number] = self._buffers.like(inputs[number])

        # Ctrl-C must not come between the first write to state and the last rebinding.
        with Deferred() if recording.writes or spare else nullcontext():
            outputs = executable.run(inputs + spare + feeds)
            self._commit(owners, outputs, entries, escapes)
        devices = recording.devices
        results = {
            n: Tensor(stored(outputs[n]), devices[n], entries.get(n)) for n in range(self._result_count)
        }
        if recording.links:
            self._link(owners, sizes, results | {output: tensor for tensor, output in escapes})
        tensors = iter(results.values())
        leaves = resolved(self._results, sizes) if self._sized_results else self._results
        return trees.unflatten(recording.outline, [next(tensors) if x is Tensor else x for x in leaves])

    def _link(self, owners: list[Tensor], sizes: tuple[int, ...], outputs: dict[int, Tensor]) -> None:
        for output, (number, route, *placing) in self._recording.links.items():
            base = owners[number] if number < len(owners) else outputs[number - len(owners)]
            views.share(outputs[output], base, resolved(route, sizes), *placing)  # type: ignore[arg-type]

    def _commit(
        self,
        owners: list[Tensor],
        outputs: list[Buffer],
        entries: dict[int, Entry],
        escapes: Sequence[tuple[Tensor, int]],
    ) -> None:
        recording = self._recording
        for number, output in recording.writes.items():
            owner = owners[number]
            if owner._place is not None and views.is_shared(owner):
                value = Tensor(stored(outputs[output]), recording.devices[output], entries.get(output))
                with changed(RECORDING, number in recording.taped_writes):
                    views.write(owner._local(), (), value)
                continue
            if owner._node.buffer is not outputs[output]:
                owner._node, owner._device = stored(outputs[output]), recording.devices[output]
            owner._entry = entries.get(output)
        for number, wanted in recording.flag_writes.items():
            owners[number]._requires_grad = wanted
        for tensor, output in escapes:
            tensor._node = stored(outputs[output])
        self._deliver_gradients(owners, outputs)

    def _deliver_gradients(self, owners: list[Tensor], outputs: list[Buffer]) -> None:
        onward = []
        for number, output in self._recording.grad_writes.items():
            owner = owners[number]
            if output is None:
                owner._grad = None
            elif owner._entry is not None:
                onward.append((owner, Tensor(stored(outputs[output]), self._recording.devices[output])))
            elif owner._grad is None or owner._grad._node.buffer is not outputs[output]:
                owner._grad = Tensor(stored(outputs[output]), self._recording.devices[output])
        # A backward() inside stopped at tensors that have a history outside.
        for position, (owner, gradient) in enumerate(onward, 1):
            owner.backward(gradient, retain_graph=position < len(onward))

    def _record(self, owners: list[Tensor], sizes: tuple[int, ...], feeds: list[Buffer]) -> dict[int, Entry]:
        """Put the call on the tape. Its backward pass recomputes what it needs from the inputs."""
        backward, device = self._recording.backward, self._device
        actual = [x._node for x in owners] + list(map(stored, feeds))
        homes = [x._device for x in owners]

        def pull(found: dict[int, Tensor]) -> list[Tensor | None]:
            if backward.error:
                raise backward.error
            if RECORDING.get():
                raise GradientError(
                    "a higher derivative needs the jitted function to be called inside tr.grad"
                )
            inputs, nodes = [*backward.cotangents.values(), *self._inputs], list(backward.gradients.values())
            inputs, nodes = resolved_nodes(inputs, nodes, sizes) if sizes else (inputs, nodes)
            seeds = [
                found[position]._node if position in found else full(node.shape, 0, node.dtype)
                for position, node in enumerate(inputs[: len(backward.cotangents)])
            ]
            nodes = substitute(nodes, dict(zip(inputs, seeds + actual, strict=True)))
            gradients = dict(zip(backward.gradients, nodes, strict=True))
            return [
                asarray(Tensor(gradients[n], device), device=home) if n in gradients else None
                for n, home in enumerate(homes)
            ]

        entries = record_results([x._source() for x in owners], len(backward.cotangents), pull)
        return dict(zip(backward.cotangents, entries, strict=True))


def _by_expression(results: tuple[Any, ...]) -> tuple[Any, ...]:
    return mapped(results, lambda size: size.expression)


def _owns_its_value(x: Tensor, device: str) -> bool:
    return holds_alone(x, "_node") and owns_its_memory(x._node, device)


def _spare(owner: Tensor, dtype: DType, device: str) -> Buffer:
    """The buffer of the owner's gradient if nothing else can see it, or else a new one."""
    alone = owner._grad is not None and holds_alone(owner, "_grad") and not views.is_shared(owner._grad)
    if alone and owner._grad is not None and _owns_its_value(owner._grad, device):
        node = owner._grad._node
        if node.buffer and (node.shape, node.dtype) == (owner._node.shape, dtype):
            return node.buffer
    return buffer_class(device).empty(owner._node.shape, dtype)


class Replayed:
    """`jit` for a function of our own, which takes no arguments and guards all the Python that it reads."""

    def __init__(self, function: Callable[[], object]) -> None:
        self._function, self._plans = function, Plans(VARIANTS)
        self._replays: list[Replay] = []

    def __call__(self) -> None:
        for replay in self._replays:
            if (owners := replay.owners_for(())) is not None:
                return replay.run(owners, ())  # type: ignore[no-any-return]
        recording = Recording(())
        recording.record(lambda _: self._function(), (), thorough=False)
        self._replays = [Replay(recording, self._plans.get), *self._replays][:VARIANTS]
        return self._replays[0].run_first()  # type: ignore[no-any-return]
