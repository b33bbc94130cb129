"""The names that the package and the modules of `capi` all offer."""

# ruff: noqa: F403
from treadle.compat.onnxruntime import _environment
from treadle.compat.onnxruntime._absent import stand_in
from treadle.compat.onnxruntime._binding import IOBinding, SessionIOBinding
from treadle.compat.onnxruntime._describing import ModelMetadata, NodeArg
from treadle.compat.onnxruntime._devices import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtDeviceMemoryType,
    OrtDeviceVendorId,
    OrtEpDevice,
    OrtExecutionProviderDevicePolicy,
    OrtHardwareDevice,
    OrtHardwareDeviceType,
    OrtMemoryInfo,
    OrtMemoryInfoDeviceType,
    OrtMemType,
)
from treadle.compat.onnxruntime._environment import *
from treadle.compat.onnxruntime._options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from treadle.compat.onnxruntime._session import InferenceSession, OrtEpAssignedNode, OrtEpAssignedSubgraph
from treadle.compat.onnxruntime._values import OrtValue, copy_tensors

_ABSENT = {
    "Feed an adapter's weights as inputs of the model": "AdapterFormat LoraAdapter",
    "Feed a dense array": "OrtSparseFormat SparseTensor",
    "The CPU has no streams": "OrtSyncStream",
    "A session compiles its model as it runs, and keeps the kernels in a cache on disk": """
        ModelCompiler OrtCompileApiFlags OrtEpContextData OrtEpContextDataBuffer
        OrtExternalInitializerInfo""",
    "Open the package's .onnx file": """
        ModelPackage ModelPackageComponentContext ModelPackageContext ModelPackageOptions
        ModelPackageWriteMode""",
}
STAND_INS = {
    name: stand_in(f"onnxruntime.{name}", remedy)
    for remedy, names in _ABSENT.items()
    for name in names.split()
}
"""These can be imported and named in annotations, and raise when they are used."""

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtDeviceMemoryType",
    "OrtDeviceVendorId",
    "OrtEpAssignedNode",
    "OrtEpAssignedSubgraph",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtHardwareDevice",
    "OrtHardwareDeviceType",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtMemoryInfoDeviceType",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "copy_tensors",
]
__all__ += _environment.__all__
