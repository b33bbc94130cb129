"""Running a list of kernels on all cores, without Python.

The caller publishes a step and starts on it. Each thread *claims* chunks, first from its own share, which
keeps data in its cache from step to step, and then from the others'. So nobody waits for a thread that has
not started. Workers are bare threads that spin briefly for the next step, and then sleep on a lock.

A worker that loses its core in the middle of a chunk holds up everyone. One that does so often *rests*.
"""

from collections.abc import Callable

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.frame import CALL, FAILED
from treadle._backends.codegen.pointers import Pointer
from treadle._backends.codegen.space import within
from treadle._backends.codegen.values import Value, maximum, minimum, select
from treadle._graph.dtypes import int32, int64, uint8

# A step's record. Its ARGUMENTS lie so many words on. Threads share its items in chunks of at least GRAIN.
KERNEL, ARGUMENTS, FIRST, LAST, GRAIN, STEP_WORDS = range(6)

# The pool's words. Those that different threads write lie on different cache lines.
LINE = 16
THREADS, YIELD, ACQUIRE, RELEASE, GET_CORE, GET_AFFINITY, SET_AFFINITY, CLOCK, CLOCK_NAME = range(9)
GENERATION, STEP, BASES, SCRATCH, SCRATCH_STRIDE, CHUNK, CALLER_CORE = range(LINE, LINE + 7)
DONE, LATEST, BUSY, MEMBERS = 2 * LINE, 2 * LINE + 1, 3 * LINE, 4 * LINE
# Each member's line. SHARE holds the end of its chunks in the high half, and the next one in the low.
SHARE, PARKED, LOCK, POOL, NUMBER, FORGIVEN_AT = range(6)
# LATEST is the worker that was last to finish, and FORGIVEN_AT is when its debt of stalls runs out.
# Neither is atomic: a race only blames the wrong worker once.

CHUNKS_EACH = 8
SPINS = 1 << 14
"""About half a millisecond: longer than the Python between two steps of a training loop."""
SPINS_PER_YIELD = 1 << 8
AFFINITY_BYTES = 128
SHORTEST_STALL, ALLOWED_STALLS, REST = 500, 10_000, 50_000
"""In microseconds."""


def _call_kernel(step: Pointer, *parameters: Pointer | Value) -> None:
    step.builder.perform(step.pointer_at(KERNEL, uint8), step + step[ARGUMENTS], *parameters)


def _work(pool: Pointer, number: Value) -> None:
    """Claim and do chunks until none is left."""
    builder = pool.builder
    for turn in builder.loop(0, pool[THREADS]):
        finished = Variable(number.like(0))
        share = pool + (MEMBERS + SHARE + (number + turn) % pool[THREADS] * LINE)
        seen = Variable(share.atomic_load())
        with builder.repeat(lambda: seen.value & 0xFFFFFFFF < seen.value >> 32):  # noqa: B023
            claim = share.atomic("add", 1)
            chunk = claim & 0xFFFFFFFF
            # Only a claim makes the step safe to read: it cannot end until this chunk is reported.
            with builder.when(chunk < claim >> 32):
                step, size = pool.pointer_at(STEP, int64), pool[CHUNK]
                scratch = pool.pointer_at(SCRATCH, uint8) + number * pool[SCRATCH_STRIDE]
                first = step[FIRST] + chunk * size
                last = minimum(first + size, step[LAST])
                _call_kernel(step, pool.pointer_at(BASES, int64), first, last, scratch)
                finished.value += 1
            seen.value = claim + 1
        with builder.when(finished.value > 0):  # before looking at the next share, which is a cache miss
            with builder.when(number > 0):
                pool[LATEST] = number
            (pool + DONE).atomic("add", finished.value)


def now(pool: Pointer) -> Value:
    """In microseconds. Without a clock it is always 0, and nobody rests."""
    builder, time = pool.builder, pool.builder.local(2, int64)
    time[0] = time[1] = 0
    with builder.when(pool[CLOCK].differs(0)):
        builder.call(pool.pointer_at(CLOCK, uint8), int32, 1, pool[CLOCK_NAME].to(int32), time)
    return time[0] * 1_000_000 + time[1] / 1000


