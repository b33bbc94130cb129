"""Determinants."""

from dataclasses import dataclass

import numpy as np

from treadle._graph.complex_numbers import conjugate, real
from treadle._graph.dtypes import is_complex
from treadle._graph.elementwise import EQUAL, cast, where
from treadle._graph.linalg.failures import attempted, on_finite
from treadle._graph.linalg.matrices import adjoint, as_row, as_scale, diagonal, on_diagonal, real_part, times
from treadle._graph.linalg.solvers import Inverse
from treadle._graph.linalg.spectra import Singular
from treadle._graph.movement import narrow, positions, reshape
from treadle._graph.node import Gradients, Node, Signature
from treadle._graph.reduction import Reduce, total
from treadle._graph.routines import Routine
from treadle._storage import Array


@dataclass(frozen=True)
class Determinant(Routine):
    def infer(self, a: Node) -> Signature:
        return a.shape[:-2], a.dtype

    def compute(self, a: Array) -> Array:
        return np.asarray(np.linalg.det(a))

    def gradient(self, g: Node, result: Node, a: Node) -> Gradients:
        return [as_scale(g) * adjoint(Adjugate(self.caller)(a))]


@dataclass(frozen=True)
class Adjugate(Routine):
    """The determinant times the inverse. Being a polynomial, it is finite for a singular matrix too."""

    def infer(self, a: Node) -> Signature:
        return a.shape, a.dtype

    def compute(self, a: Array) -> Array:
        determinant = np.asarray(np.linalg.det(a))[..., None, None]
        result: Array = determinant * attempted(self.caller, None, np.linalg.inv, a)
        lost = (~np.isfinite(result) | (abs(determinant) < np.finfo(a.dtype).tiny)).any((-2, -1))
        if lost.any():
            result[lost] = on_finite(self.caller, _adjugate_by_svd, a[lost])
        return result

    def gradient(self, g: Node, result: Node, a: Node) -> Gradients:
        """In the bases of the singular vectors it needs only products of the values, and so no inverse."""
        svd = Singular(self.caller)
        values, u, v = svd.unpacked(svd(a), a)
        cube = values.shape[-1:] * 3
        i, j, k = (positions(cube, axis) for axis in range(3))
        factors = where(EQUAL(k, i) | EQUAL(k, j), 1, as_row(as_row(real(values))))
        others = cast(reshape(Reduce("multiply", (a.ndim,))(factors), a.shape), a.dtype)
        inner = times(adjoint(v), g, u)
        traces = total(others * diagonal(inner), (a.ndim - 1,))
        inner = where(on_diagonal(inner), traces, 0) - others * inner
        phase = Determinant(self.caller)(times(v, adjoint(u)))
        return [as_scale(phase) * times(u, inner, adjoint(v))]


def _adjugate_by_svd(a: Array) -> Array:
    u, s, vh = np.linalg.svd(a)
    others = np.where(np.eye(s.shape[-1], dtype=bool), 1, s[..., None, :]).prod(-1)
    phase = np.asarray(np.linalg.det(u @ vh))[..., None, None]
    return np.asarray(phase * ((u * others[..., None, :]) @ vh).conj().mT)


@dataclass(frozen=True)
class LogDeterminant(Routine):
    """The sign, and then the logarithm of the magnitude, along a last axis."""

    def infer(self, a: Node) -> Signature:
        return (*a.shape[:-2], 2), a.dtype

    def compute(self, a: Array) -> Array:
        return np.stack(np.linalg.slogdet(a), axis=-1)

    def gradient(self, g: Node, result: Node, a: Node) -> Gradients:
        for_sign, for_logarithm = (narrow(g, g.ndim - 1, range(n, n + 1)) for n in (0, 1))
        scale = real_part(for_logarithm)
        if is_complex(a.dtype):  # the sign can only turn, which is the logarithm's imaginary part
            turn = for_sign * conjugate(narrow(result, g.ndim - 1, range(1)))
            scale = scale + (turn - real_part(turn))
        return [as_row(scale) * adjoint(Inverse(self.caller, strict=False)(a))]
