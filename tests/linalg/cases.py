"""A call of each function, written for either library, with the shapes of its arguments at a size `n`.

Each result is unique, so a factorization's vectors appear only in forms that their phases cancel from.
"""

import math

import numpy as np


def adjoint(a):
    return a.mT.conj()


def hermitian(a):
    return a + adjoint(a)


def definite(xp, a):
    return a @ adjoint(a) + xp.eye(a.shape[-1], dtype=a.dtype)


def power(x):
    return (x * x.conj()).real


def cholesky_solve(xp, a, b):
    solve = getattr(xp, "cholesky_solve", None) or xp.linalg.cholesky_solve
    return solve(b, xp.linalg.cholesky(definite(xp, a), upper=True), upper=True)


def svd(xp, a, full):
    u, s, vh = xp.linalg.svd(a, full_matrices=full)
    return s, power(u[..., :2]), power(vh[..., :2, :]), u[..., :1] @ vh[..., :1, :]


def eigh(xp, a, triangle):
    values, vectors = xp.linalg.eigh(hermitian(a), UPLO=triangle)
    return values, vectors[..., :1] @ adjoint(vectors[..., :1])


def eig(xp, a):
    values, vectors = xp.linalg.eig(a)
    return (vectors * values[..., None, :]) @ adjoint(vectors), xp.exp(xp.linalg.eigvals(a)).sum(-1)


def square(n):
    return [(2, n, n)]


def tall(n):
    return [(2, n + 2, n)]


def wide(n):
    return [(2, n, n + 2)]


def system(n):
    return [(2, n, n), (3, 1, n, 2)]


def vector_norms(xp, a):
    return [xp.linalg.vector_norm(a, order, -1) for order in (2, 1, 3, 0.5, -1.5, math.inf, -math.inf)]


def matrix_norms(xp, a):
    return [xp.linalg.matrix_norm(a, order) for order in ("fro", "nuc", 1, -1, 2, -2, math.inf, -math.inf)]


CASES = {
    "cholesky": (lambda xp, a: xp.linalg.cholesky(definite(xp, a)), square),
    "cholesky upper": (lambda xp, a: xp.linalg.cholesky(definite(xp, a), upper=True), square),
    "cholesky_solve": (cholesky_solve, system),
    "inv": (lambda xp, a: xp.linalg.inv(a), square),
    "solve": (lambda xp, a, b: xp.linalg.solve(a, b), system),
    "solve a vector": (lambda xp, a, b: xp.linalg.solve(a, b), lambda n: [(2, n, n), (n,)]),
    "solve on the right": (lambda xp, a, b: xp.linalg.solve(a, b.mT, left=False), system),
    "solve_triangular": (lambda xp, a, b: xp.linalg.solve_triangular(a, b, upper=False), system),
    "solve_triangular unit": (
        lambda xp, a, b: xp.linalg.solve_triangular(a, b.mT, upper=False, left=False, unitriangular=True),
        system,
    ),
    "det": (lambda xp, a: xp.linalg.det(a), square),
    "slogdet": (lambda xp, a: tuple(xp.linalg.slogdet(a)), square),
    "qr tall": (lambda xp, a: tuple(xp.linalg.qr(a)), tall),
    "qr wide": (lambda xp, a: tuple(xp.linalg.qr(a, mode="complete")), wide),
    "svd square": (lambda xp, a: svd(xp, a, True), square),
    "svd tall": (lambda xp, a: svd(xp, a, False), tall),
    "svd wide": (lambda xp, a: svd(xp, a, True), wide),
    "svdvals": (lambda xp, a: xp.linalg.svdvals(a), wide),
    "eigh": (lambda xp, a: eigh(xp, a, "U"), square),
    "eigvalsh": (lambda xp, a: xp.linalg.eigvalsh(hermitian(a)), square),
    "eig": (eig, square),
    "pinv tall": (lambda xp, a: xp.linalg.pinv(a), tall),
    "pinv wide": (lambda xp, a: xp.linalg.pinv(a), wide),
    "pinv of low rank": (lambda xp, a: xp.linalg.pinv(a @ a.mT, rtol=1e-10), tall),
    "lstsq": (lambda xp, a, b: xp.linalg.lstsq(a, b).solution, lambda n: [*tall(n), (2, n + 2, 2)]),
    "vector_norm": (vector_norms, wide),
    "matrix_norm": (matrix_norms, wide),
    "norm": (lambda xp, a: (xp.linalg.norm(a), xp.linalg.norm(a, 1, (2, 0), True)), wide),
    "cond": (lambda xp, a: (xp.linalg.cond(a), xp.linalg.cond(a, -2)), square),
    "cross": (lambda xp, a, b: xp.linalg.cross(a, b), lambda n: [(n, 3), (1, 3)]),
    "matrix_power": (lambda xp, a: [xp.linalg.matrix_power(a, n) for n in (-2, 1, 5)], square),
    "matrix_exp": (lambda xp, a: xp.linalg.matrix_exp(a), square),
    "multi_dot": (lambda xp, *arrays: xp.linalg.multi_dot(arrays), lambda n: [(n, 2), (2, n), (n,)]),
    "tensorinv": (lambda xp, a: xp.linalg.tensorinv(a), lambda n: [(2, n, 2 * n)]),
    "tensorsolve": (lambda xp, a, b: xp.linalg.tensorsolve(a, b), lambda n: [(2 * n, n, 2), (2 * n,)]),
}


def draw(shapes, dtype, seed=0):
    source = np.random.default_rng(seed)
    parts = [source.normal(size=(2, *shape)) for shape in shapes]
    return [np.asarray(re + 1j * im if np.dtype(dtype).kind == "c" else re, dtype) for re, im in parts]
