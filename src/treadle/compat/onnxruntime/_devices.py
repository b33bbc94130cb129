"""Providers, devices and kinds of memory. Others can be named, but only the CPU's can be used."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import Enum, IntEnum
from typing import Any

from treadle._errors import ArgumentError, DeviceError
from treadle.compat._redirect import ONNXRUNTIME_RELEASE
from treadle.compat.onnxruntime._exceptions import CallError, recast

PROVIDER = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

_DEVICE_TYPES = {"cpu": 0, "gpu": 1, "cuda": 1, "webgpu": 1, "fpga": 2, "npu": 3, "cann": 3, "dml": 4}
_VENDORS = {"cuda": "NVIDIA", "dml": "MICROSOFT", "cann": "HUAWEI"}


class Choice(IntEnum):
    """It prints by name, as onnxruntime's enumerations do."""

    __str__ = Enum.__str__


class OrtAllocatorType(Choice):
    INVALID, ORT_DEVICE_ALLOCATOR, ORT_ARENA_ALLOCATOR = range(-1, 2)


class OrtMemType(Choice):
    CPU_INPUT, CPU_OUTPUT, CPU, DEFAULT = -2, -1, -1, 0


class OrtDeviceMemoryType(Choice):
    DEFAULT, HOST_ACCESSIBLE = 0, 5


class OrtMemoryInfoDeviceType(Choice):
    CPU, GPU, FPGA, NPU = range(4)


class OrtHardwareDeviceType(Choice):
    CPU, GPU, NPU = range(3)


class OrtExecutionProviderDevicePolicy(Choice):
    DEFAULT, PREFER_CPU, PREFER_NPU, PREFER_GPU, MAX_PERFORMANCE, MAX_EFFICIENCY, MIN_OVERALL_POWER = range(7)


class OrtDeviceVendorId(IntEnum):
    NONE = 0
    AMD = 0x1002
    NVIDIA = 0x10DE
    ARM = 0x13B5
    MICROSOFT = 0x1414
    HUAWEI = 0x19E5
    QUALCOMM = 0x5143
    INTEL = 0x8086


def get_ort_device_type(device_type: str) -> int:
    if device_type not in _DEVICE_TYPES:
        raise DeviceError(f"device type {device_type!r} is unknown; use 'cpu'")
    return _DEVICE_TYPES[device_type]


def require_cpu(device: str | OrtDevice) -> None:
    if device.device_type() if isinstance(device, OrtDevice) else get_ort_device_type(device):
        raise recast(DeviceError(f"values are in the CPU's memory, not on {device!r}; use 'cpu'"), CallError)


class OrtDevice:
    """`make` takes a name. The constructor takes a type, a kind of memory, perhaps a vendor, and a number."""

    def __init__(self, *fields: Any) -> None:
        if len(fields) == 1 and isinstance(fields[0], OrtDevice):
            fields = fields[0]._fields
        if len(fields) not in (3, 4):
            raise ArgumentError(f"OrtDevice takes 3 or 4 numbers, not {fields}; use OrtDevice.make('cpu', 0)")
        self._fields: tuple[int, ...] = fields if len(fields) == 4 else (*fields[:2], 0, fields[2])

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        vendor = OrtDeviceVendorId[_VENDORS.get(ort_device_name, "NONE")] if vendor_id < 0 else vendor_id
        return OrtDevice(get_ort_device_type(ort_device_name), 0, int(vendor), device_id)

    def device_type(self) -> int:
        return self._fields[0]

    def device_mem_type(self) -> int:
        return self._fields[1]

    def device_vendor_id(self) -> int:
        return self._fields[2]

    def device_id(self) -> int:
        return self._fields[3]

    def _get_c_device(self) -> OrtDevice:
        return self

    def __repr__(self) -> str:
        return f"OrtDevice{self._fields}"

    mem_type, vendor_id = device_mem_type, device_vendor_id


for _name, _code in (_DEVICE_TYPES | {"default_memory": 0}).items():
    setattr(OrtDevice, _name, staticmethod(lambda code=_code: code))


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType
    _: KW_ONLY
    device_mem_type: OrtDeviceMemoryType = OrtDeviceMemoryType.DEFAULT
    device_vendor_id: int = 0
    _device_type: int | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if self._device_type is None:
            if self.name not in ("Cpu", "Cuda", "CudaPinned"):
                raise CallError(f"OrtMemoryInfo: memory named {self.name!r} is unknown; use 'Cpu'")
            object.__setattr__(self, "_device_type", int(self.name != "Cpu"))

    @staticmethod
    def create_v2(
        name: str,
        device_type: OrtMemoryInfoDeviceType,
        vendor_id: int,
        device_id: int,
        device_mem_type: OrtDeviceMemoryType,
        alignment: int,
        allocator_type: OrtAllocatorType,
    ) -> OrtMemoryInfo:
        more: Any = {"device_mem_type": device_mem_type, "device_vendor_id": vendor_id}
        return OrtMemoryInfo(
            name, allocator_type, device_id, OrtMemType.DEFAULT, _device_type=device_type, **more
        )


CPU_MEMORY = OrtMemoryInfo("Cpu", OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, OrtMemType.DEFAULT)


@dataclass
class OrtArenaCfg:
    """A hint for onnxruntime's allocator. `tr.settings(memory_limit=...)` bounds Treadle's."""

    max_mem: Any = 0
    arena_extend_strategy: int = -1
    initial_chunk_size_bytes: int = -1
    max_dead_bytes_per_chunk: int = -1
    initial_growth_chunk_size_bytes: int = -1
    max_power_of_two_extend_bytes: int = -1

    def __post_init__(self) -> None:
        if isinstance(given := self.max_mem, Mapping):
            if unknown := given.keys() - vars(self).keys():
                raise CallError(f"OrtArenaCfg has no {sorted(unknown)}; it has {list(vars(self))}")
            vars(self).update({"max_mem": 0, **given})


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType = OrtHardwareDeviceType.CPU
    vendor_id: int = 0
    vendor: str = ""
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str = PROVIDER
    ep_vendor: str = "Treadle"
    ep_metadata: dict[str, str] = field(default_factory=lambda: {"version": ONNXRUNTIME_RELEASE})
    ep_options: dict[str, str] = field(default_factory=dict)
    device: OrtHardwareDevice = field(default_factory=OrtHardwareDevice)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo:
        return CPU_MEMORY


def check_and_normalize_provider_args(
    providers: Providers | None,
    provider_options: Sequence[Mapping[str, Any]] | None,
    available_provider_names: Sequence[str],
) -> tuple[list[str], list[dict[str, str]]]:
    """The names and their options. One that is not available gets a warning."""
    if providers is None:
        return [], []
    given: Any = [providers] if isinstance(providers, str) else providers
    if not isinstance(given, Sequence):
        raise ArgumentError(f"providers must be a list, not {type(providers).__name__}")
    if provider_options is not None:
        if not isinstance(provider_options, Sequence) or len(provider_options) != len(given):
            raise ArgumentError(f"provider_options must be a list of one dict for each of {given}")
        given = zip(given, provider_options, strict=True)
    found: dict[str, dict[str, str]] = {}
    for provider in given:
        match (provider, {}) if isinstance(provider, str) else provider:
            case str(name), Mapping() as options:
                found.setdefault(name, {str(key): str(x) for key, x in options.items()})
            case _:
                raise ArgumentError(f"a provider is a name, or a name and a dict, not {provider!r}")
    for name in found:
        if name not in available_provider_names:
            warnings.warn(f"provider {name!r} is not available; using {PROVIDER!r}", stacklevel=4)
    return list(found), list(found.values())
