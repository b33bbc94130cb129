"""What a worker knows about itself."""

from __future__ import annotations

from typing import Any


class WorkerInfo:
    """A worker's `id`, the `num_workers`, its copy of the `dataset`, and a `seed` for it and this epoch."""

    def __init__(self, number: int, workers: int, dataset: Any) -> None:
        self._number, self._workers, self._dataset = number, workers, dataset
        self._consulted = False
        """Whether anything has looked at what it takes to divide a stream among the workers."""
        self.seed = 0

    @property
    def id(self) -> int:
        self._consulted = True
        return self._number

    @property
    def num_workers(self) -> int:
        self._consulted = True
        return self._workers

    @property
    def dataset(self) -> Any:
        self._consulted = True
        return self._dataset

    def __repr__(self) -> str:
        return f"WorkerInfo(id={self._number}, num_workers={self._workers}, seed={self.seed})"


current: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its `id`, `num_workers`, `seed` and `dataset`. Elsewhere, None."""
    return current
