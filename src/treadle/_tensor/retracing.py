"""When a jitted function is replayed, and when and why it is traced again."""

from __future__ import annotations

import inspect
import warnings
from collections import deque
from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from treadle._backends import Plannable
from treadle._graph.graph import Graph
from treadle._graph.sizes import example, mapped
from treadle._graph.sizes.varying import Varying
from treadle._recent import Recent
from treadle._tensor.call import Call, Key, Slot, difference
from treadle._tensor.constants import Planner, same_work
from treadle._tensor.replay import VARIANTS, Replay
from treadle._tensor.surroundings import Guards
from treadle._tensor.tensor import Tensor

SIGNATURES = 64
PATIENCE = 16
"""After this many traces in a row, only one in as many looks for a way to replay."""
REASONS = 16

_HIDDEN = "it gave another graph though nothing that can be checked had changed"


@dataclass(eq=False)
class _Variant:
    replay: Replay
    guards: Guards
    calls: int = 1


@dataclass
class _Signature:
    variants: list[_Variant] = field(default_factory=list)
    streak: int = 0
    """The calls in a row that no variant served."""
    obstacle: str | None = None
    """What kept the latest trace from becoming a variant."""

    def admitting(self, sizes: tuple[int, ...]) -> list[_Variant]:
        return [x for x in self.variants if x.replay.program.admits(sizes)] if sizes else self.variants


class Traces:
    """All that is known of one function. Calling this calls the function, or does what it would do."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.reasons: deque[str] = deque(maxlen=REASONS)
        """For the latest traces after the first, leaving out those that only confirmed a plan."""
        self._function = function
        self._signatures: Recent[Key, _Signature] = Recent(SIGNATURES)
        self.histories: Recent[Key, Varying] = Recent(SIGNATURES)
        self._planner = Planner(SIGNATURES)
        self._whole: frozenset[Slot] = frozenset()
        """The arguments that the function has been seen to write into."""
        self._latest: Key | None = None
        self._obstructed = 0
        """The traces in a row that could not be kept."""
        self._strangers = 0
        """The calls in a row that had a new signature."""
        self._hides_state = self._warned = False

    def __call__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        call = Call(args, kwargs, self._whole)
        if (signature := self._signatures.get(key := call.key)) is None:
            key = call.generalise(self.histories)
            signature = self._signatures.get(key)
            if signature is None and (self._obstructed or self._hides_state):
                key, call.sizes = call.key, ()  # a function with effects could carry a symbolic size away
        variants = signature.admitting(call.sizes) if signature else []
        self._strangers = 0 if variants or (signature and not signature.variants) else self._strangers + 1
        if signature and not self._hides_state:
            for variant in variants:
                owners = None if variant.guards.changed() else variant.replay.owners_for(call.tensors)
                if owners is None:
                    continue
                variant.calls += 1
                signature.streak = self._obstructed = 0
                # State inside a library escapes the guards, so calls 2, 4, 8 and so on are traced as a check.
                if variant.calls.bit_count() == 1:
                    return self._trace(call, signature, variant)
                result = variant.replay.run(owners, call.sizes)
                call.deliver(variant.replay.written)
                return result
        if self._latest is not None:
            self.reasons.append(self._reason(call, signature, self._latest))
        if signature is None:
            self._signatures.put(key, signature := _Signature())
        elif call.sizes and not variants and signature.variants:
            signature.streak = 0
        return self._trace(call, signature, None)

    def _trace(self, call: Call, signature: _Signature, checked: _Variant | None) -> Any:
        streak = max(signature.streak, self._obstructed)
        hopeful = not self._hides_state and (streak < PATIENCE or streak % PATIENCE == 0)
        survey = call.survey(self._function) if hopeful else None
        with survey.watching() if survey else nullcontext():
            recording = call.record(self._function, thorough=self._obstructed % PATIENCE == 0)
        self._latest, self._whole = call.key, self._whole.union(call.written)

        def plan(graph: Graph, device: str) -> Plannable:
            if checked and same_work(checked.replay.program.graph, graph):
                return checked.replay.program.planned
            return self._planner.get(graph, device)

        if survey:
            results = [mapped(x, example) for x in recording.results if x is not Tensor]
            signature.obstacle = recording.obstacle or survey.obstacle(results)
            # A tensor that the function left behind may be new state, which only the next trace can find.
            if recording.escapes and not signature.obstacle:
                signature.obstacle = "it leaves new tensors behind"
        replay = Replay(recording, plan)
        dropped = [checked, *signature.admitting(call.sizes)[VARIANTS - (not checked) :]]
        others = [x for x in signature.variants if x not in dropped]
        if signature.obstacle or not survey:
            signature.variants = others
            self._obstructed += 1
        elif checked and not replay.agrees_with(checked.replay):
            self._hides_state, signature.variants = True, []
        else:
            variant = _Variant(replay, survey.guards, checked.calls if checked else 1)
            signature.variants, self._obstructed = [variant, *others][:SIGNATURES], 0
        signature.streak += not checked  # only now, since a trace that fails says nothing about replaying
        result = replay.run_first()
        call.deliver(replay.written)
        self._warn(signature)
        return result

    def _warn(self, signature: _Signature) -> None:
        """A first call may set things up, and a few variants may yet settle. Beyond that, say why, once."""
        if self._warned:
            return
        if self._hides_state:
            reason = _HIDDEN
        elif signature.obstacle and self._obstructed > 1:
            reason = signature.obstacle
        elif self.reasons and (signature.streak > VARIANTS or self._strangers > SIGNATURES):
            reason = self.reasons[-1]
        else:
            return
        self._warned = True
        name = getattr(self._function, "__name__", type(self._function).__name__)
        warnings.warn(f"jit: {name} is traced on every call, which is slower, because {reason}", stacklevel=5)

    def _reason(self, call: Call, signature: _Signature | None, latest: Key) -> str:
        if self._hides_state:
            return _HIDDEN
        if signature is None:
            return difference(latest, call.key, self._parameters())
        if signature.obstacle or not signature.variants:
            return signature.obstacle or "its last trace failed"
        newest = (signature.admitting(call.sizes) or signature.variants)[0]
        if objection := newest.replay.objection_to(call.sizes):
            return objection
        name = newest.guards.changed()
        return f"`{name}` changed" if name else newest.replay.objection()

    def _parameters(self) -> dict[Slot, str]:
        with suppress(TypeError, ValueError):  # not every callable has a signature
            listed = inspect.signature(self._function).parameters.values()
            return {n: x.name for n, x in enumerate(listed) if x.kind <= x.POSITIONAL_OR_KEYWORD}
        return {}
