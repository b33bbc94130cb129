"""What `fit` calls after a batch or an epoch. Those that report do so through `logging`."""

import logging
import math
import time
from collections.abc import Callable
from typing import Any

from treadle.compat._engine import PathLike
from treadle.compat._gaps import Partial, explain_module
from treadle.compat.mxnet.model import BatchEndParam, save_checkpoint

# fmt: off
__all__ = [
    "LogValidationMetricsCallback", "ProgressBar", "Speedometer", "do_checkpoint", "log_train_metric",
    "module_checkpoint",
]
# fmt: on


def every(period: int, save: Callable[..., None]) -> Callable[..., None]:
    """An epoch's callback, which passes on the count of finished epochs and the rest of its arguments."""

    def callback(iter_no: int, *state: Any) -> None:
        if (iter_no + 1) % max(int(period), 1) == 0:
            save(iter_no + 1, *state)

    return callback


def do_checkpoint(prefix: PathLike, period: int = 1) -> Callable[..., None]:
    return every(period, lambda *arguments: save_checkpoint(prefix, *arguments))


def module_checkpoint(
    mod: Any, prefix: PathLike, period: int = 1, save_optimizer_states: bool = False
) -> Callable[..., None]:
    return every(period, lambda epoch, *_: mod.save_checkpoint(prefix, epoch, save_optimizer_states))


def _figures(param: BatchEndParam, reset: bool = False) -> list[tuple[str, float]]:
    if param.eval_metric is None:
        return []
    figures = list(param.eval_metric.get_name_value())
    if reset:
        param.eval_metric.reset_local()
    return figures


def log_train_metric(period: int, auto_reset: bool = False) -> Callable[[BatchEndParam], None]:
    def callback(param: BatchEndParam) -> None:
        for name, value in _figures(param, auto_reset) if param.nbatch % period == 0 else ():
            logging.info("Iter[%d] Batch[%d] Train-%s=%f", param.epoch, param.nbatch, name, value)

    return callback


class Speedometer(Partial):
    """Logs the speed and the metric, in lines that scripts for MXNet's logs can parse."""

    def __init__(self, batch_size: int, frequent: int = 50, auto_reset: bool = True) -> None:
        self.batch_size, self.frequent, self.auto_reset = batch_size, frequent, auto_reset
        self._latest, self._start = math.inf, 0.0

    def __call__(self, param: BatchEndParam) -> None:
        count, now = param.nbatch, time.perf_counter()
        new_epoch, self._latest = count < self._latest, count
        if not new_epoch:
            if count % self.frequent:
                return
            speed = self.frequent * self.batch_size / max(now - self._start, 1e-9)
            figures = "".join(f"\t{name}={value:f}" for name, value in _figures(param, self.auto_reset))
            first = count - self.frequent if self.auto_reset else 0
            logging.info(
                "Epoch[%d] Batch [%d-%d]\tSpeed: %.2f samples/sec%s",
                param.epoch,
                first,
                count,
                speed,
                figures,
            )
        self._start = now


class ProgressBar(Partial):
    def __init__(self, total: int, length: int = 80) -> None:
        self.total, self.bar_len = total, length

    def __call__(self, param: BatchEndParam) -> None:
        share = param.nbatch / self.total
        logging.info(
            "[%s] %d%%\r",
            ("=" * round(self.bar_len * share)).ljust(self.bar_len, "-"),
            math.ceil(100 * share),
        )


class LogValidationMetricsCallback:
    def __call__(self, param: BatchEndParam) -> None:
        for name, value in _figures(param):
            logging.info("Epoch[%d] Validation-%s=%f", param.epoch, name, value)


explain_module(__name__)
