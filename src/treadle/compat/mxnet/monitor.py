"""Statistics of a graph's weights and of each operator's outputs. A watched graph runs unfused."""

import logging
import math
import re
from collections.abc import Callable
from typing import Any

from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet.base import as_list

__all__ = ["Monitor"]


class Monitor(Partial):
    """Between each `interval`th `tic` and its `toc`, it measures the arrays whose names match `pattern`."""

    def __init__(
        self,
        interval: int,
        stat_func: Callable[[Any], Any] | None = None,
        pattern: str = ".*",
        sort: bool = False,
        monitor_all: bool = False,
    ) -> None:
        self.stat_func = stat_func or (lambda x: x.norm() / math.sqrt(x.size))
        self.interval, self.sort, self.monitor_all, self._pattern = (
            interval,
            sort,
            monitor_all,
            re.compile(pattern),
        )
        self.activated, self.step = False, 0
        self.exes: list[Any] = []
        self.queue: list[tuple[int, str, Any]] = []

    def _measure(self, name: str, array: Any) -> None:
        if self.activated and self._pattern.match(name):
            self.queue.append((self.step, name, self.stat_func(array)))

    def install(self, exe: Any) -> None:
        exe.set_monitor_callback(lambda name, array: self._measure(name.decode(), array), self.monitor_all)
        self.exes.append(exe)

    def tic(self) -> None:
        self.queue, self.activated = [], self.step % self.interval == 0
        self.step += 1

    def toc(self) -> list[tuple[int, str, str]]:
        """The step, name and statistics of each array."""
        for executor in self.exes:
            for name, array in (executor.arg_dict | executor.aux_dict).items():
                self._measure(name, array)
        found, self.queue, self.activated = self.queue, [], False
        return [
            (
                step,
                name,
                "".join(f"{x.asscalar() if x.size == 1 else x.asnumpy()!s}\t" for x in as_list(values)),
            )
            for step, name, values in (sorted(found, key=lambda entry: entry[1]) if self.sort else found)
        ]

    def toc_print(self) -> None:
        for entry in self.toc():
            logging.info("Batch: %7d %-30s %s", *entry)


explain_module(__name__)
