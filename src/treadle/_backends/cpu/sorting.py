"""Stable sorts along the last axis, of any length, with NumPy sorting pieces on all threads.

A line too long for memory is sorted in two passes: into runs, and then bucket by bucket from all the runs.
"""

import functools
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from treadle import _settings
from treadle._graph.dtypes import int64
from treadle._storage import Array, Buffer, release_pages

THREADED_FROM = 1 << 17
SHORTEST_RUN = 1 << 12
LONGEST_RUN = 1 << 23
"""NumPy cannot be interrupted, and takes up to a second for this many."""
COPIES = 8
"""Of a piece, that a thread may have in memory at once."""

Job = Callable[[], object]


def sort(source: Array, result: Array, positions: bool, report: Callable[[float], None]) -> None:
    """Put the sorted values in `result`, or else the `positions` that they came from."""
    if source.size < THREADED_FROM and source.nbytes <= _settings.current().memory_limit:
        _sort_piece(source, result, positions)
    else:
        _Sorter(positions, report).run(source, result)


def _sort_piece(source: Array, result: Array, positions: bool) -> None:
    if positions:
        result[...] = source.argsort(kind="stable")
    else:
        result[...] = source
        result.sort()
        _restore_ties(source, result)


def _restore_ties(source: Array, result: Array) -> None:
    """The fast sort is not stable, which shows only in the signs of zeros and the bits of NaNs."""
    if source.dtype.kind == "f":
        bits = source.view(f"i{source.itemsize}")
        if bits.min() == np.iinfo(bits.dtype).min:
            result[result == 0] = source[source == 0]
        if np.isnan(result[..., -1]).any():
            result[np.isnan(result)] = source[np.isnan(source)]


class _Worker(threading.Thread):
    """One job: NumPy sorts without the GIL. An executor would refuse it once the main thread has ended."""

    def __init__(self, job: Job) -> None:
        super().__init__()
        self._job = job
        self.error: Exception | None = None
        try:
            self.start()
        except RuntimeError:  # no more threads can be had
            self.run()

    def run(self) -> None:
        try:
            self._job()
        except Exception as error:
            self.error = error
        del self._job

    def wait(self) -> None:
        if self.is_alive():
            self.join()


