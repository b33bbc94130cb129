"""The messages of caffe2.proto that describe nets, plans and stored blobs."""

from typing import TYPE_CHECKING, Any, TypeAlias

from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.proto import _schema

# fmt: off
__all__ = [
    "CPU",
    "CUDA",
    "DESCRIPTOR",
    "HIP",
    "IDEEP",
    "MKLDNN",
    "OPENCL",
    "OPENGL",
    "PROTO_CPU",
    "PROTO_CUDA",
    "PROTO_HIP",
    "PROTO_IDEEP",
    "PROTO_MKLDNN",
    "PROTO_OPENCL",
    "PROTO_OPENGL",
    "Argument",
    "BlobProto",
    "DBReaderProto",
    "DeviceOption",
    "ExecutionStep",
    "NetDef",
    "OperatorDef",
    "PlanDef",
    "TensorProto",
    "TensorProtos",
]
# fmt: on

DESCRIPTOR = _schema.FILE

if TYPE_CHECKING:  # classes that are built at run time have no static type
    Argument: TypeAlias = Any
    DeviceOption: TypeAlias = Any
    NetDef: TypeAlias = Any
    OperatorDef: TypeAlias = Any
    TensorProto: TypeAlias = Any
    TensorProtos: TypeAlias = Any
    BlobProto: TypeAlias = Any
    DBReaderProto: TypeAlias = Any
    ExecutionStep: TypeAlias = Any
    PlanDef: TypeAlias = Any
else:
    Argument = _schema.message("Argument")
    DeviceOption = _schema.message("DeviceOption")
    NetDef = _schema.message("NetDef")
    OperatorDef = _schema.message("OperatorDef")
    TensorProto = _schema.message("TensorProto")
    TensorProtos = _schema.message("TensorProtos")
    BlobProto = _schema.message("BlobProto")
    DBReaderProto = _schema.message("DBReaderProto")
    ExecutionStep = _schema.message("ExecutionStep")
    PlanDef = _schema.message("PlanDef")

CPU, CUDA, MKLDNN, OPENGL, OPENCL, IDEEP, HIP = range(7)
PROTO_CPU, PROTO_CUDA, PROTO_MKLDNN, PROTO_OPENGL, PROTO_OPENCL, PROTO_IDEEP, PROTO_HIP = range(7)

explain_module(__name__)
