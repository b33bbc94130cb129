"""The iterator of one epoch."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import Any

from treadle._errors import WorkerError
from treadle.data._reading import Outcome


class Loop(Iterator[Any]):
    """Unlike a generator, it can go on to the next batch after raising one's error."""

    def __init__(self, outcomes: Generator[Outcome], length: Callable[[], int]) -> None:
        self._outcomes, self._length = outcomes, length

    def __next__(self) -> Any:
        batch, error, _, _ = next(self._outcomes)
        if error is None:
            return batch
        del self  # or the traceback would keep the workers alive
        try:
            if isinstance(error, StopIteration):  # which would pass for the end of the epoch
                raise WorkerError(
                    "DataLoader: the data set or the collate_fn raised StopIteration"
                ) from error
            raise error
        finally:
            del error

    def __len__(self) -> int:
        return self._length()

    def __bool__(self) -> bool:
        return True

    def close(self) -> None:
        """Stop reading ahead, as dropping the iterator does."""
        self._outcomes.close()
