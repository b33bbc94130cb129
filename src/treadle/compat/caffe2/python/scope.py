"""The name prefix and the device that new operators get. Each thread has its own."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from treadle.compat._engine import ArgumentTypeError, changed
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.proto import caffe2_pb2

__all__ = [
    "CurrentDeviceScope",
    "CurrentNameScope",
    "DeviceScope",
    "EmptyDeviceScope",
    "EmptyNameScope",
    "NameScope",
]

_PREFIX: ContextVar[str] = ContextVar("caffe2.prefix", default="")
_DEVICE: ContextVar[caffe2_pb2.DeviceOption | None] = ContextVar("caffe2.device", default=None)


def CurrentNameScope() -> str:
    return _PREFIX.get()


def as_prefix(name: str) -> str:
    return name if not name or name.endswith("/") else f"{name}/"


def CurrentDeviceScope() -> caffe2_pb2.DeviceOption | None:
    return _DEVICE.get()


@contextmanager
def NameScope(prefix: str, reset: bool = False) -> Iterator[None]:
    """Put `prefix/` before blob names that are given as strings. With `reset`, outer prefixes are dropped."""
    with changed(_PREFIX, ("" if reset else _PREFIX.get()) + (f"{prefix}/" if prefix else "")):
        yield


@contextmanager
def DeviceScope(scope: caffe2_pb2.DeviceOption | None, node_name: str | None = None) -> Iterator[None]:
    """Give new operators this device. The node name and extra_info of an outer scope carry over."""
    if not isinstance(scope, caffe2_pb2.DeviceOption) and (scope or not node_name):
        raise ArgumentTypeError(f"DeviceScope takes a DeviceOption or a node_name, not {scope!r}")
    option, outer = caffe2_pb2.DeviceOption(), _DEVICE.get()
    if scope:
        option.CopyFrom(scope)
    if name := node_name or option.node_name or (outer and outer.node_name):
        option.node_name = name
    own = {entry.partition(":")[0] for entry in option.extra_info}
    option.extra_info.extend(x for x in (outer.extra_info if outer else ()) if x.partition(":")[0] not in own)
    option.extra_info.sort()
    with changed(_DEVICE, option):
        yield


def EmptyNameScope() -> AbstractContextManager[None]:
    return changed(_PREFIX, "")


def EmptyDeviceScope() -> AbstractContextManager[None]:
    return changed(_DEVICE, None)


explain_module(__name__)