class _Sorter:
    def __init__(self, positions: bool, report: Callable[[float], None]) -> None:
        settings = _settings.current()
        self._positions, self._report, self._threads = positions, report, settings.threads
        self._room = max(settings.memory_limit // (8 * COPIES * settings.threads), SHORTEST_RUN)
        self._piece = min(self._room, LONGEST_RUN)
        self._workers = ExitStack()
        self._done = self._total = 0

    def run(self, source: Array, result: Array) -> None:
        length = source.shape[-1]
        with self._workers:
            if length <= self._piece and source.size >= 2 * length:
                self._total = source.size
                self._work(self._batches(source, result))
                return
            self._total = 2 * source.size
            in_memory = not self._positions and length <= min(self._room, 4 * LONGEST_RUN)
            for line in np.ndindex(source.shape[:-1]):
                (self._by_halves if in_memory else self._by_runs)(source[line], result[line])

    def _work(self, jobs: Iterable[tuple[int, Job]]) -> None:
        """Do jobs of the given sizes. None is queued, so that Ctrl-C waits only for those under way."""
        running: deque[tuple[int, _Worker]] = deque()

        def finish_one() -> None:
            size, worker = running.popleft()
            worker.wait()
            if worker.error:
                raise worker.error
            self._done += size
            release_pages()
            self._report(self._done / self._total)

        for size, job in jobs:
            if len(running) == self._threads:
                finish_one()
            running.append((size, worker := _Worker(job)))
            self._workers.callback(worker.wait)
        while running:
            finish_one()

    def _batches(self, source: Array, result: Array) -> Iterator[tuple[int, Job]]:
        if source[0].size > self._piece:
            for index in range(len(source)):
                yield from self._batches(source[index], result[index])
            return
        count = max(min(self._piece, source.size // self._threads) // source[0].size, 1)
        for start in range(0, len(source), count):
            part, target = source[start : start + count], result[start : start + count]
            yield part.size, functools.partial(_sort_piece, part, target, self._positions)

    def _by_halves(self, source: Array, result: Array) -> None:
        """The first cut keeps only one thread busy, so another meanwhile picks out the ties."""
        ties: list[Array] = []

        def pick_ties() -> None:
            if source.dtype.kind == "f":
                ties.extend([source[source == 0], source[np.isnan(source)]])

        def cut(piece: Array) -> None:
            piece.partition(piece.size // 2)

        parts = zip(*(np.array_split(x, self._threads) for x in (result, source)), strict=True)
        self._work((0, functools.partial(np.copyto, *pair)) for pair in parts)
        self._work([(0, functools.partial(cut, result)), (0, pick_ties)])
        pieces = np.split(result, [result.size // 2])
        while len(pieces) < min(self._threads, 16) or pieces[-1].size > LONGEST_RUN:
            self._work((0, functools.partial(cut, piece)) for piece in pieces)
            pieces = [half for piece in pieces for half in np.split(piece, [piece.size // 2])]
        self._work((2 * piece.size, piece.sort) for piece in pieces)
        for equals in filter(len, ties):
            result[result.searchsorted(equals[0]) :][: len(equals)] = equals

    def _by_runs(self, source: Array, result: Array) -> None:
        values = Buffer.empty(source.shape, source.dtype).array
        payload = Buffer.empty(source.shape, int64).array if self._positions else values
        runs = [
            slice(start, min(start + self._piece, source.size))
            for start in range(0, source.size, self._piece)
        ]
        # Every `gap`th value of each run is a sample, and every len(runs)th sample divides two buckets.
        # So a bucket holds at most one piece, apart from the values that equal its divider.
        gap = max(self._piece // (2 * len(runs)), 1)
        samples: list[Array] = []

        def make_run(run: slice) -> None:
            part = np.array(source[run])
            if self._positions:
                order = part.argsort(kind="stable")
                ordered, payload[run] = part[order], order + run.start
            else:
                _sort_piece(part, ordered := np.empty_like(part), positions=False)
            values[run] = ordered
            samples.append(ordered[gap - 1 :: gap].copy())

        self._work((run.stop - run.start, functools.partial(make_run, run)) for run in runs)
        dividers = np.unique(np.sort(np.concatenate(samples))[len(runs) - 1 :: len(runs)])
        self._work(self._buckets(values, payload, runs, dividers, result))

    def _buckets(
        self, values: Array, payload: Array, runs: list[slice], dividers: Array, result: Array
    ) -> Iterator[tuple[int, Job]]:
        def merge(parts: list[slice], target: Array) -> None:
            keys = np.concatenate([values[part] for part in parts])
            if self._positions:
                target[...] = np.concatenate([payload[part] for part in parts])[keys.argsort(kind="stable")]
            else:
                keys.sort(kind="stable")  # which merges the runs that it finds
                target[...] = keys

        def ends(starts: list[int], divider: Any, inclusive: bool) -> list[int]:
            pairs = zip(starts, runs, strict=True)
            return [_first_beyond(values, start, run.stop, divider, inclusive) for start, run in pairs]

        starts, filled = [run.start for run in runs], 0
        for divider in [*dividers, None]:
            stops = [run.stop for run in runs] if divider is None else ends(starts, divider, inclusive=True)
            groups = [list(map(slice, starts, stops))]
            if divider is not None and sum(stops) - sum(starts) > self._piece:
                # Many values equal the divider. They are in order already, so they can go run by run.
                middles = ends(starts, divider, inclusive=False)
                groups = [list(map(slice, starts, middles)), *([part] for part in map(slice, middles, stops))]
            for group in groups:
                if size := sum(part.stop - part.start for part in group):
                    yield size, functools.partial(merge, group, result[filled : filled + size])
                    filled += size
            starts = stops


def _first_beyond(values: Array, start: int, stop: int, divider: Any, inclusive: bool) -> int:
    """A search that gallops from `start`, and so touches only pages that the bucket needs anyway."""
    reach = 1024
    while True:
        end = min(start + reach, stop)
        found = start + int(values[start:end].searchsorted(divider, "right" if inclusive else "left"))
        if found < end or end == stop:
            return found
        start, reach = end, 2 * reach
