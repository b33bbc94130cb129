"""Checks that the loader and the samplers share."""

from typing import Any

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError
from treadle.random import Generator


def count(call: str, name: str, value: Any, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ArgumentError(f"{call}: {name} must be an integer from {least} up, not {value!r}")
    return int(value)


def flag(call: str, name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentTypeError(f"{call}: {name} must be True or False, not {value!r}")
    return bool(value)


def optional_generator(call: str, generator: Any) -> Generator | None:
    if not isinstance(generator, Generator | None):
        raise ArgumentTypeError(f"{call}: generator must be a tr.random.Generator(seed), not {generator!r}")
    return generator
