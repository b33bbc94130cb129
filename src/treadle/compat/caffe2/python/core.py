"""Building operators, nets and their gradients."""

import enum
from collections.abc import Iterable
from typing import Any

from treadle.compat._gaps import explain_module
from treadle.compat.caffe2._backward import GradientSlice
from treadle.compat.caffe2._operators.callbacks import Callback, register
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
from treadle.compat.caffe2.python._steps import ExecutionStep, Plan, execution_step, to_execution_step
from treadle.compat.caffe2.python._versions import get_op_ids_in_path, get_ssa, get_undefined_blobs
from treadle.compat.caffe2.python.scope import DeviceScope, NameScope
from treadle.compat.caffe2.python.workspace import C, GlobalInit

# fmt: off
__all__ = [
    "BlobReference",
    "C",
    "CreateOperator",
    "CreatePythonOperator",
    "DataType",
    "DeviceOption",
    "DeviceScope",
    "ExecutionStep",
    "GlobalInit",
    "GradientRegistry",
    "GradientSlice",
    "IsGPUDeviceType",
    "IsOperator",
    "IsOperatorWithEngine",
    "NameScope",
    "Net",
    "Plan",
    "ScopedBlobReference",
    "ScopedName",
    "device_option_equal",
    "execution_step",
    "get_op_ids_in_path",
    "get_ssa",
    "get_undefined_blobs",
    "output_to_list",
    "to_execution_step",
]
# fmt: on

DataType = enum.IntEnum("DataType", caffe2_pb2.TensorProto.DataType.items())  # type: ignore[misc]


_REGISTERED_OPERATORS = DEFINITIONS.keys()


def CreatePythonOperator(
    f: Callback, inputs: Any, outputs: Any, grad_f: Callback | None = None
) -> caffe2_pb2.OperatorDef:
    return CreateOperator("Python", inputs, outputs, token=register(f, grad_f))


def IsOperator(op_type: str) -> bool:
    return op_type in DEFINITIONS


def IsOperatorWithEngine(op_type: str, engine: str) -> bool:
    return IsOperator(op_type) and engine in ("", "DEFAULT")


def output_to_list(op_output: Any) -> list[BlobReference]:
    return [op_output] if isinstance(op_output, BlobReference) else list(op_output or ())


def device_option_equal(
    opt1: Any, opt2: Any, ignore_node_name: bool = True, ignore_random_seed: bool = True
) -> bool:
    def place(option: Any) -> Any:
        return option and (
            option.device_type and (option.device_type, option.device_id),
            ignore_node_name or option.node_name,
            ignore_random_seed or option.random_seed,
        )

    return bool(place(opt1) == place(opt2))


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
