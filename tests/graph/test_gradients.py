"""Every operation's derivative, against finite differences of its compiled value."""

import numpy as np
import pytest

import treadle as tr
from treadle._graph import composites, elementwise, movement, reduction
from treadle._graph.absorbing import AbsorbingMultiply
from treadle._graph.convolution import Conv, ConvTranspose, ConvWeightGradient
from treadle._graph.indexing import Gather, Scatter
from treadle._graph.linalg.spectra import Values
from treadle._graph.matmul import Matmul
from treadle._graph.node import Operation
from treadle._graph.routines import Routine
from treadle._graph.windows import Pool, Unfold, Window
from treadle._tensor.dispatch import apply
from treadle.testing import check_gradients

RNG = np.random.default_rng(0)
WINDOW = Window((3, 2), (2, 1), (1, 2), ((1, 0), (1, 2)))
CONV = Conv(WINDOW, groups=2)
REPEATS = np.array([[2, 0], [2, 1]])
BINARY = "add subtract multiply divide floor_divide remainder fmod pow maximum minimum atan2 hypot logaddexp"


def distinct(*shape):
    """Values between 0.1 and 0.9 that are far enough apart for no tie or step to be near."""
    size = int(np.prod(shape))
    return (0.1 + 0.8 * (RNG.permutation(size) + RNG.uniform(0.3, 0.7, size)) / size).reshape(shape)


def with_zero(x, *places):
    x.flat[list(places)] = 0
    return x


def elementwise_case(name):
    if name in [*BINARY.split(), "at_least", "at_most", "copysign", "nextafter"]:
        return elementwise.TABLE[name], distinct(2, 3), distinct(3)
    return elementwise.TABLE[name], distinct(5) + (name == "acosh")


CASES = [
    *(
        elementwise_case(name)
        for name, row in elementwise.TABLE.items()
        if tr.float64 in row.accepts and row.result is None
    ),
    (elementwise.RELU, distinct(6) - 0.5),
    (elementwise.ABS, distinct(6) - 0.5),
    (elementwise.Where(), np.array([True, False, True]), distinct(2, 3), distinct(2, 1)),
    (elementwise.Cast(tr.float64), distinct(3)),
    (movement.Reshape((3, 2)), distinct(2, 3)),
    (movement.Transpose((2, 0, 1)), distinct(2, 3, 2)),
    (movement.Broadcast((2, 3, 2)), distinct(3, 1)),
    (movement.Slice((range(1, 3), range(4, -1, -2))), distinct(3, 5)),
    (movement.Update((range(1, 3), range(4, -1, -2))), distinct(3, 5), distinct(2, 3)),
    (movement.Concat(1), distinct(2, 1), distinct(2, 3)),
    (movement.After(), distinct(2, 3), distinct(2)),
    (Gather(), distinct(3, 2), REPEATS),
    *(
        (Scatter(kind), distinct(3, 2), distinct(2, 2, 2), REPEATS)
        for kind in ("set", "add", "multiply", "maximum", "minimum")
    ),
    (Scatter("multiply"), distinct(3, 2), with_zero(distinct(2, 2, 2), 0, 1, 5), REPEATS),
    *(
        (reduction.Reduce(kind, (0, 2)), distinct(2, 3, 2))
        for kind in ("add", "multiply", "maximum", "minimum")
    ),
    (reduction.Reduce("multiply", (1,)), with_zero(distinct(3, 3), 0, 3, 4)),
    (reduction.Scan("add", 0), distinct(4, 2)),
    (reduction.Scan("multiply", 1), with_zero(distinct(3, 4), 1, 4, 6)),
    (reduction.Sort(0), distinct(4, 2)),
    (Matmul(), distinct(2, 1, 3, 2), distinct(3, 2, 4)),
    (Matmul(), distinct(2, 3, 2), distinct(2, 4)),
    (Matmul("left"), with_zero(distinct(2, 3, 2), 1), distinct(2, 4)),
    (composites.MaskedScores(), distinct(2, 3, 2), distinct(2, 4)),
    (AbsorbingMultiply("left"), with_zero(distinct(2, 3), 1), distinct(3)),
    (CONV, distinct(2, 4, 5, 3), distinct(4, 2, 3, 2)),
    (ConvTranspose(CONV, (5, 3)), distinct(1, 4, 2, 4), distinct(4, 1, 3, 2)),
    (ConvWeightGradient(CONV), distinct(1, 2, 5, 3), distinct(1, 4, 2, 4)),
    (Unfold(WINDOW.unpadded), distinct(2, 6, 4)),
    (Pool("add", WINDOW), distinct(1, 2, 5, 3)),
    (Pool("maximum", WINDOW), distinct(1, 2, 5, 3)),
    (composites.Softmax(0), distinct(3, 2)),
    (composites.MaskedSoftmax(1), distinct(2, 3)),
    (composites.LogSoftmax(1), distinct(2, 3)),
    (composites.Linear(), distinct(2, 3, 2), distinct(4, 2), distinct(4)),
    (composites.Normalize((0, 2), 1e-2), distinct(2, 2, 3)),
    (composites.Normalize((1,), 1e-2, centre=False), distinct(2, 3)),
    (composites.MaskGradient(), distinct(3), np.array(True)),
    (composites.Length(), distinct(3)),
    (composites.BinaryCrossEntropy(), distinct(3), distinct(3)),
    (composites.Gelu(), distinct(4) * 4 - 2),
    (composites.Gelu(approximate=True), distinct(4) * 4 - 2),
    (composites.Attention(0.7, causal=True), distinct(2, 3, 2), distinct(2, 4, 2), distinct(2, 4, 3)),
    (composites.Attention(0.7), distinct(3, 2), distinct(4, 2), distinct(4, 3), distinct(4)),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0].name)
def test_gradient_matches_finite_differences(case):
    operation, *operands = case
    check_gradients(lambda *tensors: apply(operation, *map(tr.asarray, tensors)), *operands)


def test_every_operation_with_a_gradient_has_a_case():
    def descendants(kind):
        return [kind, *(found for child in kind.__subclasses__() for found in descendants(child))]

    # Routines and their values have cases in tests/linalg and tests/fft. A forest's rule gives no gradient.
    kinds = [x for x in descendants(Operation) if not issubclass(x, Routine | Values)]
    names = {x.__name__ for x in kinds if "gradient" in vars(x) and "_graph" in x.__module__}
    # Those on complex values have their cases beside the pass that spells them.
    assert names - {"Operation", "Composite", "Complex", "Part", "OnComplex", "Forest"} <= {
        type(case[0]).__name__ for case in CASES
    }
