"""The generators that a data set holds itself. Left alone, each worker's copies would draw alike."""

from __future__ import annotations

import pickle
import random as python_random
import sys
from typing import Any

import numpy as np

from treadle import random
from treadle._tensor.surroundings.chance import reached_from
from treadle.data._chance import derived

_NUMPY = np.random.Generator, np.random.RandomState, np.random.BitGenerator


class OwnGenerators:
    """New seeds derive from the states that they came with, so two that were in step stay so."""

    def __init__(self, *holders: object) -> None:
        self._origins = [(x, _fingerprint(x)) for _, x in reached_from(holders, _is_own)]

    def spare_changed(self) -> None:
        """Leave alone those that have been seeded since they were found."""
        self._origins = [(x, origin) for x, origin in self._origins if _fingerprint(x) == origin]

    def seed(self, *occasion: int) -> None:
        for generator, origin in self._origins:
            _seed(generator, derived(origin, *occasion))


def _is_own(x: object) -> bool:
    pytorch = getattr(sys.modules.get("torch"), "Generator", random.Generator)
    kinds = (*_NUMPY, python_random.Random, random.Generator, pytorch)
    if not issubclass(type(x), kinds) or isinstance(x, python_random.SystemRandom):
        return False
    shared = random._shared, python_random.random.__self__, np.random.random.__self__  # type: ignore[attr-defined]
    return not any(x is generator for generator in shared)


def _bits(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator._bit_generator
    return generator.bit_generator if isinstance(generator, np.random.Generator) else generator


def _fingerprint(generator: Any) -> int:
    if isinstance(generator, _NUMPY):
        return derived(pickle.dumps(_bits(generator).state))
    if isinstance(generator, python_random.Random):
        return derived(generator.getstate())
    if isinstance(generator, random.Generator):
        return derived(generator.state_dict())
    return derived(generator.get_state().tolist())


def _seed(generator: Any, seed: int) -> None:
    if isinstance(generator, _NUMPY):
        state = type(_bits(generator))(seed).state
        if isinstance(generator, np.random.RandomState):
            generator.set_state(state)  # which also forgets a normal that it had in store
        else:
            _bits(generator).state = state
    elif isinstance(generator, python_random.Random | random.Generator):
        generator.seed(seed)
    else:
        generator.manual_seed(seed)
