"""Giving each storage an address: in an input, in an output, or in the arena."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from treadle._compiler.arena import Arena
from treadle._compiler.steps import Step, Store
from treadle._compiler.terms import load
from treadle._compiler.views import Storage, dense
from treadle._graph.sizes import unguarded


@dataclass
class Placement:
    steps: list[Step]
    homes: dict[Storage, Storage]
    """For a storage that lives in another's memory, that other."""
    offsets: dict[Storage, int]
    """In the arena, in bytes."""
    arena_bytes: int


@unguarded()
def place(
    steps: list[Step],
    inputs: Sequence[Storage],
    outputs: Sequence[Storage],
    overwrites: Mapping[Storage, Storage],
    appends: Mapping[Storage, Storage],
) -> Placement:
    steps, homes = _overwrite(steps, overwrites)
    homes.update(appends)
    external = {*inputs, *homes, *(x for x in outputs if x not in overwrites)}
    last_use = {storage: n for n, step in enumerate(steps) for storage in (*step.writes, *step.reads)}
    arena = Arena()
    blocks: dict[Storage, int] = {}
    for position, step in enumerate(steps):
        dying = [
            x for x in dict.fromkeys(x.storage for x in step.loads) if x in blocks and last_use[x] == position
        ]
        for store in step.stores:
            storage = store.view.storage
            if storage is None or storage in external or storage in blocks:
                continue
            if donor := next((x for x in dying if x and _in_place(step, store, x)), None):
                dying.remove(donor)
                blocks[storage] = blocks[donor]
            else:
                blocks[storage] = arena.take(storage.nbytes)
        for storage in {*dying, *(x for x in step.writes if x in blocks and last_use[x] == position)}:
            arena.release(blocks[storage])

    def address(storage: Storage | None) -> object:
        return storage and blocks.get(storage, homes.get(storage, storage))

    def copies_onto_itself(step: Step) -> bool:
        if not step.copies:
            return False
        source, target = step.loads[0], step.stores[0].view
        return address(source.storage) == address(target.storage) and source[1:] == target[1:]

    *starts, peak = arena.offsets()
    offsets = {storage: starts[block] for storage, block in blocks.items()}
    return Placement([step for step in steps if not copies_onto_itself(step)], homes, offsets, peak)


def _in_place(step: Step, store: Store, donor: Storage) -> bool:
    """Whether the store may go into `donor`: each element is read only at the point that writes it."""
    target = store.view
    if step.folds or target.storage is None or any(x.storage is donor for x in step.operands):
        return False
    if (donor.size, donor.dtype.itemsize) != (target.storage.size, target.storage.dtype.itemsize):
        return False
    reads = [(term.kind, term.view[1:]) for term in step.terms if term.view and term.view.storage is donor]
    return all(read == ("load", target[1:]) for read in reads)


def _overwrite(
    steps: list[Step], overwrites: Mapping[Storage, Storage]
) -> tuple[list[Step], dict[Storage, Storage]]:
    """Write outputs straight into their inputs where nothing can still fail or need the old value.

    The others are copied there at the end.
    """
    if not overwrites:
        return steps, {}
    read = {storage for step in steps for storage in step.reads}
    waiting = {output for output, source in overwrites.items() if source in read}
    early, late = [], []
    for step in steps:
        if waiting.isdisjoint(step.writes) and waiting.isdisjoint(step.reads):
            early.append(step)
        else:
            late.append(step)
            waiting.update(step.writes)
    steps = early + late
    last_risk = max((n for n, step in enumerate(steps) if step.can_fail), default=-1)
    last_read = {storage: n for n, step in enumerate(steps) for storage in step.reads}
    first_write = {
        x.view.storage: (n, x) for n, step in reversed(list(enumerate(steps))) for x in step.stores
    }
    homes = {}
    for output, source in overwrites.items():
        position, store = first_write.get(output, (len(steps), None))
        read_at = last_read.get(source, -1)
        free = read_at < position or (
            read_at == position and store and _in_place(steps[position], store, source)
        )
        if free and last_risk < position:
            homes[output] = source
        else:
            shape = (output.size,)
            steps.append(Step("map", shape, (Store(dense(source, shape), load(dense(output, shape))),)))
    return steps, homes
