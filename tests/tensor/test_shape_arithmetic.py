"""Formulas on sizes give symbolically what they give on numbers, without a trace for each size."""

import numpy as np
import pytest

import treadle as tr
from tests.tensor.retraces import traces
from treadle._graph.sizes import Symbols, resolved
from treadle._tensor.shape_arithmetic import scaled
from treadle._tensor.tracing import read_sizes


def real(n):
    return n.astype(tr.float32)


FORMULAS = {
    "floor of a product": lambda n: tr.floor(real(n) * 1.5),
    "ceiling of a quotient": lambda n: tr.ceil(real(n) / 7),
    "quotient of either sign": lambda n: (real(n) - 50.5) / 3,
    "quotient of sizes": lambda n: real(n * 3 + 100) / real(n),
    "whole quotient used again": lambda n: real(n * 7) / 7 * 0.25,
    "remainder of either sign": lambda n: tr.fmod(n - 50, 7) + abs(n - 50),
    "choice by a remainder": lambda n: tr.where((n % 3 == 0) ^ (n % 4 < 2), n, -n),
    "logic": lambda n: ~(n % 2).astype(tr.bool) & (n % 5 != 1) | (n % 7 >= 5),
    "extremes": lambda n: tr.max(tr.stack([n, 100 - n])) + tr.min(tr.stack([n, n * 2 - 30])),
}


@pytest.mark.parametrize("name", FORMULAS)
def test_a_formula_serves_all_sizes(name):
    def function(x):
        [value] = read_sizes(FORMULAS[name](tr.asarray(x.shape[0])).astype(tr.int64))
        return tr.asarray(value)

    jitted = tr.jit(function)
    for size in range(2, 100):
        assert jitted(tr.zeros(size)).item() == function(tr.zeros(size)).item()
    assert traces(jitted) == 2


@pytest.mark.parametrize(
    "formula", [lambda n: real(n) / 41 * 41, lambda n: real(n) * 0.7, lambda n: real(n + 2**24) - 2**24]
)
def test_what_floats_round_on_the_way_is_not_taken_for_exact(formula):
    def function(x):
        return formula(tr.asarray(x.shape[0])).astype(tr.int64)

    jitted = tr.jit(function)
    for size in range(2, 100):
        assert jitted(tr.zeros(size)).item() == function(tr.zeros(size)).item()


@pytest.mark.parametrize("dtype", [tr.float32, tr.float64])
def test_a_scaled_size_is_that_of_the_rounded_product(dtype):
    for factor in np.array([*np.arange(1, 60) / 20, 1 / 3, 5 / 3, 2**0.5], dtype):
        with (symbols := Symbols()).used():
            size = scaled(symbols.new(10), float(factor), dtype)
        for n in range(2, 2000, 7):
            assert resolved(size, [n]) == int(dtype.type(n) * factor)
