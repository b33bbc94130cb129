"""A size gives what its example would. Wherever its guards hold, it gives what that value would."""

import copy
import math
import operator
import pickle
from fractions import Fraction

import numpy as np
import pytest

from treadle._graph.sizes import Size, Symbols, evaluator, resolved

VALUES = [2, 3, 4, 6, 7, 12]
NAMES = "add sub mul floordiv mod truediv pow lshift rshift and_ or_ xor lt le gt ge eq ne"
BINARY = [*(getattr(operator, name) for name in NAMES.split()), divmod, min, max, math.gcd]
OTHERS = [
    0,
    1,
    3,
    -2,
    6,
    True,
    2.5,
    6.0,
    -0.5,
    math.inf,
    math.nan,
    1j,
    Fraction(6),
    Fraction(7, 2),
    None,
    "ab",
]
OTHERS += [[1], np.int64(6), np.uint8(3), np.float32(2.5), np.True_, np.array(6), np.arange(3)]
UNARY = [operator.neg, operator.pos, operator.invert, operator.index, abs, bool, int, float, complex, hash]
UNARY += [
    str,
    repr,
    round,
    math.floor,
    math.ceil,
    math.trunc,
    math.sqrt,
    range,
    hex,
    copy.copy,
    copy.deepcopy,
]
UNARY += [np.sqrt, np.asarray, np.zeros, np.int32, np.isscalar, np.result_type, np.ndim, Fraction]
UNARY += [
    lambda n: f"{n:03d} {n} " + "%d" % n,  # noqa: UP031
    lambda n: round(n, -1),
    lambda n: pow(n, 3, 5),
    lambda n: (n.bit_length(), n.real, n.denominator),
    lambda n: pickle.loads(pickle.dumps(n)),
    lambda n: {0: "none", 3: "three"}.get(n),
    lambda n: "abcdefghijklmnop"[n],
    lambda n: n in (3, 4),
    lambda n: isinstance(n, int),
    lambda n: np.stack([n, n]),
    lambda n: np.prod((n, 2)),
    lambda n: np.ones(3, np.float32) * n,
    lambda n: np.where(True, np.float32(1), n),
]


def outcome(function, *arguments):
    try:
        with np.errstate(all="ignore"):
            return function(*arguments)
    except (ArithmeticError, TypeError, ValueError) as error:
        return type(error)


def check(function):
    for first in (3, 6):
        with (symbols := Symbols()).used():
            result = outcome(function, symbols.new(first))
        holds = evaluator(list(symbols.guards))
        assert holds((first,)) is not None
        for value in VALUES:
            if holds((value,)) is not None:
                assert repr(resolved(result, (value,))) == repr(outcome(function, value))


@pytest.mark.parametrize("function", UNARY)
def test_functions_of_one_size(function):
    check(function)
    check(lambda n: function(n - 6))


@pytest.mark.parametrize("function", BINARY, ids=lambda x: x.__name__)
def test_operators_on_either_side(function):
    for other in OTHERS:
        check(lambda n, other=other: function(n - 3, other))
        check(lambda n, other=other: function(other, n - 3))
    check(lambda n: function(n, n // 2 - 1))


def test_a_size_that_has_left_its_trace_is_its_example():
    with (symbols := Symbols()).used():
        size = symbols.new(6)
    assert type(size) is Size and type(size + 1) is int and size * 2 == 12 and {6: "six"}[size] == "six"


def test_a_size_of_an_outer_trace_is_pinned_there():
    with (outer := Symbols()).used():
        size = outer.new(6)
        with (inner := Symbols()).used():
            total = inner.new(3) + size
    assert resolved(total, (4,)) == 10 and evaluator(list(outer.guards))((7,)) is None
