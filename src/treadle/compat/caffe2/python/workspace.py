"""The current workspace: its blobs, and running operators and nets on them."""

import os
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import treadle as tr
from treadle.compat._engine import ArgumentTypeError, reporting
from treadle.compat._gaps import explain_module, module_of
from treadle.compat.caffe2 import _workspace
from treadle.compat.caffe2._databases import Database, Mode, kinds
from treadle.compat.caffe2._differentiation import SAVED
from treadle.compat.caffe2._errors import EnforceError
from treadle.compat.caffe2._execution import describe
from treadle.compat.caffe2._messages import as_net, blob_name, data_type_of, dtype_of, parse
from treadle.compat.caffe2._operators.registry import DEFINITIONS
from treadle.compat.caffe2._workspace import Blob, Workspace
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python._steps import ExecutionStep, Plan

# fmt: off
__all__ = [
    "Blobs",
    "C",
    "CreateBlob",
    "CreateNet",
    "CurrentWorkspace",
    "DeserializeBlob",
    "FeedBlob",
    "FetchBlob",
    "FetchBlobs",
    "GetBlobSizeBytes",
    "GetCuDNNVersion",
    "GetNetName",
    "GlobalInit",
    "GpuDeviceType",
    "HasBlob",
    "InferShapesAndTypes",
    "Nets",
    "NumCudaDevices",
    "NumGpuDevices",
    "Predictor",
    "RegisteredOperators",
    "ResetWorkspace",
    "RootFolder",
    "RunNet",
    "RunNetOnce",
    "RunOperatorOnce",
    "RunOperatorsOnce",
    "RunPlan",
    "SerializeBlob",
    "StringifyBlobName",
    "StringifyProto",
    "SwitchWorkspace",
    "WorkspaceGuard",
    "Workspaces",
    "blobs",
    "has_cuda_support",
    "has_gpu_support",
    "has_hip_support",
]
# fmt: on

has_gpu_support = has_cuda_support = "cuda" in tr.__array_namespace_info__().devices()
has_hip_support = False
GpuDeviceType = caffe2_pb2.CUDA
C = module_of(
    f"{__name__}.C",
    {
        "Workspace": Workspace,
        "Mode": Mode,
        "create_db": Database,
        "registered_dbs": kinds,
        "use_mkldnn": False,
        "has_mkldnn": False,
    },
)
StringifyBlobName = blob_name

Workspace.current = Workspace()
_workspaces = {"default": Workspace.current}
_current = "default"


def _here() -> Workspace:
    return Workspace.current


def RegisteredOperators() -> list[str]:
    return sorted(DEFINITIONS)


def StringifyProto(obj: Any) -> bytes:
    return (
        obj if isinstance(obj, bytes) else (obj.Proto() if hasattr(obj, "Proto") else obj).SerializeToString()
    )


def GlobalInit(args: Sequence[str]) -> bool:
    """Caffe2's flags tuned its logging and its allocator, and change no result."""
    return True


def NumGpuDevices() -> int:
    return int(has_gpu_support)


NumCudaDevices = NumGpuDevices


def GetCuDNNVersion() -> int:
    """0: cuDNN is not used."""
    return 0


def CurrentWorkspace() -> str:
    return _current


def Workspaces() -> list[str]:
    return sorted(_workspaces)


def SwitchWorkspace(name: str, create_if_missing: bool = False) -> None:
    global _current
    if name not in _workspaces:
        if not create_if_missing:
            raise EnforceError(f"there is no workspace {name!r}; pass create_if_missing=True to make it")
        _workspaces[name] = Workspace()
    _current, Workspace.current = name, _workspaces[name]


@contextmanager
def WorkspaceGuard(workspace_name: str) -> Iterator[None]:
    """Work in another workspace for a while, making it if need be."""
    previous = _current
    SwitchWorkspace(workspace_name, create_if_missing=True)
    try:
        yield
    finally:
        SwitchWorkspace(previous)


def ResetWorkspace(root_folder: str | None = None) -> bool:
    """Drop all blobs and nets. Operators' files go to `root_folder`, which is made if need be."""
    if root_folder is not None:
        with reporting("make", root_folder):
            os.makedirs(root_folder, exist_ok=True)
    folder = RootFolder() if root_folder is None else os.fspath(root_folder)
    _workspaces[_current] = Workspace.current = Workspace(folder=folder)
    return True


def RootFolder() -> str:
    return _here()._folder


def Blobs() -> list[str]:
    return list(_here().blobs)


def Nets() -> list[str]:
    return list(_here().nets)


def HasBlob(name: Any) -> bool:
    return _here().has_blob(name)


def CreateBlob(name: Any) -> bool:
    _here().create_blob(name)
    return True


