"""Conversions between protobuf messages and Python values, and between image layouts."""

import numpy as np

from treadle.compat._engine import Array
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2._messages import make_argument as MakeArgument
from treadle.compat.caffe2._messages import make_tensor as NumpyArrayToCaffe2Tensor
from treadle.compat.caffe2._messages import read_tensor as Caffe2TensorToNumpyArray

__all__ = ["NCHW2NHWC", "NHWC2NCHW", "Caffe2TensorToNumpyArray", "MakeArgument", "NumpyArrayToCaffe2Tensor"]


def NCHW2NHWC(tensor: Array) -> Array:
    return np.moveaxis(tensor, 1, -1)


def NHWC2NCHW(tensor: Array) -> Array:
    return np.moveaxis(tensor, -1, 1)


explain_module(__name__)
