"""The prover is checked against plain integers."""

import itertools
import operator
import random

import pytest

from treadle._graph.sizes import Symbols, greatest, least
from treadle.onnx._export.domains import Domain, symbol
from treadle.onnx._export.paths import paths

STEPS = operator.add, operator.sub, operator.mul, greatest, least, operator.floordiv, operator.mod
COMPARISONS = operator.eq, operator.ne, operator.lt, operator.ge


def answers(seed, m, n):
    """To a few random questions about two sizes, and the values that they were about."""
    choose, values, found = random.Random(seed), [m, n], []
    for _ in range(4):
        for step in choose.choices(STEPS, k=2):
            number = choose.randint(1, 5)
            other = number if step in STEPS[-2:] else choose.choice([number, *values])
            values.append(step(choose.choice(values), other))
        found.append(choose.choice(COMPARISONS)(values[-1], choose.choice([0, 1, 7, *values[:-1]])))
    return found, values


def holds(fact, symbols):
    compare = {"==": operator.eq, "!=": operator.ne, ">=": operator.ge}[fact.relation]
    return compare(symbols.value_of(fact.expression), 0)


@pytest.mark.parametrize("seed", range(60))
def test_each_size_lies_on_one_path_whose_answers_are_right(seed):
    found = list(
        paths(lambda walk: answers(seed, *[walk.size(symbol(n)) for n in (0, 1)]), [3, 4], Domain.of(2))
    )
    for sizes in itertools.product([*range(12), 100], repeat=2):
        at = Symbols(sizes)
        [path] = [
            x
            for x in found
            if all(low <= size <= high for size, (low, high) in zip(sizes, x.domain.box, strict=True))
            and all(holds(fact, at) for fact in x.domain.facts)
        ]
        wanted, values = answers(seed, *sizes)
        assert path.result[0] == wanted
        expressions = [getattr(x, "expression", x) for x in path.result[1]]
        assert [at.value_of(path.domain.simplified(x)) for x in expressions] == values
        assert [at.value_of(path.domain.rebased(x)) for x in expressions] == values
