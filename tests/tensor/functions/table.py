"""One or more calls of every public array function. `test_table.py` runs each check on each of them."""

import math
from dataclasses import dataclass, field

import array_api_strict as strict
import numpy as np
from scipy import special

import treadle as tr

source = np.random.default_rng(0)


def reals(*shape, low=-2.0, high=2.0):
    """Distinct values, far enough apart that a small step crosses no tie or kink."""
    count = math.prod(shape)
    places = (source.permutation(count) + source.uniform(0.3, 0.7, count)) / max(count, 1)
    return (low + places * (high - low)).reshape(shape)


def wholes(*shape, low=0, high=4):
    return source.integers(low, high, shape)


@dataclass(eq=False)
class Row:
    name: str
    args: tuple
    kwargs: dict = field(default_factory=dict)
    oracle: object = None
    """By default, NumPy's function of the same name."""
    standard: bool = True
    """Whether array-api-strict can take these arguments, if it has the function."""

    def ours(self, *args):
        return getattr(tr, self.name)(*args, **self.kwargs)

    def reference(self, *args):
        return (self.oracle or getattr(np, self.name))(*args, **self.kwargs)


ROWS = []


def row(names, *args, oracle=None, standard=True, **kwargs):
    ROWS.extend(Row(name, args, kwargs, oracle, standard) for name in names.split())


def by_strict(name):
    def oracle(*args, **kwargs):
        return np.from_dlpack(getattr(strict, name)(*map(strict.asarray, args), **kwargs))

    return oracle


def sorted_unique(*parts):
    def oracle(x):
        found = np.unique(x, return_index=True, return_inverse=True, return_counts=True)
        return [found[part] for part in parts] if len(parts) > 1 else found[parts[0]]

    return oracle


def top_k(x, k, axis=-1, largest=True):
    indices = np.argsort(-x if largest else x, axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, indices, axis), indices


def scatter_add(x, indices, values, axis=0):
    key = [slice(None)] * x.ndim if indices.ndim == 1 else list(np.indices(x.shape, sparse=True))
    key[axis] = indices
    np.add.at(x, tuple(key), values)
    return x


def one_hot(indices, classes, axis=-1):
    return np.moveaxis(np.eye(classes, dtype=np.float32)[indices], -1, axis)


vector, matrix, cube = reals(7), reals(3, 5), reals(2, 3, 4)
positive, unit = reals(3, 5, low=0.2, high=3), reals(3, 5, low=-0.9, high=0.9)
mask, ties = reals(3, 5) > 0, wholes(3, 5)
unusual = np.array([0.0, -0.0, 1.5, -2.0, np.inf, -np.inf, np.nan])

row(
    "abs asinh atan cbrt conj cos cosh exp expm1 negative positive real sign sin sinh square tanh",
    matrix,
)
row("imag", matrix, standard=False)
row("ceil floor round trunc", matrix)
row("round", matrix * 10, decimals=1, standard=False)
row("round", np.array([14, 15, 25, -36]), decimals=-1, standard=False)
row("acos asin atanh tan", unit)
row("log log10 log1p log2 reciprocal sqrt", positive)
row("acosh", positive + 1)
row("erf", matrix, oracle=special.erf)
row("sigmoid", matrix, oracle=special.expit)
row("rsqrt", positive, oracle=lambda x: x**-0.5)
row("add atan2 copysign hypot logaddexp maximum minimum multiply subtract", matrix, reals(5))
row("divide floor_divide fmod remainder", matrix, reals(5, low=1, high=3))
row("nextafter", matrix, reals(5))
row("pow", positive, reals(5))
for exponent in (-1, 0.5, 1, 2, 3, 2.5):
    row("pow", positive, exponent)
row("pow", 2.0, matrix)
row("clip", matrix, -1.0, 0.5)
row("clip", matrix, reals(5, low=-1, high=0), reals(3, 1, low=0, high=1), standard=False)
row("bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift", ties - 2, wholes(5))
row("bitwise_invert", ties)

row("equal greater greater_equal less less_equal not_equal", ties, wholes(5))
row("equal greater greater_equal less less_equal not_equal", unusual, unusual[:, None])
row("logical_and logical_or logical_xor", mask, mask[0])
row("logical_not", mask)
row("isfinite isinf isnan signbit", unusual)
row("isclose", unusual, unusual[:, None] + 1e-9, equal_nan=True)
row("allclose array_equal", matrix, matrix)
row("allclose array_equal", matrix, matrix + 1)

row("array asarray from_dlpack ones_like zeros_like", matrix)
row("empty_like", matrix, oracle=np.zeros_like)
row("full_like", matrix, 3)
row("astype", matrix * 3, np.dtype(np.int32), standard=False)
row("ones zeros", (2, 3), dtype=np.int16)
row("empty", (2, 3), oracle=lambda shape: np.zeros(shape, np.float32))
row("full", (2, 3), 7)
row("full", (2, 7), vector, standard=False)
row("arange", 5)
row("arange", 9, -3, -4, dtype=np.int8)
row("arange", 0.5, 2.0, 0.25, dtype=np.float32)
row("linspace", -1, 2, 7, dtype=np.float64)
row("linspace", 0, 10, 4, endpoint=False, dtype=np.int32)
row("eye", 3, 5, k=1, dtype=np.float32)
row("tril triu", cube, k=1)
row("meshgrid", vector, reals(2), reals(3))
row("meshgrid", vector, reals(2), indexing="ij")

