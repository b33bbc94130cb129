"""Products of 8-bit operands. Each is summed exactly, by `integer_matmul`."""

from treadle import Tensor
from treadle._errors import ArgumentError
from treadle._tensor.neural.common import widen
from treadle.onnx._operators.common import cast, check_rank, scalar
from treadle.onnx._operators.microsoft.common import with_bias
from treadle.onnx._operators.quantization import dynamic_quantize, integer_matmul, quantize
from treadle.onnx._operators.registry import operator


@operator("com.microsoft.MatMulIntegerToFloat")
def scaled_product(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero_point: Tensor | None = None,
    b_zero_point: Tensor | None = None,
    bias: Tensor | None = None,
) -> Tensor:
    y = widen(integer_matmul(a, b, a_zero_point, b_zero_point)) * (widen(a_scale) * b_scale)
    return cast(with_bias(y, bias), a_scale.dtype)


@operator("com.microsoft.DynamicQuantizeMatMul")
def dynamic_product(
    a: Tensor, b: Tensor, b_scale: Tensor, b_zero_point: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    levels, scale, zero_point = dynamic_quantize(a)
    return scaled_product(levels, b, scale, b_scale, zero_point, b_zero_point, bias)


@operator("com.microsoft.QGemm")
def quantized_gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero_point: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero_point: Tensor,
    c: Tensor | None = None,
    y_scale: Tensor | None = None,
    y_zero_point: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    check_rank(a, "A", 2)
    check_rank(b, "B", 2)
    if (y_scale is None) != (y_zero_point is None):
        raise ArgumentError("y_scale and y_zero_point must be given together")
    sums = integer_matmul(a.mT if transA else a, b.mT if transB else b, a_zero_point, b_zero_point)
    y = widen(sums if c is None else sums + c) * (scalar(a_scale, "a_scale") * alpha * b_scale)
    return y if y_scale is None else quantize(y, scalar(y_scale, "y_scale"), y_zero_point)
