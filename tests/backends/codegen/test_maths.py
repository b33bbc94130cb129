import itertools
import re

import llvmlite.binding as llvm
import numpy as np
import pytest

from tests.backends.codegen.maths_harness import BINARY, errors, kernel, loop, reference, sample
from treadle._backends.codegen import compiling, targets
from treadle._backends.codegen.maths import FUNCTIONS

every_function = pytest.mark.parametrize("name", FUNCTIONS)
both_dtypes = pytest.mark.parametrize("dtype", [np.float32, np.float64])
both_roundings = pytest.mark.parametrize("fused", [True, False], ids=["fused", "unfused"])


def bound(name, dtype, fused):
    if name == "logaddexp" or (name, dtype) == ("tan", np.float64):
        return 4
    return 2 if fused else 2.5


def special_values(name, dtype):
    info = np.finfo(dtype)
    whole = 2.0**info.nmant  # the last odd integers are above this, and the last fractions below
    sizes = [0, info.smallest_subnormal, info.tiny, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 2, 2.5, 3, 1e4]
    sizes += [whole - 0.5, whole - 1, whole + 1, 2 * whole - 1, 2 * whole + 2, 1e30, info.max, np.inf, np.nan]
    numbers = np.array(sizes + [-size for size in sizes], dtype)
    return list(np.array(list(itertools.product(numbers, repeat=2 if name in BINARY else 1))).T)


@every_function
@both_dtypes
@both_roundings
@pytest.mark.parametrize("region", ["sample", "special"])
def test_errors_are_within_bounds(name, dtype, fused, region):
    if dtype == np.float64 and np.finfo(np.longdouble).nmant < 63:
        pytest.skip("the reference needs a long double that is wider than float64")
    operands = sample(name, dtype, 2000) if region == "sample" else special_values(name, dtype)
    error = errors(name, operands, kernel(name, dtype, fused=fused)(*operands), reference(name, *operands))
    assert error.max() <= bound(name, dtype, fused), [x[error.argmax()] for x in operands]


@every_function
@both_dtypes
@both_roundings
def test_zeros_and_infinities_give_exactly_what_numpy_does(name, dtype, fused):
    numbers = np.array([0.0, -0.0, np.inf, -np.inf], dtype)
    operands = np.array(list(itertools.product(numbers, repeat=2 if name in BINARY else 1))).T
    expected = reference(name, *operands).astype(dtype)
    np.testing.assert_array_equal(kernel(name, dtype, fused=fused)(*operands), expected)


@both_dtypes
@both_roundings
def test_results_that_can_be_exact_are(dtype, fused):
    def check(name, operands, expected):
        result = kernel(name, dtype, fused=fused)(*[np.array(x, dtype) for x in operands])
        np.testing.assert_array_equal(result, np.array(expected, dtype), name)

    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    check("log2", [np.ldexp(1.0, twos)], twos)
    check("pow", [np.full(len(twos), 2), twos], np.ldexp(1.0, twos))
    tens = range(11 if dtype == np.float32 else 23)
    check("log10", [[float(10**k) for k in tens]], tens)
    triples = [(x, y, x**y) for x in range(-300, 300) for y in range(54) if abs(x**y) <= 2 << info.nmant]
    bases, exponents, powers = zip(*triples, strict=True)
    check("pow", [bases, exponents], powers)
    roots = np.arange(256)
    check("pow", [roots**2, np.full(256, 0.5)], roots)
    check("cbrt", [-(roots**3)], -roots)
    check("hypot", [3 * roots, 4 * roots], 5 * roots)
    check("log", [[1]], [0])
    check("acosh", [[1]], [0])
    check("acos", [[1, -1]], [0, np.pi])
    check("asin", [[1]], [np.pi / 2])
    check("atan", [[1]], [np.pi / 4])


@both_dtypes
@pytest.mark.parametrize("name", ["sigmoid", "tanh", "erf", "sin", "cos"])
def test_bounded_functions_reach_one_and_never_pass_it(name, dtype):
    assert np.nanmax(np.abs(kernel(name, dtype)(*sample(name, dtype, 20_000)))) == 1


def test_an_angle_within_two_to_the_minus_sixty_of_a_quadrant_is_reduced():
    x = np.array([6381956970095103 * 2.0**797])
    np.testing.assert_allclose(kernel("cos", np.float64)(x), -4.6871659242546276e-19, rtol=3e-16)  # by mpmath


@every_function
@both_dtypes
def test_a_lane_does_not_depend_on_its_neighbours_or_their_number(name, dtype):
    operands = np.random.default_rng(0).permutation(sample(name, dtype, 200), axis=1)
    alone = kernel(name, dtype, lanes=1)(*operands)
    for lanes in (3, 8, 64):
        together = kernel(name, dtype, lanes)(*operands)
        np.testing.assert_array_equal(together, alone)
        np.testing.assert_array_equal(np.signbit(together[alone == 0]), np.signbit(alone[alone == 0]))


@every_function
@both_dtypes
@pytest.mark.parametrize(
    ("target", "triple", "processor"),
    [("sse2", "x86_64-unknown-linux-gnu", "x86-64"), ("neon", "aarch64-unknown-linux-gnu", "generic")],
)
def test_the_plainest_processors_need_no_library(name, dtype, target, triple, processor):
    text = loop(name, dtype, 4, targets.TARGETS[target])
    assembly = compiling.translated(text, (triple, processor, ""), llvm.TargetMachine.emit_assembly)
    assert not re.search(r"\t(callq|bl)\t", assembly)
