"""Every primitive, in NumPy. Sums are carried in float64."""

import contextvars
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from treadle._backends.reference.elementwise import convert, elementwise, on_complex
from treadle._errors import DTypeError, ShapeError, out_of_bounds
from treadle._graph import dtypes
from treadle._graph.absorbing import AbsorbingMultiply
from treadle._graph.complex_numbers import Complex, OnComplex, Part
from treadle._graph.composite import Composite
from treadle._graph.convolution import Conv, ConvTranspose, ConvWeightGradient
from treadle._graph.dtypes import DType
from treadle._graph.elementwise import Bitcast, Cast, Elementwise, Where
from treadle._graph.host import HostCall
from treadle._graph.indexing import CheckIndex, Gather, Scatter
from treadle._graph.matmul import Matmul
from treadle._graph.movement import (
    After,
    Broadcast,
    Concat,
    Iota,
    Reshape,
    Slice,
    Transpose,
    Update,
    as_slices,
)
from treadle._graph.node import Operation, Shape, Sizes, placeholder
from treadle._graph.reduction import ArgSort, Reduce, Scan, Sort, identity
from treadle._graph.walk import topological
from treadle._graph.windows import Unfold, Window
from treadle._storage import Array

# Kernels overflow in silence, so NumPy must too. Entering a context is far cheaper than `np.errstate`.
QUIET = contextvars.Context()
QUIET.run(np.seterr, all="ignore")


def compute(operation: Operation, inputs: Sequence[Array], dtype: DType) -> Array:
    """The operation's result, which may be a view of an input."""
    if isinstance(operation, HostCall):
        return _host_call(operation, inputs)
    return QUIET.copy().run(lambda: np.asarray(_compute(operation, *inputs), dtype))


def _host_call(call: HostCall, inputs: Sequence[Array]) -> Array:
    views = [np.broadcast_to(x, x.shape) for x in inputs]  # read-only
    result = np.asarray(call.function(*views))
    if dtypes.is_complex(result.dtype) and not dtypes.is_complex(call.dtype):
        raise DTypeError(f"host_call: the function returned {result.dtype}, not the declared {call.dtype}")
    result = np.asarray(result, call.dtype)
    if result.shape != call.shape:
        raise ShapeError(
            f"host_call: the function returned shape {result.shape}, not the declared {call.shape}"
        )
    return result


@functools.singledispatch
def _compute(operation: Operation, *inputs: Array) -> Any:
    raise NotImplementedError(operation.name)


rule_for = _compute.dispatch
"""The function behind `compute`, by the type of operation. It must run in the context QUIET."""

_compute.register(Elementwise, elementwise)
_compute.register(OnComplex, lambda on, *operands: on_complex(on.row, *operands))
_compute.register(Part, lambda part, z: z.imag if part.imaginary else z.real)
_compute.register(Where, lambda _, condition, a, b: np.where(condition, a, b))
_compute.register(Cast, lambda cast, x: convert(x, cast.dtype))
_compute.register(Bitcast, lambda cast, x: x.view(cast.dtype))
_compute.register(Iota, lambda iota: np.arange(iota.size))
_compute.register(Sizes, lambda sizes: np.reshape(sizes.values, sizes.shape))
_compute.register(Reshape, lambda reshape, x: x.reshape(reshape.shape))
_compute.register(Transpose, lambda transpose, x: x.transpose(transpose.axes))
_compute.register(Broadcast, lambda broadcast, x: np.broadcast_to(x, broadcast.shape))
_compute.register(Slice, lambda part, x: x[as_slices(part.region)])
_compute.register(After, lambda _, x, other: x)
_compute.register(Concat, lambda concat, *parts: np.concatenate(parts, concat.axis))
_compute.register(Gather, lambda _, x, *indices: x[indices])
_compute.register(
    Scan, lambda scan, x: getattr(np, scan.kind).accumulate(_wide(x), scan.axis, _wide(x).dtype)
)
_compute.register(Sort, lambda sort, x: np.sort(_sortable(x), sort.axis, kind="stable"))
_compute.register(ArgSort, lambda sort, x: np.argsort(_sortable(x), sort.axis, kind="stable"))


def _wide(x: Array) -> Array:
    return x.astype(_widest(x.dtype), copy=False)


def _widest(dtype: DType) -> DType:
    return dtypes.promote(dtype, dtypes.float64) if dtypes.is_inexact(dtype) else dtype


def _sortable(x: Array) -> Array:
    return x.astype(dtypes.accumulator(x.dtype), copy=False)  # NumPy misplaces the NaNs of bfloat16


@_compute.register
def _complex(_: Complex, re: Array, im: Array) -> Array:
    return np.stack(np.broadcast_arrays(re, im), axis=-1).copy().view(dtypes.COMPLEX_OF[re.dtype])[..., 0]


@_compute.register
def _matmul(matmul: Matmul, a: Array, b: Array) -> Any:
    a, b = _wide(a), _wide(b)
    result = a @ b
    if not matmul.absorbing or not np.isnan(result).any():
        return result
    times = AbsorbingMultiply(matmul.absorbing)
    return sum(_composite(times, a[..., k, None], b[..., k, None, :]) for k in range(a.shape[-1]))


