"""Complex values in kernels, against NumPy's own complex arithmetic."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as tr
from tests.tensor.resizing import traces_for
from treadle._compiler.complex_formulas import FORMULAS
from treadle.testing import assert_close, check_gradients

RNG = np.random.default_rng(0)
BINARY = ["add", "subtract", "multiply", "divide", "pow", "equal", "not_equal"]
UNARY = sorted(FORMULAS.keys() - set(BINARY))
SPECIAL = [0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 2.0, -2.0, np.inf, -np.inf, np.nan]


def normal(*shape, dtype=np.complex128):
    return (RNG.standard_normal(shape) + 1j * RNG.standard_normal(shape)).astype(dtype)


def on_both(function, *arrays):
    return [
        function(*[tr.asarray(x, device=device) for x in arrays]).numpy() for device in ("cpu", "reference")
    ]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("name", UNARY)
def test_functions_are_accurate_at_every_magnitude_and_keep_c_s_special_values(name, dtype):
    limits = np.finfo(dtype)
    sizes = [limits.tiny * 4, 1e-20, 1e-6, 0.3, 0.9, 1.1, 7, 25, 70, 1e6, 1e20, limits.max / 1.2]
    parts = [sign * size for size in sizes for sign in (1, -1)] + SPECIAL
    z = np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    if name in ("expm1", "log1p", "sigmoid"):  # of which NumPy has only the plain formulas
        z = z[(abs(z) > 0.1) & (abs(z) < 50) & (z.imag != 0)]
    if name == "sign":  # for which NumPy lets the length overflow
        z = z[np.isfinite(abs(z)) | ~np.isfinite(z)]
    got, expected = on_both(getattr(tr, name), z)
    with np.errstate(all="ignore"):
        scale = np.nan_to_num(np.maximum(abs(expected.real), abs(expected.imag)), posinf=0)
        for ours, theirs in (got.real, expected.real), (got.imag, expected.imag):
            close = abs(ours - theirs) <= 8 * limits.eps * np.maximum(scale, abs(theirs)) + limits.tiny
            # Beside a NaN, C leaves a sign open.
            same = np.where(np.isnan(expected), abs(ours) == abs(theirs), ours == theirs)
            right = np.where(np.isnan(theirs), np.isnan(ours), same | (close & np.isfinite(theirs)))
            assert right.all(), list(zip(z[~right], got[~right], expected[~right], strict=True))[:5]
            zeros = (theirs == 0) & np.isfinite(z) & (z.real * z.imag == 0)
            assert_array_equal(np.signbit(ours[zeros]), np.signbit(theirs[zeros]), str(z[zeros]))


@pytest.mark.parametrize("name", BINARY)
def test_operators_broadcast(name):
    a = np.append(normal(30), [0, 1, 1e150 + 1e150j])[:, None]
    b = np.append(normal(5), [0, 1])
    with np.errstate(all="ignore"):
        assert_close(*on_both(getattr(tr, name), a[: 30 if name == "pow" else None], b), equal_nan=True)


def test_powers_of_zero():
    assert tr.pow(tr.asarray([0j, 0j]), tr.asarray([0, 2 + 1j])).tolist() == [1, 0]


def written(x):
    y = x * 2
    y[1:3] = 1j
    y[[0, 4], [1, 2]] = x[0, :2]
    return y


def appended(x):
    y = x.copy()
    y[0] = y[[1]][0]
    y[[2]] = 3
    return y


PROGRAMS = {
    "movement": lambda x: tr.concat([x.T[::-1].reshape(-1), tr.pad(x, 1).ravel(), x[[0, 2], [1, 1]]]),
    "writes": written,
    "writes in place": appended,
    "sums": lambda x: x.sum(0) + x.mean() + tr.cumsum(x, axis=1)[0],
    "products": lambda x: tr.prod(x, 0) + tr.cumprod(x, axis=1) + tr.prod(x[:0]),
    "matmul": lambda x: x @ x.conj().T + x.real @ x.T + tr.vecdot(x, x[::-1]),
    "einsum": lambda x: tr.einsum("ij,kj->ik", x, x),
    "statistics": lambda x: x.var(0) + x.std() + tr.angle(x) + abs(x),
    "choice": lambda x: tr.where(x.real > 0, x, 2j) * x.astype(tr.bool) + tr.tril(x) + tr.round(x, 1),
    "loop": lambda x: tr.scan(lambda c, row: (c * row + 1j, abs(c) * c), x[0], x)[1],
    "inner": lambda x: tr.scan(lambda c, row: (abs(tr.exp(1j * c) + row), None), x[0].real, x.imag)[0],
    "map": lambda x: tr.vmap(lambda row: tr.sqrt(row @ row))(x),
    "checkpoint": tr.checkpoint(lambda x: tr.sin(x) ** 2),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_programs_match_numpy_at_every_size(name):
    assert_close(*on_both(PROGRAMS[name], normal(5, 3)))
    assert traces_for(PROGRAMS[name], [(normal(rows, 3),) for rows in (6, 7, 9)]) == 2


def as_real(function):
    def real(*parts):
        result = function(*[re + 1j * im for re, im in zip(parts[::2], parts[1::2], strict=True)])
        return result.real, result.imag

    return real


@pytest.mark.parametrize("name", [*UNARY, *BINARY[:5], *sorted(PROGRAMS.keys() - {"choice"})], ids=str)
def test_gradients_match_finite_differences_in_both_parts(name):
    parts = RNG.standard_normal((4 if name in BINARY else 2, 5, 3))
    with tr.settings(device="reference"):
        check_gradients(as_real(PROGRAMS.get(name) or getattr(tr, name)), *parts, order=2)


def test_a_gradient_points_uphill_as_in_pytorch():
    z = tr.asarray([3 + 4j])
    z.requires_grad = True
    (abs(z) ** 2).sum().backward()
    assert_close(z.grad, [6 + 8j])


def test_a_host_function_takes_and_gives_complex_arrays():
    z = normal(4, 6)
    assert_close(
        tr.host_call(np.fft.fft, tr.asarray(z).T * 2, shape=(6, 4), dtype=z.dtype), np.fft.fft(z.T * 2)
    )


def test_a_host_function_that_is_declared_real_loses_no_imaginary_part():
    with pytest.raises(TypeError, match="returned complex128, not the declared float64"):
        tr.host_call(np.fft.fft, np.ones(2), shape=(2,), dtype=tr.float64).numpy()


def test_the_bits_do_not_depend_on_how_small_work_is_done():
    a, b = tr.asarray(normal(100, dtype=np.complex64)), tr.asarray(normal(100, dtype=np.complex64))
    with tr.settings(compile="auto"):
        stepped = (abs(tr.sqrt(a * b / b)) + a).numpy()
    assert_array_equal(stepped, abs(tr.sqrt(a * b / b)) + a)


def test_a_real_tensor_has_no_imaginary_part_to_write():
    with pytest.raises(ValueError, match="imaginary part of a real tensor"):
        tr.ones(2).imag = 1


def test_parts_are_views():
    z = tr.asarray([1 + 2j, 3 + 4j])
    imaginary = z.imag
    z.real[0] = 4
    z.real += tr.asarray([1, 0])
    z *= 2
    imaginary[1] = 0
    assert (z.tolist(), imaginary.tolist()) == ([10 + 4j, 6], [4, 0])


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (lambda: tr.asarray([1, 2j]), tr.complex64),
        (lambda: tr.asarray(np.ones(1, complex)), tr.complex128),
        (lambda: tr.ones(1, tr.float64) * 1j, tr.complex128),
        (lambda: tr.ones(1, tr.float16) * 1j, tr.complex64),
        (lambda: tr.arange(2) + 1j, tr.complex64),
        (lambda: tr.ones(1, tr.complex64) + tr.ones(1, tr.float64), tr.complex128),
        (lambda: abs(tr.ones(1, complex)), tr.float32),
        (lambda: tr.linspace(0, 1j, 3), tr.complex64),
    ],
)
def test_dtypes_promote_as_the_standard_says(value, dtype):
    assert value().dtype == dtype


@pytest.mark.parametrize(
    "call",
    [tr.max, tr.argmax, tr.floor, lambda z: z < 1, lambda z: z.astype(tr.float32), lambda z: z % 2, float],
)
def test_what_needs_an_order_is_refused_and_no_part_is_dropped(call):
    with pytest.raises(TypeError, match=r"tr\.real, tr\.imag or tr\.abs"):
        call(tr.asarray([1j, 2]))
