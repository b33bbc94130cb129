"""Telling whether an operator test runs on an AMD GPU."""

from collections.abc import Iterable

from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.proto.caffe2_pb2 import HIP, DeviceOption

__all__ = ["run_in_hip"]


def run_in_hip(gc: DeviceOption, dc: Iterable[DeviceOption]) -> bool:
    return any(option.device_type == HIP for option in (gc, *dc))


explain_module(__name__)
