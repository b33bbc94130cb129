"""What every graph must satisfy after each pass, and every plan. Sizes are taken at their examples."""

import functools
import weakref

from treadle._compiler import plan, simplify
from treadle._graph.graph import resized
from treadle._graph.loops import Loop
from treadle._graph.sizes import example, mapped
from treadle._graph.walk import topological

PASSES = {
    plan: ["simplify", "lower", "fold_constants"],
    simplify: ["refine", "limit_attention", "narrow_to_use", "read_through_seams"],
}

_sound = weakref.WeakSet()
"""Outputs whose graphs have been checked. Most passes leave most graphs as they are."""


def plug_in(monkeypatch):
    for module, names in PASSES.items():
        for name in names:
            monkeypatch.setattr(module, name, _checked(name, getattr(module, name)))
    schedule = plan._schedule
    monkeypatch.setattr(plan, "_schedule", lambda *arguments: check_plan(schedule(*arguments)))


def _checked(name, rewrite):
    @functools.wraps(rewrite)
    def checked(outputs, *arguments):
        results = rewrite(outputs, *arguments)
        check_pass(name, outputs, results)
        return results

    return checked


def _signature(node):
    return mapped(node.shape, example), node.dtype


def _open_inputs(order):
    return {x for x in order if x.fed and not x.inputs}


def check_pass(name, before, after):
    assert list(map(_signature, after)) == list(map(_signature, before)), f"{name} changed a shape or a dtype"
    if list(after) == list(before) and all(node in _sound for node in after):
        return
    assert _open_inputs(topological(after)) <= _open_inputs(topological(before)), f"{name} made up an input"
    for node in topological(resized([], after, example)[1]):
        if node.inputs and not (isinstance(node.operation, Loop) and node.operation.parts != 1):
            assert node.operation.infer(*node.inputs) == (node.shape, node.dtype), f"{name} misshaped {node}"
    _sound.update(after)


def _reach(view):
    """The first and the last element of its storage that a view touches."""
    offset, shape, strides = mapped(tuple(view[1:]), example)
    spans = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    return offset + sum(min(x, 0) for x in spans), offset + sum(max(x, 0) for x in spans)


def _whole_views(step):
    """Data moves a fetch, and a right operand's last panel may be read only in part."""
    if step.kind == "relay":
        return [view for inner in step.operation.steps for view in _whole_views(inner)]
    partial = {term.view for term in step.terms if term.kind == "fetch"}
    partial.update(step.operands[1:] if step.kind in ("gemm", "chain") else ())
    return [*[store.view for store in step.stores], *[x for x in step.loads if x not in partial]]


def check_plan(made):
    steps, offsets = made.placement.steps, made.placement.offsets
    written, lives = {*made.inputs, *made.placement.homes}, {}
    for position, step in enumerate(steps):
        for storage in (*step.reads, *step.writes):
            lives[storage] = lives.get(storage, (position,))[0], position
        if 0 in mapped(step.shape, example):
            written.update(step.writes)
            continue
        for storage in step.reads:
            # A copy onto itself is dropped, and what it would have written is then there already.
            inherited = any(offsets.get(x) is offsets.get(storage, ...) for x in written)
            ready = storage.constant or storage in written or inherited or not example(storage.size)
            assert ready, f"step {position} reads what no step has written"
        written.update(step.writes)
        for view in _whole_views(step):
            first, last = _reach(view)
            inside = first >= 0 and last < example(view.storage.size)
            assert inside or 0 in mapped(view.shape, example), f"step {position} reaches outside a storage"
    _check_arena(made.placement, {x: life for x, life in lives.items() if x in offsets})
    return made


def _check_arena(placement, lives):
    """Values that are alive together lie apart. One may take over from another within a step."""
    starts = {x: example(placement.offsets[x]) for x in lives}
    stops = {x: starts[x] + example(x.nbytes) for x in lives}
    assert max(stops.values(), default=0) <= example(placement.arena_bytes), "the arena is too small"
    alive = []
    for x, (birth, _) in sorted(lives.items(), key=lambda pair: pair[1]):
        alive = [other for other in alive if lives[other][1] >= birth]
        for other in alive:
            apart = stops[x] <= starts[other] or stops[other] <= starts[x] or starts[x] == stops[x]
            in_place = lives[other][1] == birth and (starts[x], stops[x]) == (starts[other], stops[other])
            assert apart or in_place, f"step {birth} writes over a value that is still to be read"
        alive.append(x)
