"""Conversions between protobuf messages and Python values, and between image layouts."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from treadle.compat._engine import Array
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2._messages import make_argument as MakeArgument
from treadle.compat.caffe2._messages import make_tensor as NumpyArrayToCaffe2Tensor
from treadle.compat.caffe2._messages import read_tensor as Caffe2TensorToNumpyArray
from treadle.compat.caffe2.python import core

# fmt: off
__all__ = [
    "ITERATION_MUTEX_NAME", "NCHW2NHWC", "NHWC2NCHW", "OPTIMIZER_ITERATION_NAME", "ArgsToDict",
    "BuildUniqueMutexIter", "Caffe2TensorToNumpyArray", "MakeArgument", "NumpyArrayToCaffe2Tensor",
]
# fmt: on

OPTIMIZER_ITERATION_NAME, ITERATION_MUTEX_NAME = "optimizer_iteration", "iteration_mutex"


def ArgsToDict(args: Iterable[Any]) -> dict[str, Any]:
    return {
        x.name: next((value for field, value in x.ListFields() if field.name != "name"), None) for x in args
    }


def BuildUniqueMutexIter(
    init_net: core.Net, net: core.Net, iter: Any = None, iter_mutex: Any = None, iter_val: int = 0
) -> Any:
    """The blob that counts the runs of `net`. It is made only once."""
    name = iter or OPTIMIZER_ITERATION_NAME
    if init_net.BlobIsDefined(name):
        return init_net.GetBlobRef(name)
    with core.DeviceScope(core.DeviceOption(0, extra_info=["device_type_override:cpu"])):
        count = init_net.ConstantFill([], name, shape=[1], value=iter_val, dtype=core.DataType["INT64"])
        net.AtomicIter([init_net.CreateMutex([], iter_mutex or ITERATION_MUTEX_NAME), count], count)
    return count


def NCHW2NHWC(tensor: Array) -> Array:
    return np.moveaxis(tensor, 1, -1)


def NHWC2NCHW(tensor: Array) -> Array:
    return np.moveaxis(tensor, -1, 1)


explain_module(__name__)
