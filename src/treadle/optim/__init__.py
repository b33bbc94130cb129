"""Optimizers and schedules, with PyTorch's names, arguments and state dicts."""

from treadle.optim import lr_scheduler, swa_utils
from treadle.optim._adaptive import Adadelta, Adamax, NAdam, RAdam
from treadle.optim._lbfgs import LBFGS
from treadle.optim._optimizer import Optimizer
from treadle.optim._rules import SGD, Adagrad, Adam, AdamW, RMSprop

__all__ = [
    "LBFGS",
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "NAdam",
    "Optimizer",
    "RAdam",
    "RMSprop",
    "lr_scheduler",
    "swa_utils",
]