def _charge(pool: Pointer, member: Pointer, stall: Value) -> None:
    """The debt grows if stalls take nearly as large a share of the time as a worker adds to the speed."""
    with pool.builder.when(stall > SHORTEST_STALL, rare=True):
        debt = minimum(stall, ALLOWED_STALLS) * (pool[THREADS] + 1)
        member[FORGIVEN_AT] = maximum(member[FORGIVEN_AT], now(pool)) + debt


def _spin(pool: Pointer, waiting: Callable[[Value], Value], worker: Pointer | None = None) -> None:
    """Wait while `waiting(spins)`, letting in whoever shares this core. A `worker` is charged if one does."""
    builder, spins = pool.builder, Variable(pool.builder.constant(1))
    with builder.repeat(lambda: waiting(spins.value)):
        if builder.target.name == "neon":
            builder.perform("llvm.aarch64.isb", "i32 15")
        else:
            builder.perform("llvm.x86.sse2.pause")
        with builder.when((spins.value & SPINS_PER_YIELD - 1).equals(0)):
            before = now(pool)
            builder.call(pool.pointer_at(YIELD, uint8), int32, 1)
            if worker:
                _charge(pool, worker, now(pool) - before)
        spins.value += 1


def _core(pool: Pointer) -> Value:
    return pool.builder.call(pool.pointer_at(GET_CORE, uint8), int32, 1).to(int64)


