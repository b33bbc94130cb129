"""A function as a map from flat lists of arrays, which is how every check sees it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

import treadle as tr
from treadle._errors import ArgumentError
from treadle._graph.dtypes import float64, is_complex, is_inexact, promote
from treadle._storage import Array
from treadle._tensor import trees
from treadle.testing._close import is_array, to_numpy
from treadle.testing._failures import noting


class Call:
    """A function with its inputs. The *variables* are the float and complex arrays among those, at any depth.

    `adopt` turns a NumPy array into what the function takes. Every run gets new arrays and the same random
    draws, so a function may write to its arguments, or use dropout.
    """

    def __init__(
        self, function: Callable[..., Any], inputs: Sequence[Any], adopt: Callable[[Array], Any] = tr.asarray
    ) -> None:
        self._function, self._adopt = function, adopt
        self._inputs = _as_numpy(tuple(inputs))
        self._random_state = tr.random.get_state()
        self.variables: list[Array] = floats(self._inputs)
        self.names = [
            f"input {position}" + (f", array {number}" if isinstance(item, list | tuple | dict) else "")
            for position, item in enumerate(self._inputs)
            for number in range(len(floats(item)))
        ]

    def __call__(self, variables: Sequence[Any]) -> Any:
        """The function's own result, for variables that are already of its kind."""
        given = iter(variables)

        def argument(x: Any) -> Any:
            return next(given) if _is_float_array(x) else self._adopt(x) if is_array(x) else x

        tr.random.set_state(self._random_state)
        return self._function(*trees.map_leaves(argument, self._inputs))

    def values(self, variables: Sequence[Array]) -> Any:
        """The result, with NumPy arrays in and out."""
        result = self([self._adopt(x) for x in variables])
        tr.eval(result)
        return _as_numpy(result)

    def pull_back(self, variables: Sequence[Any], cotangents: Sequence[Any]) -> list[tr.Tensor]:
        """The gradient of the float results, weighted by `cotangents`, by Treadle's autograd."""

        def loss(tensors: list[tr.Tensor]) -> Any:
            return weighted(floats(self(tensors)), cotangents)

        gradients: list[tr.Tensor] = tr.grad(loss)(list(variables))
        return gradients

    def gradients(self, variables: Sequence[Array], cotangents: Sequence[Array]) -> list[Array]:
        found = self.pull_back(variables, cotangents)
        tr.eval(found)
        return [x.numpy() for x in found]

    def noted(self, label: str) -> AbstractContextManager[None]:
        return noting(label, **{f"input {position}": x for position, x in enumerate(self._inputs)})


def _as_numpy(tree: Any) -> Any:
    return trees.map_leaves(lambda x: to_numpy(x) if is_array(x) else x, tree)


def _is_float_array(x: Any) -> bool:
    if hasattr(x, "is_floating_point"):
        return bool(x.is_floating_point() or x.is_complex())
    return is_array(x) and is_inexact(x.dtype)


def floats(tree: Any) -> list[Any]:
    return [x for x in trees.flatten(tree)[0] if _is_float_array(x)]


def weighted(results: Sequence[Any], cotangents: Sequence[Any]) -> Any:
    """The real loss whose gradient in the results is the cotangents, in any library's arrays."""
    return sum((y * g.conj()).real.sum() for y, g in zip(results, cotangents, strict=True))


def doubled(arrays: Sequence[Array]) -> list[Array]:
    """In float64 or complex128."""
    return [x.astype(promote(x.dtype, float64)) for x in arrays]


def uneven(source: np.random.Generator, like: Array, low: float, high: float) -> Array:
    """Of both signs, with parts whose magnitudes are between the bounds."""

    def part() -> Array:
        return np.asarray(source.uniform(low, high, like.shape) * source.choice([-1, 1], like.shape))

    return np.asarray(part() + 1j * part() if is_complex(like.dtype) else part(), like.dtype)


def cotangents_for(result: Any) -> list[Array]:
    """Uneven weights of both signs, since a plain sum hides any mistake that only moves gradients about."""
    source = np.random.default_rng(0)
    return [uneven(source, y, 0.5, 1.5) for y in floats(result)]


def require_results(name: str, result: Any) -> None:
    if all(x is None for x in trees.flatten(result)[0]):
        raise ArgumentError(f"{name}: the function returned {result!r}, so there is nothing to compare")
