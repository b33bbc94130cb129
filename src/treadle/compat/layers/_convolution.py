"""True convolution, in which the kernel is flipped."""

import treadle.nn.functional as F
from treadle import Tensor
from treadle.compat._engine import Array, ShapeError
from treadle.compat.layers._arrays import array, tensor, whole


def flipped_conv(x: Tensor, kernels: Tensor, biases: Tensor | None, padding: int) -> Tensor:
    if x.ndim != 4 or kernels.ndim != 4:
        raise ShapeError(
            f"convolve: inputs {x.shape} and kernels {kernels.shape} are not (n, d, h, w) and (c, d, kh, kw)"
        )
    return F.conv2d(x, kernels[:, :, ::-1, ::-1], biases, padding=padding)


def convolve(inputs: Array, kernels: Array, padding: int = 0) -> Array:
    """Convolve images (n, d, h, w), with `padding` zeros on every side, with kernels (c, d, kh, kw)."""
    padding = whole("convolve", "padding", padding, least=0)
    return array(flipped_conv(tensor(inputs), tensor(kernels), None, padding))


# The original has a slow implementation and a fast one.
convolve_numpy = convolve_pytorch = convolve
