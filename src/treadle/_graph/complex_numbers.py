"""Operations on complex numbers. No kernel sees one: the compiler spells them all in reals.

A complex value's cotangent is that of its real part, plus i times that of its imaginary part, as in PyTorch.
So a step against it goes downhill, and the rule for an analytic function is the conjugate of the real one.
"""

from treadle._graph import dtypes
from treadle._graph import elementwise as table
from treadle._graph.elementwise import Elementwise, Pointwise, cast, quotient_or_zero, where
from treadle._graph.node import Gradients, Node, Signature, constant
from treadle._graph.shapes import broadcast_shapes, common_dtype, real_dtype
from treadle._records import record

# fmt: off
_DEFINED = {
    "abs", "acos", "acosh", "add", "asin", "asinh", "atan", "atanh", "cos", "cosh", "divide", "equal", "exp",
    "expm1", "log", "log1p", "log2", "log10", "multiply", "negative", "not_equal", "pow", "round", "sigmoid",
    "sign", "sin", "sinh", "sqrt", "subtract", "tan", "tanh",
}
# fmt: on


@record
class Complex(Pointwise):
    """From the real and the imaginary part."""

    exact = True

    def infer(self, re: Node, im: Node) -> Signature:
        dtype = dtypes.COMPLEX_OF[common_dtype("complex", [re, im])]
        return broadcast_shapes("complex", [re.shape, im.shape]), dtype

    def gradient(self, g: Node, result: Node, re: Node, im: Node) -> Gradients:
        return real(g), imaginary(g)


@record
class Part(Pointwise):
    imaginary: bool
    exact = True

    def infer(self, z: Node) -> Signature:
        return z.shape, dtypes.real_of(z.dtype)

    def gradient(self, g: Node, result: Node, z: Node) -> Gradients:
        zero = constant(0, g.dtype)
        return [Complex()(zero, g) if self.imaginary else Complex()(g, zero)]


@record
class OnComplex(Pointwise):
    """A row of the elementwise table, on complex operands."""

    row: Elementwise

    @property
    def name(self) -> str:
        return self.row.name

    def infer(self, *operands: Node) -> Signature:
        dtype = common_dtype(self.name, operands)
        if self.name not in _DEFINED:
            real_dtype(self.name, dtype)
        dtype = dtypes.real_of(dtype) if self.row is table.ABS else self.row.result or dtype
        return broadcast_shapes(self.name, [x.shape for x in operands]), dtype

    def gradient(self, g: Node, y: Node, z: Node, *other: Node) -> Gradients:
        if self.row is table.ABS:
            return [cast(g, z.dtype) * table.SIGN(z)]
        if self.row is table.SIGN:
            across = g - y * cast(real(conjugate(y) * g), z.dtype)
            return [quotient_or_zero(across, cast(table.ABS(z), z.dtype))]
        if self.row in (table.ADD, table.SUBTRACT, table.NEGATIVE):
            return self.row.gradient(g, y, z, *other)
        parts = _analytic_gradient(self.row, conjugate(g), y, z, *other)
        return [part and conjugate(part) for part in parts]


def _analytic_gradient(row: Elementwise, g: Node, y: Node, z: Node, *other: Node) -> Gradients:
    """The table's own rule, unless that compares or takes a magnitude."""
    if row is table.ASINH:
        return [g / table.SQRT(z * z + 1)]
    if row is table.POW:
        [power] = other
        lower = table.POW(z, where(table.EQUAL(power, 0), 0, power - 1))
        return g * (power * lower), g * (y * table.LOG(where(table.EQUAL(z, 0), 1, z)))
    return row.gradient(g, y, z, *other)


def real(z: Node) -> Node:
    return Part(imaginary=False)(z) if dtypes.is_complex(z.dtype) else z


def imaginary(z: Node) -> Node:
    return Part(imaginary=True)(z)


def conjugate(z: Node) -> Node:
    return Complex()(real(z), -imaginary(z)) if dtypes.is_complex(z.dtype) else z
