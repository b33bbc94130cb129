"""Seeding, and the draws of `nd.random`."""

from typing import Any

import treadle.random
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.ndarray import random as _draws
from treadle.compat.mxnet.ndarray.random import *  # noqa: F403

__all__ = ["seed"]
__all__ += _draws.__all__


def seed(seed_state: int, ctx: Any = "all") -> None:
    """Seed the one generator that all contexts share. The numbers are not those that MXNet draws."""
    treadle.random.seed(seed_state % 2**64)


explain_module(__name__)
