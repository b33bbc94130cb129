"""The data loader."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import TYPE_CHECKING, Any

from treadle import _settings, random
from treadle._errors import ArgumentError, ArgumentTypeError
from treadle._interrupts import import_whole
from treadle._tensor.functions.calls import explained
from treadle.data import _turns
from treadle.data._arguments import count, optional_generator
from treadle.data._chance import derived
from treadle.data._collate import default_collate, default_convert
from treadle.data._datasets import Dataset, as_dataset, is_stream, length
from treadle.data._loop import Loop
from treadle.data._orders import in_runs, sampled
from treadle.data._position import Position
from treadle.data._reading import Order, Outcome, Reader, Share, StreamReader
from treadle.data._rows import Rows, rows_of
from treadle.data._samplers import BatchSampler, RandomSampler, SequentialSampler, groups_in

if TYPE_CHECKING:
    from treadle.data._pool import Pool


class DataLoader:
    """Batches of examples. Each `for` loop over it is one epoch.

    `dataset` is anything that can be indexed or iterated, as in PyTorch. Or it is an array, a tensor or the
    path of a file that `tr.load` reads, or a tuple or dict of those, with a row for each example. Those are
    not copied, a batch is nested alike, and a thread reads `prefetch` batches ahead.

    The order and the data set's random draws follow from `seed` or `generator`, at any `num_workers`. Without
    either, a seed is drawn from `tr.random`. `pin_memory` and `in_order` change nothing.
    """

    @explained
    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Iterable[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        multiprocessing_context: Any = None,
        generator: random.Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        seed: int | None = None,
        prefetch: int = 2,
    ) -> None:
        self.dataset = as_dataset("DataLoader", dataset)
        self.batch_size = None if batch_size is None else count("DataLoader", "batch_size", batch_size, 1)
        self.shuffle, self.drop_last = bool(shuffle), bool(drop_last)
        self._streams = is_stream(self.dataset)
        self._check_order(sampler, batch_sampler)
        self._batched = batch_size is not None or batch_sampler is not None
        self.collate_fn = collate_fn or (default_collate if self._batched else default_convert)

        self.num_workers = count("DataLoader", "num_workers", num_workers, 0)
        self.prefetch = count("DataLoader", "prefetch", prefetch, 0)
        depth = 2 if prefetch_factor is None else count("DataLoader", "prefetch_factor", prefetch_factor, 1)
        self.prefetch_factor = depth if num_workers else None
        self.timeout, self.worker_init_fn = timeout, worker_init_fn
        self.persistent_workers, self.multiprocessing_context = persistent_workers, multiprocessing_context
        self.pin_memory, self.pin_memory_device, self.in_order = pin_memory, pin_memory_device, in_order
        self._check_workers()
        self._idle: list[Pool] = []

        self.generator = optional_generator("DataLoader", generator)
        if generator is not None and seed is not None:
            raise ArgumentError("DataLoader: pass a seed or a generator, not both")
        self._generator = generator or random.Generator(0 if seed is None else seed)
        self._sampled = sampler is not None or batch_sampler is not None
        # Arrays that are read in order leave `tr.random` alone.
        if (not self._rows() or shuffle or self._sampled) and seed is None and generator is None:
            self._generator._start(int(random.integers(1 << 62)), random._shared._unseeded)
        self._position = Position(self._generator, sampler if batch_sampler is None else batch_sampler)

        if sampler is None and not self._streams:
            own = RandomSampler(self.dataset, generator=self._generator) if shuffle else None
            sampler = SequentialSampler(self.dataset) if own is None else own
        if batch_sampler is not None:
            self.batch_size = None
        elif sampler is not None and self.batch_size:
            batch_sampler = BatchSampler(sampler, self.batch_size, self.drop_last)
        self.sampler, self.batch_sampler = sampler, batch_sampler

    def _check_order(self, sampler: Any, batch_sampler: Any) -> None:
        for name, value in ("sampler", sampler), ("batch_sampler", batch_sampler):
            if not isinstance(value, Iterable | None):
                raise ArgumentTypeError(f"DataLoader: {name} must be an iterable, not {value!r}")
        ordered = self.shuffle + (sampler is not None) + (batch_sampler is not None)
        if self._streams and ordered:
            raise ArgumentError(
                f"DataLoader: a {type(self.dataset).__name__} is read in its own order, so it takes no "
                "shuffle, sampler or batch_sampler; those need a data set with __getitem__ and __len__"
            )
        if ordered > 1:
            raise ArgumentError("DataLoader: pass only one of shuffle, sampler and batch_sampler")
        if batch_sampler is not None and (self.batch_size not in (1, None) or self.drop_last):
            raise ArgumentError(
                "DataLoader: a batch_sampler makes the batches; leave out batch_size and drop_last"
            )
        if self.batch_size is None and self.drop_last:
            raise ArgumentError("DataLoader: drop_last needs a batch_size")
        if not self._streams and sampler is None and batch_sampler is None:
            length("DataLoader", self.dataset)

    def _check_workers(self) -> None:
        if not isinstance(self.timeout, numbers.Real) or not float(self.timeout) >= 0:
            raise ArgumentError(f"DataLoader: timeout must be seconds from 0 up, not {self.timeout!r}")
        for name, value in ("collate_fn", self.collate_fn), ("worker_init_fn", self.worker_init_fn):
            if value is not None and not callable(value):
                raise ArgumentTypeError(f"DataLoader: {name} must be a function, not {value!r}")
        if self.multiprocessing_context is not None:
            import_whole("treadle.data._pool").start_method(self.multiprocessing_context)

    @property
    def epoch(self) -> int:
        """The number of epochs whose last batch has been handed out, or whose stream has ended."""
        return self._position.epoch

    @property
    def batch(self) -> int:
        """The number of batches handed out since then."""
        return self._position.batch

    def __len__(self) -> int:
        if self._sampled:
            return length("DataLoader", self.batch_sampler if self._batched else self.sampler)
        return groups_in(length("DataLoader", self.dataset), self.batch_size or 1, self.drop_last)

    def __iter__(self) -> Iterator[Any]:
        return Loop(self._epoch(), self.__len__)

    def _epoch(self) -> Generator[Outcome]:
        position = self._position
        start = position.begin()
        seed = derived(*start.values())
        shuffled = self._generator.permutation(len(self.dataset)).numpy() if self.shuffle else None
        if shuffled is None:
            self._generator._reserve(1)  # so that the next loop has another seed
        unfinished = position.batch > 0
        with closing(self._outcomes(seed, start["counter"], shuffled, position.batch)) as outcomes:
            for order, outcome in outcomes:
                unfinished = not order.last or outcome.error is not None
                if outcome.error is None:
                    position.batch, position.shares = order.number + 1, outcome.shares
                if not unfinished:
                    position.finish()
                yield outcome
        if unfinished:
            position.finish()

    def _outcomes(self, seed: int, loop: int, shuffled: Any, first: int) -> Generator[tuple[Order, Outcome]]:
        if self._streams:
            reader = StreamReader(*self._reading(), self.batch_size or 1, self.drop_last)
            with self._crew(reader) as crew:
                yield from _turns.streamed(crew, seed, loop, first, self._position.shares)
            return
        if self._sampled:
            orders = sampled(
                self.batch_sampler if self._batched else self.sampler, self._batched, seed, first
            )
        else:
            indices = range(len(self.dataset)) if shuffled is None else shuffled
            orders = in_runs(indices, self.batch_size, self.drop_last, seed, first)
        if rows := self._rows():
            yield from rows.batches(orders, self._share(), self.prefetch)
        else:
            with self._crew(Reader(*self._reading())) as crew:
                yield from _turns.indexed(crew, orders)

    def _rows(self) -> Rows | None:
        return rows_of(self.dataset) if self._batched and self.collate_fn is default_collate else None

    def _reading(self) -> tuple[Any, Callable[[Any], Any], bool, Share]:
        return self.dataset, self.collate_fn, self._batched, self._share()

    def _share(self) -> Share:
        return Share()

    @contextmanager
    def _crew(self, reader: Reader) -> Iterator[_turns.Crew]:
        # A worker would read its own copy of an iterator, and leave ours where it was.
        if not self.num_workers or (
            isinstance(self.dataset, Iterator) and not isinstance(self.dataset, Dataset)
        ):
            yield _turns.Alone(reader)
            return
        if not self._idle or not (pool := self._idle.pop()).usable:
            pools = import_whole("treadle.data._pool")
            brief = pools.Brief(reader, self.num_workers, self.worker_init_fn, _settings.current())
            pool = pools.Pool(brief, self.multiprocessing_context, self.prefetch_factor or 2, self.timeout)
        try:
            pool.drain()
            yield pool
        finally:
            if self.persistent_workers and not self._idle:
                self._idle.append(pool)
            else:
                pool.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle": []}

    def _layout(self) -> dict[str, int | None]:
        options = {"batch_size": self.batch_size, "shuffle": self.shuffle, "drop_last": self.drop_last}
        return {
            "rows": len(self.dataset) if hasattr(self.dataset, "__len__") and not self._streams else None,
            **options,
        }

    def state_dict(self) -> dict[str, Any]:
        """The position after the last batch that was handed out."""
        return self._position.state() | self._layout()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Make the next loop go on from a saved position."""
        self._position.load(state_dict, self._layout(), None if self._streams or self._sampled else len(self))
