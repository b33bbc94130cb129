"""Calling one jitted function at many sizes."""

import numpy as np

import treadle as tr
from tests.tensor.retraces import traces
from treadle._tensor import trees
from treadle.testing import assert_close


def is_real(x):
    return type(x) is tr.Tensor and tr.isdtype(x.dtype, "real floating")


def with_gradients(function):
    """It also gives the gradients, in all real arguments, of a loss on its results."""

    def both(*args):
        leaves, outline = trees.flatten(args)
        leaves = [tr.asarray(x).detach().copy() if is_real(x) else x for x in leaves]
        for x in filter(is_real, leaves):
            x.requires_grad = True
        results = function(*trees.unflatten(outline, leaves))
        taped = [y for y in trees.flatten(results)[0] if is_real(y) and y.requires_grad]
        if taped:
            sum(tr.sin(y).sum() for y in taped).backward()
        return trees.map_leaves(lambda y: y.detach() if is_real(y) else y, results), [
            x.grad for x in filter(is_real, leaves)
        ]

    return both


def bits(tree):
    leaves = trees.flatten(tree)[0]
    return [
        (x.shape, x.dtype, x.numpy().tobytes()) if isinstance(x, tr.Tensor) else (type(x), x) for x in leaves
    ]


def traces_for(function, calls):
    """How many traces the calls take. Each must give the bits of a trace of its own, and the plain result."""
    jitted = tr.jit(function)
    for args in calls:
        args = trees.map_leaves(lambda x: tr.asarray(x) if isinstance(x, np.ndarray) else x, args)
        results = []
        for version in (jitted, tr.jit(function), function):
            tr.random.seed(0)
            results.append(version(*args))
        assert bits(results[0]) == bits(results[1])
        assert_close(results[0], results[2])
    return traces(jitted)
