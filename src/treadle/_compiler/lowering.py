"""Choosing algorithms: from the graph's operations to those that have a kernel."""

from collections.abc import Sequence

from treadle._compiler import convolutions, narrow_weights, products, quantized
from treadle._compiler.loops import lower_body
from treadle._compiler.operations import Contiguous, Machine, Merge, Slide
from treadle._compiler.simplify import expand, share, simplify
from treadle._graph import dtypes
from treadle._graph.convolution import Conv, ConvTranspose, ConvWeightGradient
from treadle._graph.dtypes import DType
from treadle._graph.elementwise import BITWISE_AND, BITWISE_XOR, LEFT_SHIFT, NOT_EQUAL, Bitcast, cast, where
from treadle._graph.forest import Forest
from treadle._graph.indexing import Gather, Scatter, indices_along
from treadle._graph.loops import Loop
from treadle._graph.matmul import Matmul
from treadle._graph.movement import broadcast, move_axis, positions
from treadle._graph.node import Node
from treadle._graph.reduction import ArgSort, Reduce, Sort
from treadle._graph.sizes import late
from treadle._graph.walk import rebuild
from treadle._graph.windows import Pool, PoolArgMax


def lower(outputs: Sequence[Node], machine: Machine) -> list[Node]:
    def rule(node: Node) -> Node:
        operation = node.operation
        if isinstance(operation, Loop):
            return lower_body(node, simplify, lambda body: share(lower(body, machine)), machine.threads)
        if isinstance(operation, Pool | PoolArgMax) and operation.window.rank > 2:
            return rebuild([expand(node)], rule, node.inputs)[0]
        if isinstance(operation, Forest) and machine.accelerator:
            return rebuild([expand(node)], rule, node.inputs)[0]
        if isinstance(operation, Sort | ArgSort) and machine.accelerator:
            return _merge_sort(operation, *node.inputs)
        if isinstance(operation, Sort | ArgSort):
            x = cast(node.inputs[0], dtypes.accumulator(node.inputs[0].dtype))
            packs = (
                isinstance(operation, ArgSort)
                and x.dtype.itemsize <= 4
                and x.shape[operation.axis] <= 1 << 32
            )
            return _argsort(x, operation.axis) if packs else cast(operation(x), node.dtype)
        if isinstance(operation, Matmul | Conv | ConvTranspose | ConvWeightGradient):
            if exact := quantized.product(node, machine):
                return exact
            plain = operation == Matmul() and dtypes.accumulator(node.dtype) == dtypes.float32
            if plain and (narrow := narrow_weights.product(node.inputs[0], node.inputs[1], machine)):
                return cast(narrow, node.dtype)
            wide = [cast(x, _product_dtype(x.dtype)) for x in node.inputs]
            return cast(_product(node, wide[0], wide[1], machine), node.dtype)
        if isinstance(operation, Reduce | Scatter | Pool | PoolArgMax):
            wide = [cast(x, dtypes.accumulator(x.dtype)) for x in node.inputs]
            if isinstance(operation, Reduce | Scatter):
                return cast(operation(*wide), node.dtype) if node.dtype in dtypes.HALVES else node
            kind = operation.kind if isinstance(operation, Pool) else "argmax"
            return cast(convolutions.slide(Slide(kind, operation.window), *wide), node.dtype)
        return node

    return rebuild(outputs, rule)


def _merge_sort(operation: Sort | ArgSort, x: Node) -> Node:
    keys = Contiguous()(move_axis(x, operation.axis, -1))
    order = broadcast(positions(keys.shape, keys.ndim - 1), keys.shape)
    for doublings in range(late(int.bit_length)(keys.shape[-1] - 1)):
        order = Merge(1 << doublings)(keys, order)
    order = move_axis(order, -1, operation.axis)
    return order if isinstance(operation, ArgSort) else Gather()(x, *indices_along(order, operation.axis))


def _argsort(x: Node, axis: int) -> Node:
    """Sorting words of (key, position) is stable, and many times faster than an indirect sort."""
    if dtypes.is_float(x.dtype):
        bits = Bitcast(dtypes.int32)(x + 0.0)  # -0.0 ties with 0.0
        x = where(NOT_EQUAL(x, x), 2**31 - 1, where(bits < 0, BITWISE_XOR(bits, 2**31 - 1), bits))
    key = cast(x, dtypes.int64) - (1 << 31 if x.dtype == dtypes.uint32 else 0)
    return BITWISE_AND(Sort(axis)(LEFT_SHIFT(key, 32) | positions(x.shape, axis)), 2**32 - 1)


def _product_dtype(dtype: DType) -> DType:
    """Narrow integers wrap around to the same result from int32."""
    return dtypes.accumulator(dtype) if dtypes.is_float(dtype) or dtype.itemsize >= 4 else dtypes.int32


def _product(node: Node, a: Node, b: Node, machine: Machine) -> Node:
    match node.operation:
        case Conv() as conv:
            return convolutions.convolve(conv, a, b, machine)
        case ConvTranspose(conv, spatial):
            return convolutions.convolve_transposed(conv, spatial, a, b, machine)
        case ConvWeightGradient(conv):
            return convolutions.weight_gradient(conv, a, b, machine)
    assert isinstance(node.operation, Matmul)
    return products.matmul(a, b, machine, node.operation.absorbing)
