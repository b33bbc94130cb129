"""Expressions, their bounds and their code, against the integers that they stand for."""

import operator

import pytest

from tests.graph.sizes.formulas import POINTS, SEEDS, cases, formula
from treadle._graph.sizes import (
    Size,
    Symbols,
    bounds,
    evaluator,
    example,
    late,
    resolved,
    same,
    show,
    unguarded,
)

each_seed = pytest.mark.parametrize("seed", SEEDS)


@each_seed
def test_an_expression_has_the_value_of_its_formula_everywhere(seed):
    for rng, symbols, sizes in cases(seed):
        function = formula(rng)
        size = function(*sizes)
        assert example(size) == function(*symbols.examples) and not symbols.guards
        evaluate, text = evaluator((), [size]), compile(show(size), "shown", "eval")
        for a, b in POINTS:
            assert (
                evaluate((a, b))[0]
                == resolved(size, (a, b))
                == eval(text, {"n0": a, "n1": b})
                == function(a, b)
            )


@each_seed
def test_no_value_is_below_the_bound(seed):
    for rng, _, sizes in cases(seed, 300):
        function = formula(rng)
        if type(size := function(*sizes)) is Size:
            assert bounds.lowest(size.expression) <= min(function(*point) for point in POINTS), show(size)


@each_seed
def test_guards_hold_just_where_comparisons_give_the_same_answers(seed):
    for rng, symbols, sizes in cases(seed):
        relations = rng.choices(
            [operator.eq, operator.eq, operator.ne, operator.lt, operator.le, operator.ge], k=2
        )
        questions = [(relation, formula(rng, 2), formula(rng, 1)) for relation in relations]

        def answers(*point, questions=questions):
            return [relation(left(*point), right(*point)) for relation, left, right in questions]

        traced, holds = answers(*sizes), evaluator(list(symbols.guards))
        for point in POINTS:
            assert (holds(point) is not None) == (answers(*point) == traced)


@each_seed
def test_equalities_simplify_an_expression_without_changing_it_where_they_hold(seed):
    for rng, symbols, sizes in cases(seed, 200):
        for _ in range(2):
            left, right = formula(rng, 2)(*sizes), formula(rng, 1)(*sizes)
            assert left == right + (example(left) - example(right))
        function, holds = formula(rng), evaluator(list(symbols.guards))
        if type(size := function(*sizes)) is Size:
            simplest = evaluator((), [symbols.size(symbols.simplest(size.expression))])
            assert all(simplest(point) == (function(*point),) for point in POINTS if holds(point) is not None)


@pytest.fixture
def symbols():
    with (symbols := Symbols()).used():
        yield symbols


def test_equal_forms_are_one_expression(symbols):
    a, b = symbols.new(6), symbols.new(9)
    for left, right in [
        ((a + b) * (a - b), a * a - b * b),
        (a * b * 12 // (4 * b), 3 * a),
        (a // 2 // 3, a // 6),
        ((a + 5) // 4, (a + 1) // 4 + 1),
        (a - a % 4, a // 4 * 4),
        ((2 * a + 1) // 2, a),
    ]:
        assert same(left, right)


def test_what_always_holds_needs_no_guard(symbols):
    a, b = symbols.new(6), symbols.new(9)
    assert a > 1 and a * b > a and a - 1 and 0 <= a % 4 < 4 and a // 2 < a and (a + 1) // 2 >= 1
    assert 0 <= -3 % a < a and 0 <= a % b < b
    assert not symbols.guards


def test_unguarded_choices_assume_nothing(symbols):
    a, b = symbols.new(6), symbols.new(6)
    with unguarded():
        assert a != b and a != 6 and a < 7
    assert not symbols.guards


def test_a_late_call_branches_for_each_set_of_sizes(symbols):
    ordered = late(lambda *sizes: tuple(sorted(sizes)))
    low, high = ordered(symbols.new(6), symbols.new(9))
    assert evaluator((), [low, high - low])((7, 3)) == (3, 4) and not symbols.guards
    assert ordered(2, 1) == (1, 2)


def test_a_guard_comes_before_the_division_that_it_makes_safe(symbols):
    a = symbols.new(6)
    quotient = 12 // (a - 3)
    evaluate = evaluator(list(symbols.guards), [quotient])
    assert [evaluate((n,)) for n in (2, 3, 5)] == [(-12,), None, (6,)]
