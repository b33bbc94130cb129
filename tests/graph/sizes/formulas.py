"""Random integer formulas, which run on sizes and on plain integers alike."""

import itertools
import operator
import os
import random

from treadle._graph.sizes import Symbols, ceiling, greatest, least, round_up

SEEDS = range(int(os.environ.get("GRAPHS", 400)) // 100)
POINTS = [*itertools.product((2, 3, 4, 5, 8, 13, 100), repeat=2)]
_ANY = [operator.add, operator.add, operator.sub, operator.sub, operator.mul, greatest, least]
_DIVIDING = [operator.floordiv, operator.floordiv, operator.mod, ceiling, round_up]


def formula(rng, depth=3):
    """A function of two numbers from 2 up. It never divides by zero."""
    if not depth or rng.random() < 0.15:
        number = rng.randint(-5, 9)
        return rng.choice([lambda a, b: a, lambda a, b: a, lambda a, b: b, lambda a, b: number])
    left, right, divisor = (
        formula(rng, depth - 1),
        formula(rng, depth - 1),
        rng.choice([-3, 1, 2, 2, 3, 4, 6]),
    )
    function = rng.choice(_ANY + _DIVIDING)
    if function in _DIVIDING:
        right = rng.choice(
            [lambda a, b: divisor] * 6 + [lambda a, b: b, lambda a, b: a * b - 1, lambda a, b: -a]
        )
    return lambda a, b: function(left(a, b), right(a, b))


def cases(seed, count=100):
    """Each gives a source of randomness and two sizes, while their symbols are in use."""
    rng = random.Random(seed)
    for _ in range(count):
        with (symbols := Symbols()).used():
            yield rng, symbols, tuple(map(symbols.new, rng.choice(POINTS)))
