"""The processes of a job, and everything that passes between them."""

from __future__ import annotations

import atexit
import functools
import hashlib
import io
import multiprocessing
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, suppress
from typing import Any, TypeVar

import numpy as np

from treadle import _settings
from treadle._errors import TreadleError, UnsupportedError
from treadle._storage import Array, Buffer
from treadle._system import allowed_cores, usable_cores
from treadle.distributed._binding import claim_idle_cores

Value = TypeVar("Value")

LAUNCHED = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
"""Where launchers put the number of ranks. Slurm's is last: under mpiexec it counts the daemons."""
MOST_ELEMENTS = 1 << 27
"""In one call. Before MPI 4, a count is a 32-bit integer."""
MOST_NAMED = 4
EXITING = "exiting"


class RankError(TreadleError, RuntimeError):
    """The ranks of a job are out of step."""


class Job:
    """A process that runs alone. An `activity` says what a call is for, as in "saving a checkpoint"."""

    rank, size = 0, 1

    def gather(self, activity: str, value: Value) -> list[Value]:
        """Every rank's value."""
        return [value]

    def from_first(self, activity: str, produce: Callable[[], Value]) -> Value:
        """What `produce()` returns or raises on rank 0. The other ranks do not call it."""
        return produce()

    def sum(self, activity: str, values: Array) -> Array:
        """The elementwise sum of every rank's vector. MPI gives all ranks the same bits."""
        return values


class MPIJob(Job):
    """Each call starts with a roll call, so that ranks which part ways get an error and never wait."""

    def __init__(self, mpi: Any) -> None:
        from mpi4py.util import pkl5  # which can send more than 2 GB

        self._mpi = mpi
        self._ranks = pkl5.Intracomm(mpi.COMM_WORLD.Dup())  # apart from the script's own messages
        self.rank, self.size = self._ranks.rank, self._ranks.size
        sys.excepthook = functools.partial(self._abort, sys.excepthook)
        atexit.register(self._leave)
        self._share_host()

    def gather(self, activity: str, value: Value) -> list[Value]:
        self._require_all(activity)
        return self._ranks.allgather(value)

    def from_first(self, activity: str, produce: Callable[[], Value]) -> Value:
        value: Any = None
        try:
            value = produce() if self.rank == 0 else None
        except TreadleError as error:
            value = error
        self._require_all(activity)
        received = self._ranks.bcast(value)
        value = value if self.rank == 0 else received
        if isinstance(value, TreadleError):
            raise value
        return value  # type: ignore[no-any-return]

    def sum(self, activity: str, values: Array) -> Array:
        values = np.ascontiguousarray(values)
        total = Buffer.empty(values.shape, values.dtype).array  # recycled: fresh pages cost more than the sum
        self._require_all(activity)
        for start in range(0, len(values), MOST_ELEMENTS):
            part = slice(start, start + MOST_ELEMENTS)
            self._ranks.Allreduce(values[part], total[part])
        return total

    def _roll_call(self, activity: str, pause: float = 0) -> list[str] | None:
        """What each rank is doing, unless all do the same. With a `pause`, sleep while waiting."""
        mine = digest(activity)
        everyone = bytearray(len(mine) * self.size)
        request = self._ranks.Iallgather(mine, everyone)
        while pause and not request.Test():
            time.sleep(pause)
        request.Wait()
        return None if everyone == mine * self.size else self._ranks.allgather(activity)

    def _require_all(self, activity: str) -> None:
        if activities := self._roll_call(activity):
            raise RankError(
                f"distributed: every rank must make the same calls in the same order, but {_told(activities)}"
            )

    def _leave(self) -> None:
        """Tell any rank that still counts on this one that it is gone."""
        while not self._mpi.Is_finalized() and self._roll_call(EXITING, pause=0.005):
            pass

    def _abort(self, report: Callable[..., object], *exception: Any) -> None:
        """End the whole job, after writing the traceback in one piece so that no other rank's cuts in."""
        try:
            with redirect_stderr(io.StringIO()) as text:
                report(*exception)
            sys.stderr.write(
                f"Rank {self.rank} of {self.size} failed, which ends the job.\n{text.getvalue()}"
            )
            for stream in (sys.stderr, sys.stdout):
                with suppress(OSError, ValueError):
                    stream.flush()
            time.sleep(0.1)  # a launcher drops the output that it has not passed on when the abort arrives
        finally:
            if not self._mpi.Is_finalized():
                self._mpi.COMM_WORLD.Abort(1)

    def _share_host(self) -> None:
        """Divide the default threads and memory limit among the ranks of this host."""
        host = self._ranks.Split_type(self._mpi.COMM_TYPE_SHARED)
        claim_idle_cores(host.allgather(allowed_cores()), self._mpi)
        neighbours = host.allgather(mine := allowed_cores())
        host.Free()
        os.environ.setdefault("TREADLE_THREADS", str(share_of_cores(usable_cores(), mine, neighbours)))
        os.environ.setdefault(
            "TREADLE_MEMORY_LIMIT", str(_settings.Settings().memory_limit // len(neighbours))
        )
        _settings._defaults.cache_clear()


def share_of_cores(usable: int, mine: set[int], everyone: Sequence[set[int]]) -> int:
    """Cores that a launcher has bound are shared with those bound to them too; a quota is shared with all."""
    rivals = [cores for cores in everyone if cores & mine or usable < len(mine)]
    return max(usable // len(rivals), 1)


def digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest()


def _told(activities: Sequence[str]) -> str:
    groups = defaultdict(list)
    for number, activity in enumerate(activities):
        groups[activity].append(number)
    clauses = [
        f"rank {first} {f'and {len(others)} more are' if others else 'is'} {activity}"
        for activity, (first, *others) in groups.items()
    ]
    return ", while ".join(clauses[:MOST_NAMED])


@functools.cache
def job() -> Job:
    """This process's job."""
    expected = next((int(os.environ[name]) for name in LAUNCHED if os.environ.get(name)), None)
    if expected == 1:
        claim_idle_cores([allowed_cores()])
        _settings._defaults.cache_clear()
        return Job()
    # PMIx gives no count, and a script can make any other launcher known by importing MPI first.
    if not (expected or "PMIX_RANK" in os.environ or "mpi4py.MPI" in sys.modules):
        return Job()
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # the second is mpi4py without a library
        raise UnsupportedError(
            f"distributed: this process is one rank of a job, but MPI does not load: {error}\n"
            "Run `pip install mpi4py`, and `pip install mpich` if the system has no MPI"
        ) from None
    if expected not in (None, found := MPI.COMM_WORLD.size):
        raise UnsupportedError(
            f"distributed: {expected} ranks were started, but {MPI.get_vendor()[0]} sees {found}; "
            "use the mpiexec that came with that library, or give srun the --mpi option that it needs"
        )
    return MPIJob(MPI) if found > 1 else Job()


def join() -> None:
    """Join before anything can fail: MPICH waits for ever for a rank that has died without joining."""
    if multiprocessing.current_process().name == "MainProcess":  # a rank's workers import its script too
        job()


def rank() -> int:
    """This process's number in the job, from 0."""
    return job().rank


def size() -> int:
    """The number of processes in the job."""
    return job().size
