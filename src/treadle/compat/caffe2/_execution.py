"""Running a program on blobs: once, or again and again as one plan."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import ANY
from treadle.compat._engine import Array, Staged, operand
from treadle.compat.caffe2._differentiation import saved_name
from treadle.compat.caffe2._errors import EnforceError, enforcing
from treadle.compat.caffe2._operators.registry import DEFINITIONS
from treadle.compat.caffe2._program import Program, operands
from treadle.compat.caffe2.proto import caffe2_pb2

Blobs = Mapping[str, Any]
"""Arrays that are never written to, strings, handles, or `Deferred` values. None marks an empty blob."""


@dataclass(frozen=True)
class Deferred:
    """A value that a plan did not store, and how to compute it after all."""

    compute: Callable[[], Array]


def value_of(blobs: Blobs, name: str) -> Any:
    if (value := blobs.get(name)) is None:
        raise EnforceError(f"blob {name!r} does not exist or is empty; feed it, or run the net that fills it")
    return value.compute() if isinstance(value, Deferred) else value


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype in ANY


def _arrays(program: Program, blobs: Blobs) -> dict[int, Array]:
    found = {}
    for name, slot in program.reads.items():
        found[slot] = value = value_of(blobs, name)
        if slot in program.operands and not _is_numeric(value):
            raise EnforceError(f"blob {name!r} does not hold numbers, and this operator takes nothing else")
    return found


def _evaluate(program: Program, known: Mapping[int, Array], wanted: Collection[int]) -> list[Array]:
    with tr.settings(device=program.device()):
        results = program.compute(_tensors(known), wanted)
        with enforcing(program.steps[0].label if len(program.steps) == 1 else "the net"):
            tr.eval(results)
            return [y.numpy() for y in results]


def _tensors(known: Mapping[int, Array]) -> dict[int, Tensor]:
    return {slot: operand(array, copy=False) for slot, array in known.items() if _is_numeric(array)}


def run_once(program: Program, blobs: Blobs) -> dict[str, Array]:
    """All the blobs that the program writes."""
    known = _arrays(program, blobs)
    wanted = [slot for slot in program.writes.values() if slot not in known]
    known.update(zip(wanted, _evaluate(program, known, wanted), strict=True))
    return {blob: known[slot] for blob, slot in program.writes.items()}


def describe(net: caffe2_pb2.NetDef, blobs: Blobs) -> dict[str, Tensor]:
    """The tensors that the net reads and writes, but for those that follow from a blob that is unknown.

    None is computed, unless a shape depends on it.
    """
    ops, given = (
        [],
        {name for name, value in blobs.items() if isinstance(value, Deferred) or _is_numeric(value)},
    )
    for op in net.op:
        if given.issuperset(operands(op)) and not (op.type in DEFINITIONS and DEFINITIONS[op.type].host):
            ops.append(op)
            given.update(op.output, [saved_name(op, blob) for blob in op.input if blob in op.output])
        else:
            given.difference_update(op.output)
    program = Program(net, ops)
    known = _tensors(_arrays(program, blobs))
    slots = program.reads | program.writes
    return dict(zip(slots, program.compute(known, slots.values()), strict=True))


class Compiled:
    """Its plan stores only the outputs, the state, the random draws, and what was fetched after earlier runs.

    Everything else is free to fuse. Blobs that it only reads are constants of the plan, so that weights
    are packed once, unless they are fed or have been seen to change.
    """

    def __init__(
        self, program: Program, outputs: Collection[str], changing: Collection[str], ends: bool
    ) -> None:
        """With `ends`, the results that no operator reads are outputs too."""
        self.program = program
        trains = not program.reads.keys().isdisjoint(program.writes)
        self._stored = {slot for blob, slot in program.writes.items() if blob in outputs}
        for step in program.steps:
            # A gradient that no update reads is that of the data.
            if step.draws or (
                ends and program.operands.isdisjoint(step.outputs) and not (trains and step.backward)
            ):
                self._stored.update(step.outputs)
        self._stored -= set(program.reads.values())
        self._changing = {slot for blob, slot in program.reads.items() if blob in changing}
        self._plan: _Plan | None = None
        program.device()

    def run(self, blobs: Blobs, fed: Collection[str]) -> dict[str, Array | Deferred]:
        """All the blobs that the program writes."""
        program, plan = self.program, self._plan
        known, device = _arrays(program, blobs), program.device()
        if plan is None or not plan.holds(known, self._stored, device):
            self._changing |= {program.reads[blob] for blob in fed if blob in program.reads}
            self._changing |= set(plan.changed(known) if plan else ())
            constants = {slot: array for slot, array in known.items() if slot not in self._changing}
            self._plan = plan = _Plan(program, constants, sorted(self._stored), device)
        known |= plan.run(known)
        return {
            blob: known[slot] if slot in known else Deferred(functools.partial(self._recover, known, slot))
            for blob, slot in program.writes.items()
        }

    def _recover(self, known: dict[int, Array], slot: int) -> Array:
        if slot not in known:
            [known[slot]] = _evaluate(self.program, known, [slot])
            self._stored = self._stored | {slot}
        return known[slot]


class _Plan:
    def __init__(
        self, program: Program, constants: Mapping[int, Array], outputs: Sequence[int], device: str
    ) -> None:
        self._constants, self._outputs, self._device = constants, outputs, device
        self._inputs = inputs = [
            slot for slot in program.reads.values() if slot in program.operands and slot not in constants
        ]
        weights = _tensors(constants)

        def function(*tensors: Tensor) -> list[Tensor]:
            with tr.settings(device=device, compile="auto"):  # so that shapes fold without a kernel
                return program.compute(weights | dict(zip(inputs, tensors, strict=True)), outputs)

        self._staged = Staged(function, device)

    def changed(self, known: Mapping[int, Array]) -> list[int]:
        return [slot for slot, array in self._constants.items() if known[slot] is not array]

    def holds(self, known: Mapping[int, Array], stored: Collection[int], device: str) -> bool:
        return device == self._device and len(stored) == len(self._outputs) and not self.changed(known)

    def run(self, known: Mapping[int, Array]) -> dict[int, Array]:
        with enforcing("the net"):
            return dict(zip(self._outputs, self._staged(*[known[n] for n in self._inputs]), strict=True))
