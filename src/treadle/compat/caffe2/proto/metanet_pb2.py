"""The messages that describe an exported predictor."""

from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.proto import _schema

__all__ = ["BlobsMap", "MetaNetDef", "ModelInfo", "NetsMap", "PlansMap", "StringMap"]

BlobsMap, MetaNetDef, ModelInfo, NetsMap, PlansMap, StringMap = (
    _schema.message(name, "metanet_pb2") for name in __all__
)

explain_module(__name__)