@_compute.register
def _composite(composite: Composite, *inputs: Array) -> Array:
    stand_ins = [placeholder(x.shape, x.dtype) for x in inputs]
    values = dict(zip(stand_ins, inputs, strict=True))
    result = composite.expand(*stand_ins)
    for node in topological([result]):
        if node.buffer:
            values[node] = node.buffer.array
        elif node not in values:
            values[node] = compute(node.operation, [values[x] for x in node.inputs], node.dtype)
    return values[result]


@_compute.register
def _update(update: Update, x: Array, values: Array) -> Array:
    result = x.copy()
    result[as_slices(update.region)] = values
    return result


@_compute.register
def _check_index(check: CheckIndex, index: Array) -> Array:
    wrong = (index >= check.extent) | (index < (-check.extent if check.wrap else 0))
    if wrong.any():
        raise out_of_bounds(int(index[wrong][0]), check.extent)
    index = index.astype(np.int64)
    return np.where(index < 0, index + check.extent, index)


@_compute.register
def _scatter(scatter: Scatter, x: Array, values: Array, *indices: Array) -> Array:
    if scatter.kind == "set":
        result = x.copy()
        # NumPy visits the indices in memory order, so row-major copies make the last write win.
        result[tuple(index.copy() for index in np.broadcast_arrays(*indices))] = values.copy()
    else:
        result = x.astype(dtypes.accumulator(x.dtype))
        getattr(np, scatter.kind).at(result, indices, values.astype(result.dtype))
    return result


@_compute.register
def _reduce(reduce: Reduce, x: Array) -> Any:
    start = identity(reduce.kind, x.dtype)
    return getattr(np, reduce.kind).reduce(x, reduce.axes, _widest(x.dtype), keepdims=True, initial=start)


@_compute.register
def _unfold(unfold: Unfold, x: Array) -> Array:
    window = unfold.window
    patches: Any = np.lib.stride_tricks.sliding_window_view(x, window.span, tuple(range(-window.rank, 0)))
    return np.asarray(patches[(..., *(slice(None, None, step) for step in window.stride + window.dilation))])


def _taps(window: Window, image: Shape) -> Iterator[tuple[Any, Any, Any]]:
    """For each tap: its index in the weight, the part of the image it reads, and the outputs it feeds."""
    places = window.places("conv", image)
    for tap in window.taps():
        reads, feeds = [], []
        for axis, size in enumerate(image[2:]):
            first, step = tap[axis] * window.dilation[axis] - window.padding[axis][0], window.stride[axis]
            inside = range(places[axis])[max(-(first // step), 0) : max(-((first - size) // step), 0)]
            reads.append(range(first + inside.start * step, first + inside.stop * step, step))
            feeds.append(inside)
        yield (..., *tap), (..., *as_slices(tuple(reads))), (..., *as_slices(tuple(feeds)))


def _grouped(x: Array, axis: int, groups: int) -> Array:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


@_compute.register
def _conv(conv: Conv, x: Array, weight: Array) -> Array:
    x, weight = _wide(x), _wide(weight)
    y = np.zeros(conv.output_shape(x.shape, weight.shape), x.dtype)
    xs, weights, ys = (
        _grouped(x, 1, conv.groups),
        _grouped(weight, 0, conv.groups),
        _grouped(y, 1, conv.groups),
    )
    for tap, read, fed in _taps(conv.window, x.shape):
        ys[fed] += np.einsum("ngc...,goc->ngo...", xs[read], weights[tap], optimize=True)
    return y


@_compute.register
def _conv_transpose(adjoint: ConvTranspose, y: Array, weight: Array) -> Array:
    y, weight, groups = _wide(y), _wide(weight), adjoint.conv.groups
    x = np.zeros((len(y), weight.shape[1] * groups, *adjoint.spatial), y.dtype)
    xs, weights, ys = _grouped(x, 1, groups), _grouped(weight, 0, groups), _grouped(y, 1, groups)
    for tap, read, fed in _taps(adjoint.conv.window, x.shape):
        xs[read] += np.einsum("ngo...,goc->ngc...", ys[fed], weights[tap], optimize=True)
    return x


@_compute.register
def _conv_weight_gradient(adjoint: ConvWeightGradient, x: Array, y: Array) -> Array:
    x, y, conv = _wide(x), _wide(y), adjoint.conv
    weight = np.zeros((y.shape[1], x.shape[1] // conv.groups, *conv.window.size), x.dtype)
    xs, weights, ys = (
        _grouped(x, 1, conv.groups),
        _grouped(weight, 0, conv.groups),
        _grouped(y, 1, conv.groups),
    )
    for tap, read, fed in _taps(conv.window, x.shape):
        products = np.einsum("ngc...,ngo...->goc...", xs[read], ys[fed], optimize=True)
        weights[tap] = products.sum(tuple(range(3, products.ndim)))
    return weight
