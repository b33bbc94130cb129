"""A net as steps: plans, and around them the operators that work on whole blobs or files."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentError, UnsupportedError, limits
from treadle.compat.caffe2._errors import applying, enforcing
from treadle.compat.caffe2._execution import Blobs, Compiled, run_once, value_of
from treadle.compat.caffe2._messages import arguments_of, copy_of
from treadle.compat.caffe2._operators.registry import DEFINITIONS, Call
from treadle.compat.caffe2._program import Program, label_of
from treadle.compat.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef
from treadle.random import Generator

Aliases = dict[str, frozenset[str]]
"""For each blob that `Alias` has tied to others, all of them. It is replaced, never changed."""


class Run:
    """What a run writes is kept apart from the workspace, which takes it only if all goes well."""

    def __init__(self, blobs: Any, fed: Collection[str], aliases: Aliases, folder: str) -> None:
        self.written: dict[str, Any] = {}
        self.blobs = ChainMap[str, Any](self.written, blobs)
        self.fed, self.aliases, self.folder = fed, aliases, folder

    def once(self, net: NetDef) -> None:
        Schedule(net, once=True).run(self)

    def schedule(self, net: NetDef) -> Schedule:
        return Schedule(net)

    def read(self, name: str) -> Any:
        return value_of(self.blobs, name)

    def store(self, values: Mapping[str, Any]) -> None:
        """A value of the same size and dtype reuses a blob's memory, and so reaches its aliases."""
        for name in [name for name in values if name in self.aliases]:
            old, new = value_of(self.blobs, name), value_of(values, name)
            if isinstance(new, np.ndarray) and (new.size, new.dtype) == (old.size, old.dtype):
                self.written |= {x: new.reshape(value_of(self.blobs, x).shape) for x in self.aliases[name]}
            else:
                self.untie(name)
        self.written.update(values)

    def untie(self, name: str) -> None:
        self.aliases = {x: group - {name} for x, group in self.aliases.items() if x != name}

    def tie(self, name: str, source: str) -> None:
        group = self.aliases.get(source, frozenset([source])) | {name}
        self.aliases = self.aliases | dict.fromkeys(group, group)


class _HostStep:
    def __init__(self, op: OperatorDef) -> None:
        self.reads, self.writes, self._label = list(op.input), list(op.output), label_of(op)
        self._function = DEFINITIONS[op.type].function
        with enforcing(self._label):
            call = Call(self.reads, self.writes, Generator(0))
            self._keywords = DEFINITIONS[op.type].prepare(arguments_of(op), call)

    def run(self, run: Run) -> None:
        with applying(self._label):
            results = self._function(*[value_of(run.blobs, x) for x in self.reads], **self._keywords, run=run)
            if results is not None and len(results) < len(self.writes):
                raise ArgumentError(f"it has {len(results)} outputs here, not {len(self.writes)}")
        run.store(dict(zip(self.writes, results or (), strict=False)))


class _ProgramStep:
    def __init__(self, net: NetDef, ops: Sequence[OperatorDef]) -> None:
        self.program = Program(net, ops)
        self.reads, self.writes = self.program.reads, self.program.writes
        self.compiled: Compiled | None = None
        self._tied = (ops[-1].output[0], ops[-1].input[0]) if ops[-1].type == "Alias" else None

    def run(self, run: Run) -> None:
        results: Blobs = (
            self.compiled.run(run.blobs, run.fed) if self.compiled else run_once(self.program, run.blobs)
        )
        if self._tied:
            run.untie(self._tied[0])
        run.store(results)
        if self._tied:
            run.tie(*self._tied)


@dataclass
class _Group:
    ops: list[OperatorDef] = field(default_factory=list)
    reads: set[str] = field(default_factory=set)
    writes: set[str] = field(default_factory=set)

    def add(self, op: OperatorDef) -> None:
        self.ops.append(op)
        self.reads.update(op.input)
        self.writes.update(op.output)

    def must_precede(self, op: OperatorDef) -> bool:
        return not (self.writes.isdisjoint([*op.input, *op.output]) and self.reads.isdisjoint(op.output))


def _steps(net: NetDef, shared: set[str]) -> Iterator[_HostStep | _ProgramStep]:
    """Host operators keep their order, but move ahead of a program or behind it rather than cut it in two."""
    program, behind = _Group(), _Group()

    def finish() -> Iterator[_HostStep | _ProgramStep]:
        nonlocal program, behind
        yield from [_ProgramStep(net, program.ops)] if program.ops else []
        yield from map(_HostStep, behind.ops)
        program, behind = _Group(), _Group()

    for op in net.op:
        known = DEFINITIONS.get(op.type)
        # Aliases catch up between steps, so a write to one ends its step.
        last = bool(known and known.opaque) or not shared.isdisjoint(op.output)
        if not (known and known.host):
            if behind.must_precede(op) or (last and behind.ops):
                yield from finish()
            program.add(op)
        elif last or behind.ops or program.must_precede(op):
            behind.add(op)
        else:
            yield _HostStep(op)
        if last:
            yield from finish()
    yield from finish()


class Schedule:
    """With `once`, every blob is stored, and no plan is kept."""

    def __init__(self, net: NetDef, once: bool = False) -> None:
        with enforcing("the net"):
            limits.check_count("it", len(net.op), "operators", limits.MOST_NODES)
        self._net, self._once = net if once else copy_of(net), once
        self._shared = {blob for op in net.op if op.type == "Alias" for blob in (*op.input, *op.output)}
        self._arrange()

    def _arrange(self) -> None:
        self._steps = list(_steps(self._net, self._shared))
        self.reads: dict[str, None] = {}
        """The blobs that must exist beforehand."""
        self.writes: dict[str, None] = {}
        for step in self._steps:
            self.reads |= dict.fromkeys(blob for blob in step.reads if blob not in self.writes)
            self.writes |= dict.fromkeys(step.writes)
        self.reads |= dict.fromkeys(blob for blob in self._net.external_output if blob not in self.writes)
        wanted = {*self._net.external_output, *self.reads, *self._shared}
        for step in () if self._once else reversed(self._steps):
            if isinstance(step, _ProgramStep):
                step.compiled = Compiled(step.program, wanted, self.writes, not self._net.external_output)
            wanted.update(step.reads)

    def run(self, run: Run) -> None:
        if unforeseen := [x for x in run.aliases if x in self.writes and x not in self._shared]:
            self._shared.update(unforeseen)
            self._arrange()
        for step in self._steps:
            step.run(run)


def refuse_writers(*nets: NetDef) -> None:
    """A model may come from anyone, so serving it must not overwrite a file."""
    for op in [op for net in nets for op in net.op]:
        if op.type in ("Save", "Checkpoint") or any(x.name == "to_file" and x.i for x in op.arg):
            raise UnsupportedError(f"{label_of(op)} writes a file, which a predictor's nets may not")
        refuse_writers(*[x.n for x in op.arg if x.HasField("n")])
