"""Guards, as `explain` shows them."""

import pytest

from treadle._graph.sizes import Symbols, greatest, least, show_limits


@pytest.mark.parametrize(
    ("questions", "limits"),
    [
        (lambda a, b: [a > 2, 4 * a < 1030, 16 * a < 1 << 28], ["3 <= n0 <= 257"]),
        (lambda a, b: [4 * a * b < 1 << 63], []),
        (lambda a, b: [8 * a * b <= 8000, a <= 5000, b <= 100], ["n1 <= 100", "n0*n1 <= 1000"]),
        (lambda a, b: [a < b, a <= b, 3 * b >= 6 * a], ["n1 >= 2*n0", "n1 >= n0 + 1"]),
        (lambda a, b: [2 * least(a, 15) > a], ["n0 <= 29"]),
        (lambda a, b: [a // 2 != 1], ["n0 >= 4"]),
        (
            lambda a, b: [a != 5000, b // 2 != 9, a // 2 != 9000],
            ["n0 != 5000", "(n1 // 2) != 9", "(n0 // 2) != 9000"],
        ),
        (
            lambda a, b: [a % 2 == 0, b % 8 < 5, (a + 1) % b == 0],
            ["n0 % 2 != 0", "n1 % 8 <= 4", "(n0 + 1) % n1 != 0"],
        ),
        (lambda a, b: [int(a), greatest(b, 50) == 50], ["n1 <= 50", "n0 == 21"]),
    ],
)
def test_guards_come_to_the_tightest_limits(questions, limits):
    with (symbols := Symbols()).used():
        questions(symbols.new(21), symbols.new(43))
    assert show_limits(symbols.guards, symbols.examples) == limits
