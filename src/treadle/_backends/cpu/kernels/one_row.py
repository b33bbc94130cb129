"""One row times several panels, as if they were one. A panel alone has too few sums to hide their latency.

The routine is called like that of `multiply`, and makes each sum in the same order. It prefetches nothing, so
`pace` is the distance between its panels.
"""

from typing import NamedTuple

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.targets import Target
from treadle._backends.codegen.values import multiply_add
from treadle._backends.cpu.kernels import multiply
from treadle._backends.cpu.kernels.encodings import terms
from treadle._backends.cpu.launch import code
from treadle._compiler.encodings import Halves
from treadle._compiler.operations import Contract
from treadle._graph.dtypes import DType, is_float
from treadle._graph.sizes import ceiling, same, sizes_in

MOST_VECTORS, MOST_BYTES = 8, 256
"""What two units can sum in the four cycles that a sum takes, and what the second level can send in those."""


class Abreast(NamedTuple):
    panels: int
    routines: list[int]
    """For so many full panels, and for the last columns."""


def abreast(target: Target, dtype: DType, operation: Contract, rows: int, width: int) -> Abreast | None:
    plain = is_float(dtype) and not operation.absorbing and isinstance(operation.encoding, Halves | None)
    if not (plain and same(rows, 1)) or sizes_in((width, operation.columns)):
        return None
    lanes = target.vector_bytes // dtype.itemsize
    each, vectors = width // lanes, ceiling(operation.columns, lanes)
    most = min(MOST_VECTORS, MOST_BYTES // target.vector_bytes) // each * each
    counts = min(most, vectors), (vectors - 1) % most + 1
    return Abreast(most // each, [code(emit, target, dtype, n, each, operation.encoding) for n in counts])


def emit(builder: Builder, dtype: DType, vectors: int, each: int, encoding: Halves | None) -> None:
    """For so many `vectors`, of which `each` panel has some."""
    product = multiply.parameters(builder, dtype, encoding)
    lanes, row, b = (
        builder.target.vector_bytes // dtype.itemsize,
        product.a + product.rows[0],
        Variable(product.b),
    )
    sums = [Variable(builder.constant(0, dtype, lanes)) for _ in range(vectors)]
    for k in builder.loop(0, product.depth):
        left = row + product.depths[k]
        for vector, total in enumerate(sums):
            place = b.value + (product.pace * (vector // each) + vector % each * lanes)
            for number, (right,) in terms(place, [lanes], product.b_stride, encoding, unrolled=True):
                total.value = multiply_add(left[number].spread(lanes), right, total.value)
        b.value += product.b_stride
    multiply.store(product, builder.constant(0), [[total.value for total in sums]])
