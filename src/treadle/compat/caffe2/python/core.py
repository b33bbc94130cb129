"""Building operators, nets and their gradients."""

import enum
from collections.abc import Iterable

from treadle.compat._gaps import explain_module
from treadle.compat.caffe2._backward import GradientSlice
from treadle.compat.caffe2._operators.registry import DEFINITIONS
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python._building import (
    BlobReference,
    CreateOperator,
    GradientRegistry,
    ScopedBlobReference,
    ScopedName,
)
from treadle.compat.caffe2.python._net import Net
from treadle.compat.caffe2.python.scope import DeviceScope, NameScope
from treadle.compat.caffe2.python.workspace import GlobalInit

# fmt: off
__all__ = [
    "BlobReference", "CreateOperator", "DataType", "DeviceOption", "DeviceScope", "GlobalInit",
    "GradientRegistry", "GradientSlice", "IsGPUDeviceType", "IsOperator", "NameScope", "Net",
    "ScopedBlobReference", "ScopedName",
]
# fmt: on

DataType = enum.IntEnum("DataType", caffe2_pb2.TensorProto.DataType.items())  # type: ignore[misc]


def IsOperator(op_type: str) -> bool:
    return op_type in DEFINITIONS


def IsGPUDeviceType(device_type: int) -> bool:
    return device_type in (caffe2_pb2.CUDA, caffe2_pb2.HIP)


def DeviceOption(
    device_type: int,
    device_id: int = 0,
    random_seed: int | None = None,
    node_name: str | None = None,
    numa_node_id: int | None = None,
    extra_info: Iterable[str] | None = None,
) -> caffe2_pb2.DeviceOption:
    return caffe2_pb2.DeviceOption(
        device_type=device_type,
        device_id=device_id,
        random_seed=random_seed,
        node_name=node_name,
        numa_node_id=numa_node_id,
        extra_info=extra_info,
    )


explain_module(__name__)
