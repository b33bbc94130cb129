"""How matrices reach a routine, and how its results come back."""

from treadle._errors import ShapeError
from treadle._graph.dtypes import DType, accumulator, is_complex, real_of
from treadle._tensor.conversion import cast, promote
from treadle._tensor.functions.arguments import Operand, as_matrices
from treadle._tensor.tensor import Tensor


def inexact(name: str, *operands: Operand) -> tuple[list[Tensor], DType]:
    """The operands in the dtype that they are worked on in, and the dtype of the result."""
    tensors = promote(name, *operands, floating=True)
    return [cast(x, accumulator(x.dtype)) for x in tensors], tensors[0].dtype


def matrices(name: str, x: Operand) -> tuple[Tensor, DType]:
    [a], dtype = inexact(name, x)
    return as_matrices(name, a), dtype


def squares(name: str, x: Operand) -> tuple[Tensor, DType]:
    a, dtype = matrices(name, x)
    if a.shape[-1] != a.shape[-2]:
        raise ShapeError(f"{name}: the matrices must be square, but the shape is {a.shape}")
    return a, dtype


def adjoint(a: Tensor) -> Tensor:
    return a.mT.conj()


def real_part(x: Tensor, dtype: DType) -> Tensor:
    """A result that is real, whatever the `dtype` of the matrices is."""
    return cast(x.real if is_complex(x.dtype) else x, real_of(dtype))


def squared(x: Tensor) -> Tensor:
    """The square of the magnitude, which unlike that is smooth at zero."""
    return x.real * x.real + x.imag * x.imag if is_complex(x.dtype) else x * x