def _leave_callers_core(pool: Pointer) -> None:
    """In a virtual machine, Linux may wake a thread on its waker's core and leave it there for 100 ms.

    Barring that core for a moment moves the thread at once, and pins it nowhere.
    """
    builder, core = pool.builder, _core(pool)
    with builder.when(
        core.equals(pool[CALLER_CORE]) & within(core, core.like(AFFINITY_BYTES * 8)), rare=True
    ):
        allowed = builder.local(AFFINITY_BYTES // 8, int64)

        def call(word: int) -> Value:
            return builder.call(pool.pointer_at(word, uint8), int32, 1, "i32 0", AFFINITY_BYTES, allowed)

        with builder.when(call(GET_AFFINITY).equals(0)):
            before = allowed[core >> 6]
            for bits in before & ~(core.like(1) << (core & 63)), before:
                allowed[core >> 6] = bits
                call(SET_AFFINITY)


def _sleep(pool: Pointer, member: Pointer, microseconds: Value | int) -> None:
    """If that is -1, until a caller releases the member's lock."""
    lock = member.pointer_at(LOCK, uint8)
    pool.builder.call(pool.pointer_at(ACQUIRE, uint8), int32, 1, lock, microseconds, "i32 0")


def emit_worker(builder: Builder) -> None:
    member = builder.pointer_parameter(int64)
    pool = member.pointer_at(POOL, int64)
    allowed = ALLOWED_STALLS * (pool[THREADS] + 1)
    with builder.repeat(builder.true):
        seen = (pool + GENERATION).atomic_load()
        rests = member[FORGIVEN_AT] > now(pool) + allowed
        with builder.when(rests, rare=True):
            _sleep(pool, member, REST)
            member[FORGIVEN_AT] = now(pool) + allowed
        with builder.when(pool[GET_CORE].differs(0)):
            _leave_callers_core(pool)
        with builder.when(~rests):
            _work(pool, member[NUMBER])

        def idle() -> Value:
            return (pool + GENERATION).atomic_load().equals(seen)

        forgiven_at = member[FORGIVEN_AT]

        def has_core() -> Value:
            return member[FORGIVEN_AT].equals(forgiven_at)

        # After a rest, it goes back to work only if it keeps its core for a whole spin.
        _spin(pool, lambda spins: (rests | idle()) & has_core() & (spins < SPINS), member)
        with builder.when(returns := rests & has_core()):
            member[FORGIVEN_AT] -= allowed / 2  # or under a light load, any one stall would send it back
        with builder.when(idle() & ~returns):
            (member + PARKED).atomic("xchg", 1)
            sleeps = Variable(idle())
            with builder.when(~sleeps.value):  # but if a caller cleared PARKED first, it will release
                sleeps.value = (member + PARKED).atomic("xchg", 0).equals(0)
            with builder.when(sleeps.value):
                _sleep(pool, member, -1)


def emit_run(builder: Builder) -> None:
    bases = builder.pointer_parameter(int64)
    steps, scratch = bases.pointer_at(CALL + 3, int64), bases.pointer_at(CALL + 1, uint8)
    take_steps(bases, steps, bases[CALL + 4], scratch, builder.true())


def take_steps(bases: Pointer, steps: Pointer, count: Value, scratch: Pointer, may_share: Value) -> None:
    """Up to the first that fails. A caller that finds the pool busy works alone, as its own workers do."""
    builder, pool = bases.builder, bases.pointer_at(CALL, int64)
    position = Variable(builder.constant(0))
    with builder.repeat(lambda: (position.value < count) & bases[FAILED].equals(0)):
        step = steps + position.value * STEP_WORDS
        items, leads = step[LAST] - step[FIRST], Variable(~builder.true())
        with (
            builder.when(may_share & (items > step[GRAIN]) & (pool[THREADS] > 1)),
            builder.when((pool + BUSY).atomic_load().equals(0)),
        ):
            leads.value = (pool + BUSY).atomic("xchg", 1).equals(0)
        with builder.when(~leads.value & (items > 0)):
            _call_kernel(step, bases, step[FIRST], step[LAST], scratch)
        with builder.when(leads.value):
            _share(pool, step, bases, scratch)
            (pool + BUSY).atomic("xchg", 0)
        position.value += 1


def _share(pool: Pointer, step: Pointer, bases: Pointer, scratch: Pointer) -> None:
    builder, threads, items = pool.builder, pool[THREADS], step[LAST] - step[FIRST]
    each = minimum(items / (step[GRAIN] * threads), CHUNKS_EACH)  # as many chunks for every thread
    size = select(each > 0, (items - 1) / (threads * maximum(each, 1)) + 1, step[GRAIN])
    chunks = (items - 1) / size + 1
    for word, pointer in (STEP, step), (BASES, bases), (SCRATCH, scratch):
        pool.set_pointer(word, pointer)
    pool[SCRATCH_STRIDE], pool[CHUNK], pool[DONE] = bases[CALL + 2], size, 0
    for number in builder.loop(0, threads):
        share = ((number + 1) * chunks / threads) << 32 | number * chunks / threads
        (pool + (MEMBERS + SHARE + number * LINE)).atomic("xchg", share)
    with builder.when(pool[GET_CORE].differs(0)):
        pool[CALLER_CORE] = _core(pool)
    (pool + GENERATION).atomic("add", 1)
    published = now(pool)
    for number in builder.loop(1, threads):
        member = pool + (MEMBERS + number * LINE)
        with (
            builder.when((member + PARKED).atomic_load().equals(1)),
            builder.when((member + PARKED).atomic("xchg", 0).equals(1)),
        ):
            pool[LATEST] = number
            builder.perform(pool.pointer_at(RELEASE, uint8), member.pointer_at(LOCK, uint8))
            builder.call(pool.pointer_at(YIELD, uint8), int32, 1)  # in case it woke on this core
    began = now(pool)
    _work(pool, builder.constant(0))
    worked = now(pool) - began
    _spin(pool, lambda _: (pool + DONE).atomic_load() < chunks)
    # Uneven chunks or a slow disk may also keep the caller waiting, but not for long beside its work.
    waited = now(pool) - published - worked
    _charge(pool, pool + (MEMBERS + pool[LATEST] * LINE), waited - 2 * worked)
