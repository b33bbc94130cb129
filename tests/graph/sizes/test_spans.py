"""Spans against ranges."""

import pytest

from tests.graph.sizes.formulas import POINTS, SEEDS, cases, formula
from treadle._graph.sizes import Symbols, between, counted, evaluator, length, resolved, sliced


def random_slice(rng):
    parts = [rng.choice([formula(rng, 1), lambda a, b: None]) for _ in range(2)]
    steps = [lambda a, b, step=step: step for step in (None, 1, 2, 3, -1, -2)]
    parts.append(rng.choice([*steps, lambda a, b: b, lambda a, b: -b]))
    return lambda a, b: slice(*[part(a, b) for part in parts])


@pytest.mark.parametrize("seed", SEEDS)
def test_slices_of_slices_hold_what_those_of_a_range_do(seed):
    for rng, symbols, (a, b) in cases(seed):
        start, stop, step = formula(rng, 1), formula(rng, 2), rng.choice([1, 1, 2, -1, -3])
        first, second = random_slice(rng), random_slice(rng)
        span = sliced(sliced(between(start(a, b), stop(a, b), step), first(a, b)), second(a, b))
        holds = evaluator(list(symbols.guards))
        for point in POINTS:
            if holds(point) is not None:
                wanted = range(start(*point), stop(*point), step)[first(*point)][second(*point)]
                assert resolved((span, length(span)), point) == (wanted, len(wanted))


def test_constant_bounds_need_no_guard():
    with (symbols := Symbols()).used():
        line = counted(0, symbols.new(5))
        spans = line[:16000], line[-3:], line[7:-1:2], line[::-1], line[: 2**63 - 1]
    assert not symbols.guards
    for size in (2, 3, 8, 9, 16001):
        line = range(size)
        assert resolved(spans, (size,)) == (line[:16000], line[-3:], line[7:-1:2], line[::-1], line)


def test_a_span_passes_for_a_range():
    with (symbols := Symbols()).used():
        span = between(1, symbols.new(8), 3)
        assert (list(span), len(span), span[-1], repr(span)) == ([1, 4, 7], 3, 7, "range(1, 10, 3)")
        assert span == range(1, 8, 3) != span[1:]
        with pytest.raises(ValueError, match="zero"):
            span[::0]