def FeedBlob(name: Any, arr: Any, device_option: caffe2_pb2.DeviceOption | None = None) -> bool:
    """Store a copy of an array, a TensorProto or a string. Blobs are kept on the host."""
    _here().feed_blob(name, arr)
    return True


def FetchBlob(name: Any) -> Any:
    """A copy of the blob."""
    return _here().fetch_blob(name)


def FetchBlobs(names: Iterable[Any]) -> list[Any]:
    return [FetchBlob(name) for name in names]


def GetBlobSizeBytes(name: Any) -> int:
    value = np.asarray(FetchBlob(name))
    return int(value.nbytes + (sum(map(len, value.flat)) if value.dtype == object else 0))


def SerializeBlob(name: Any) -> bytes:
    return Blob(_here(), blob_name(name)).serialize(name)


def DeserializeBlob(name: Any, serialized: bytes) -> None:
    Blob(_here(), blob_name(name)).deserialize(serialized)


def RunOperatorOnce(operator: caffe2_pb2.OperatorDef | bytes) -> bool:
    if isinstance(operator, bytes):
        operator = parse("RunOperatorOnce: the argument", caffe2_pb2.OperatorDef, operator)
    if not isinstance(operator, caffe2_pb2.OperatorDef):
        raise ArgumentTypeError(f"RunOperatorOnce takes an OperatorDef, not {type(operator).__name__}")
    _here().run(operator)
    return True


def RunOperatorsOnce(operators: Iterable[caffe2_pb2.OperatorDef | bytes]) -> bool:
    return all(map(RunOperatorOnce, operators))


def RunNetOnce(net: Any) -> bool:
    _here().run(as_net("RunNetOnce: the net", net))
    return True


def CreateNet(net: Any, overwrite: bool = False, input_blobs: Iterable[Any] | None = None) -> bool:
    """Check a net and keep it for `RunNet`. `input_blobs` are made first, to be fed later."""
    for blob in input_blobs or ():
        CreateBlob(blob)
    _here().create_net(net, overwrite)
    return True


def GetNetName(net: Any) -> str:
    return blob_name(net) if isinstance(net, str | bytes) else str(as_net("the net", net).name)


def RunNet(name: Any, num_iter: int = 1, allow_fail: bool = False) -> bool:
    """Run a created net, given by its name or itself. With `allow_fail`, a failure returns False."""
    name = GetNetName(name)
    try:
        for _ in range(num_iter):
            _here()._run_net(name)
    except EnforceError:
        if allow_fail and name in Nets():
            return False
        raise
    return True


def RunPlan(plan_or_step: Any) -> bool:
    plan = Plan(plan_or_step) if isinstance(plan_or_step, ExecutionStep) else plan_or_step
    _here().run(parse("RunPlan: the argument", caffe2_pb2.PlanDef, StringifyProto(plan)))
    return True


def Predictor(init_net: Any, predict_net: Any) -> _workspace.Predictor:
    """An object whose `run` maps inputs to the outputs of `predict_net`. Nets may be given as bytes."""
    return _workspace.Predictor(init_net, predict_net, _here())


def InferShapesAndTypes(
    nets: Iterable[Any],
    blob_dimensions: Mapping[Any, Sequence[int]] | None = None,
    nets_proto: bool = False,
    blob_types: Mapping[Any, int] | None = None,
) -> tuple[dict[str, list[int]], dict[str, int]]:
    """The shape and data type of each blob of the nets, from the inputs' or else from the workspace's."""
    types = {blob_name(name): kind for name, kind in (blob_types or {}).items()}
    given = {
        blob_name(name): np.zeros(shape, dtype_of(types.get(blob_name(name), "FLOAT")))
        for name, shape in (blob_dimensions or {}).items()
    }
    joined = caffe2_pb2.NetDef(op=[op for net in nets for op in as_net("each net", net).op])
    blobs = ChainMap(given, _here()._values)
    found = {name: x for name, x in (given or blobs).items() if isinstance(x, np.ndarray)} | describe(
        joined, blobs
    )
    names = [name for name in found if SAVED not in name]
    return {x: list(found[x].shape) for x in names}, {x: data_type_of(found[x].dtype) for x in names}


class _BlobDict:
    """The blobs of whichever workspace is current."""

    def __getitem__(self, name: Any) -> Any:
        return FetchBlob(name)

    def __setitem__(self, name: Any, value: Any) -> None:
        FeedBlob(name, value)

    def __contains__(self, name: Any) -> bool:
        return HasBlob(name)

    def __iter__(self) -> Iterator[str]:
        return iter(Blobs())

    def __len__(self) -> int:
        return len(Blobs())


blobs = _BlobDict()

explain_module(__name__)
