"""Which worker makes which batch. They take turns, so the order never depends on their speed."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Protocol

from treadle._errors import ArgumentError
from treadle.data._reading import Order, Outcome, Reader


class Crew(Protocol):
    size: int
    depth: int
    """The orders that each worker is given at once."""

    def send(self, worker: int, order: Order) -> None: ...

    def receive(self, worker: int) -> Outcome: ...


class Alone:
    """No workers: a batch is made in this process, when it is wanted."""

    size = depth = 1

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._orders: deque[Order] = deque()

    def send(self, worker: int, order: Order) -> None:
        self._orders.append(order)

    def receive(self, worker: int) -> Outcome:
        return self._reader.attempt(self._orders.popleft())


def indexed(crew: Crew, orders: Iterable[Order]) -> Iterator[tuple[Order, Outcome]]:
    waiting: deque[Order] = deque()
    for order in itertools.chain(orders, itertools.repeat(None, crew.size * crew.depth)):
        if order is not None:
            crew.send(order.number % crew.size, order)
            waiting.append(order)
        if len(waiting) > (0 if order is None else crew.size * crew.depth):
            yield (first := waiting.popleft()), crew.receive(first.number % crew.size)


def streamed(
    crew: Crew, seed: int, loop: int, first: int, saved_shares: int
) -> Iterator[tuple[Order, Outcome]]:
    """Worker 0 starts alone. The others join it only if the stream turns out to divide itself among them."""
    sent = [0] * crew.size

    def ask(worker: int) -> None:
        # No worker gets more than one turn in a round, so this is the latest place that its batch can have.
        latest = sent[worker] * (saved_shares if first else 0) + worker
        crew.send(worker, Order(seed, sent[worker], skipped=latest < first, loop=loop))
        sent[worker] += 1

    ask(0)
    outcome = crew.receive(0)
    if first and outcome.error is None and outcome.shares != saved_shares:
        raise ArgumentError(
            "DataLoader: this stream divides itself among the workers, so its order depends on their "
            f"number; resume it with num_workers={saved_shares}, as it was saved"
        )
    for worker, _ in itertools.product(range(outcome.shares), range(crew.depth)):
        if sent[worker] < crew.depth:
            ask(worker)
    turns, number = deque(range(outcome.shares)), 0
    while True:
        worker = turns.popleft()
        if outcome.ended and outcome.error is not None:
            raise outcome.error
        if not outcome.ended:
            turns.append(worker)
            ask(worker)
            if number >= first or outcome.error is not None:
                yield Order(seed, number), outcome
            number += 1
        if not turns:
            break
        outcome = crew.receive(turns[0])
    if number < first:
        raise ArgumentError(f"DataLoader: cannot resume at batch {first}: the stream ended after {number}")
