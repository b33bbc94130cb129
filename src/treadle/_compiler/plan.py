"""The compiler's passes, in order, and their result."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from treadle._compiler.chaining import Chain, chain
from treadle._compiler.complex_numbers import in_reals
from treadle._compiler.folding import fold_constants
from treadle._compiler.fusion import fuse
from treadle._compiler.loops import Repeat
from treadle._compiler.lowering import lower
from treadle._compiler.memory import Placement, place
from treadle._compiler.operations import Machine
from treadle._compiler.relaying import Relay, relay
from treadle._compiler.report import StepReport
from treadle._compiler.scheduling import Scheduler
from treadle._compiler.simplify import share, simplify
from treadle._compiler.steps import Step
from treadle._compiler.views import Storage
from treadle._graph.graph import Graph
from treadle._graph.node import Signature
from treadle._graph.sizes import Symbols
from treadle._storage import Buffer


@dataclass(frozen=True)
class Plan:
    placement: Placement
    inputs: Sequence[Storage]
    outputs: Sequence[Storage]
    signatures: Sequence[Signature]
    """Of the outputs."""
    overwrites: Mapping[int, int]
    symbols: Symbols | None

    @property
    def fresh(self) -> list[int]:
        """The outputs that need buffers of their own."""
        return [number for number in range(len(self.outputs)) if number not in self.overwrites]

    @cached_property
    def sources(self) -> list[int]:
        """Where each output is, among the inputs and then the fresh outputs."""
        fresh = itertools.count(len(self.inputs))
        return [self.overwrites[n] if n in self.overwrites else next(fresh) for n in range(len(self.outputs))]


def make_plan(graph: Graph, machine: Machine, run: Callable[[Plan], list[Buffer]]) -> Plan:
    """`run` executes a plan that has no inputs, to fold constants."""
    signatures, graph = [(node.shape, node.dtype) for node in graph.outputs], in_reals(graph)
    outputs = share(lower(simplify(graph.outputs), machine))
    outputs = fold_constants(
        outputs, lambda constants: run(_schedule(constants, machine)), machine.accelerator
    )
    return replace(_schedule(replace(graph, outputs=outputs), machine), signatures=signatures)


def _schedule(graph: Graph, machine: Machine) -> Plan:
    scheduler = Scheduler(graph, lambda body: _schedule(replace(body, symbols=graph.symbols), machine))
    inputs, outputs = scheduler.inputs, scheduler.outputs
    overwrites = {outputs[output]: inputs[source] for output, source in graph.overwrites.items()}
    appends = {output: overwrites.pop(output) for output in outputs if output in scheduler.appended}
    read = {storage for step in scheduler.steps for storage in step.reads}
    steps = fuse(
        scheduler.steps, outputs, {output for output, source in overwrites.items() if source in read}
    )
    steps = chain(steps, outputs, machine.threads)
    steps = steps if machine.accelerator else relay(steps, machine.threads)
    signatures = [(node.shape, node.dtype) for node in graph.outputs]
    placement = place(steps, inputs, outputs, overwrites, appends)
    return Plan(placement, inputs, outputs, signatures, graph.overwrites, graph.symbols)


def _parts(step: Step) -> Sequence[Step]:
    if isinstance(step.operation, Repeat):
        return [part for inner in step.operation.body.placement.steps for part in _parts(inner)]
    if isinstance(step.operation, Chain | Relay):
        return [part for inner in step.operation.steps for part in _parts(inner)]
    return [step]


def describe(step: Step, seconds: float | None = None) -> StepReport:
    names = []
    terms = [term for part in _parts(step) for term in part.terms]
    for term in terms:
        if term.operation:
            names.append(f"fold({term.operation.name})" if term.kind == "fold" else term.operation.name)
        elif term.kind in ("fetch", "check"):
            names.append({"fetch": "gather", "check": "check_index"}[term.kind])
    labels = tuple(dict.fromkeys(term.label for term in (*terms, *step.terms) if term.label))
    sizes = step.bytes_read, step.bytes_written, step.flops
    return StepReport(step.kind, step.shape, tuple(names), labels, *sizes, seconds)
