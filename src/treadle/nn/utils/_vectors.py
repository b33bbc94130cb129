"""Parameters as one vector."""

from collections.abc import Iterable
from typing import Any

import treadle as tr
from treadle._errors import ShapeError
from treadle._tensor.tensor import Tensor


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """All their elements in a row. Gradients flow back through it."""
    return tr.concat([x.ravel() for x in parameters])


def vector_to_parameters(vec: Any, parameters: Iterable[Tensor]) -> None:
    """Write a vector like that of `parameters_to_vector` into the parameters."""
    targets, start = list(parameters), 0
    with tr.no_grad():
        vector, size = tr.asarray(vec, copy=True), sum(x.size for x in targets)
        if vector.shape != (size,):
            raise ShapeError(f"vector_to_parameters: got shape {vector.shape}, but they need {(size,)}")
        for x in targets:
            x[...] = vector[start : start + x.size].reshape(x.shape)
            start += x.size