row("reshape", cube, (4, -1))
row("matrix_transpose ravel transpose", cube)
row("permute_dims transpose", cube, (2, 0, -2))
row("swapaxes", cube, 0, -1)
row("moveaxis", cube, (0, 2), (1, 0))
row("expand_dims", matrix, axis=-2)
row("squeeze", cube[:1, :, :1], axis=(0, 2))
row("flip", cube, axis=(0, -1))
row("broadcast_to", matrix[:, :1], (2, 3, 4))
row("broadcast_arrays", matrix[:, :1], vector)
row("concat concatenate", [matrix, reals(3, 2), reals(3, 0)], axis=-1)
row("concat", [matrix, vector], axis=None)
row("stack", [matrix, positive], axis=1)
row("hstack vstack", [matrix, positive])
row("hstack vstack", [vector, reals(7)])
row("unstack", cube, axis=1)
row("split", cube, 2, axis=-1)
row("split", vector, [2, 2, -1])
row("split", vector, [5, 2])
row("roll", cube, (1, -6), axis=(1, 2))
row("roll", matrix, 4)
row("tile", matrix, (2, 1, 2))
row("repeat", matrix, 2, axis=0)
row("repeat", matrix, np.array([0, 2, 0, 3, 0]), axis=1)
row("pad", matrix, ((1, 0), (2, 3)), constant_values=1.5)
row("pad", matrix, 1, constant_values=((1, 2), (3, 4)))
for mode in ("edge", "reflect", "symmetric", "wrap"):
    row("pad", matrix, ((7, 8), (2, 0)), mode=mode)

row("max mean min prod std sum var", cube, axis=(0, -1))
row("max mean sum", matrix, keepdims=True)
row("std var", matrix, axis=1, correction=1)
row("logsumexp", cube * 300, axis=1, oracle=special.logsumexp)
row("logsumexp", cube, oracle=special.logsumexp)
row("all any count_nonzero", ties, axis=0)
row("cumulative_prod cumulative_sum", matrix, axis=1, include_initial=True)
row("cumprod cumsum", unit)
row("diff", matrix, n=2)
row("diff", ties, axis=0)

row("argmax argmin", matrix, axis=0)
row("argmax argmin", ties, keepdims=True)
row("where", mask, matrix, reals(5))
row("nonzero", ties)
row("where", ties, standard=False)
row("nan_to_num", unusual, posinf=9.0, neginf=-9.0)
row("searchsorted", np.sort(unusual), unusual[::-1])
row("searchsorted", np.sort(unusual), unusual[::-1], side="right")
row("argsort sort", matrix, axis=0)
row("sort", matrix, descending=True, oracle=by_strict("sort"))
row("argsort", ties, descending=True, oracle=by_strict("argsort"))
row("top_k", cube, 2, axis=1, oracle=top_k)
row("top_k", ties, 3, largest=False, oracle=top_k)
row("unique_all", ties, oracle=sorted_unique(0, 1, 2, 3))
row("unique_counts", ties, oracle=sorted_unique(0, 3))
row("unique_inverse", ties, oracle=sorted_unique(0, 2))
row("unique_values", matrix, oracle=sorted_unique(0))
row("unique", ties, return_counts=True)
row("isin", ties, np.array([3, -1, 1]))

row("take", cube, np.array([2, -1, 0]), axis=1)
row("take", matrix, ties, standard=False)
row("take_along_axis", matrix, wholes(3, 7, low=-5), axis=1)
row("scatter_add", matrix, np.array([1, 4, 1]), reals(3, 3), axis=1, oracle=scatter_add)
row("scatter_add", matrix, wholes(4, 5, high=3), reals(4, 5), oracle=scatter_add)
row("one_hot", ties, 4, axis=1, oracle=one_hot)
row("ravel_multi_index", (ties, wholes(5)), (4, 6))
row("ravel_multi_index", (ties - 2, wholes(5)), (3, 2), mode="wrap", order="F")
row("ravel_multi_index", (ties - 2, wholes(5)), (3, 2), mode="clip")
row("unravel_index", ties * 7, (2, 3, 4))

row("matmul", cube, reals(4, 5))
row("matmul", reals(3), cube)
row("matmul dot", cube, reals(4))
row("matmul dot vecdot outer", vector, reals(7))
row("dot", reals(5, 3), cube)
row("vecdot", cube, reals(3, 1), axis=-2)
row("tensordot", cube, reals(4, 5, 2), axes=((0, 2), (2, 0)))
row("tensordot", cube, reals(3, 4))
row("einsum", "bij,jk,ki->b", cube, reals(4, 5), reals(5, 3))
row("einsum", "ii...->...i", reals(3, 3, 2))
row("diagonal trace", cube, offset=-1, axis1=2, axis2=1)
row("diag", vector, k=-2)
row("diag", matrix, k=1)

# These take and give no tensors, or are not array functions, so they have tests of their own.
row("angle", reals(2, 3))

ELSEWHERE = {"complex", "polar", "checkpoint", "hessian", "jacobian", "jvp", "vmap"}
ELSEWHERE |= {
    *("__array_namespace_info__", "broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"),
    *("custom_gradient", "grad", "no_grad", "value_and_grad"),
    *("eval", "explain", "host_call", "jit", "load", "save", "settings", "stats"),
    *("scan", "while_loop"),
}
