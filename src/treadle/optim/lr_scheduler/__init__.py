"""Learning-rate schedules. They change an optimizer's groups, which causes no new trace."""

from treadle.optim.lr_scheduler._base import LRScheduler
from treadle.optim.lr_scheduler._combined import ChainedScheduler, SequentialLR
from treadle.optim.lr_scheduler._cycles import CosineAnnealingLR, CosineAnnealingWarmRestarts, OneCycleLR
from treadle.optim.lr_scheduler._plateau import ReduceLROnPlateau
from treadle.optim.lr_scheduler._scaling import (
    ConstantLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    MultiplicativeLR,
    MultiStepLR,
    PolynomialLR,
    StepLR,
)

__all__ = [
    "ChainedScheduler",
    "ConstantLR",
    "CosineAnnealingLR",
    "CosineAnnealingWarmRestarts",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "MultiplicativeLR",
    "OneCycleLR",
    "PolynomialLR",
    "ReduceLROnPlateau",
    "SequentialLR",
    "StepLR",
]
