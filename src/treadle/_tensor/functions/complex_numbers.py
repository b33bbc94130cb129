"""Complex tensors, from pairs of real ones."""

from treadle._graph.complex_numbers import Complex
from treadle._graph.shapes import real_dtype
from treadle._tensor.conversion import promote
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.arguments import Operand
from treadle._tensor.functions.elementwise import cos, sin
from treadle._tensor.functions.primitives import widened
from treadle._tensor.tensor import Tensor

__all__ = ["complex", "polar"]


def _reals(name: str, *operands: Operand) -> list[Tensor]:
    parts = promote(name, *operands, floating=True)
    real_dtype(name, parts[0].dtype)
    return list(map(widened, parts))


def complex(real: Operand, imag: Operand, /) -> Tensor:
    """The complex numbers with these parts. Unlike `real + 1j * imag`, it keeps an infinity to its part."""
    return apply(Complex(), *_reals("complex", real, imag))


def polar(abs: Operand, angle: Operand, /) -> Tensor:
    """The complex numbers with these magnitudes and phases."""
    length, phase = _reals("polar", abs, angle)
    return apply(Complex(), length * cos(phase), length * sin(phase))
