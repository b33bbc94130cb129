"""A model as two nets, for `workspace.Predictor`: one that holds its parameters, and one that predicts."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from treadle.compat._engine import Array, DTypeError
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2._messages import as_net, copy_of
from treadle.compat.caffe2.proto.caffe2_pb2 import NetDef
from treadle.compat.caffe2.python import core

__all__ = ["Export", "add_tensor"]

_FILLS = {"float32": "", "int32": "Int", "int64": "Int64", "uint8": "ByteStringToUInt8", "object": "String"}


def add_tensor(net: NetDef, name: str, blob: Array) -> None:
    if blob.dtype.name not in _FILLS:
        raise DTypeError(f"blob {name!r} is {blob.dtype}, and an init net holds only {', '.join(_FILLS)}")
    values = [blob.tobytes()] if blob.dtype == np.uint8 else blob
    kind = f"GivenTensor{_FILLS[blob.dtype.name]}Fill"
    net.op.append(core.CreateOperator(kind, [], core.BlobReference(name), shape=blob.shape, values=values))


def Export(workspace: Any, net: Any, params: Iterable[Any]) -> tuple[NetDef, NetDef]:
    """The inputs are the blobs that are no parameters, and the outputs those that nothing reads."""
    predicting, init, weights = (
        copy_of(as_net("Export: the net", net)),
        NetDef(),
        dict.fromkeys(map(str, params)),
    )
    _, versions = core.get_ssa(predicting)
    inputs = [blob for blob, version in versions.items() if not version and blob not in weights]
    for blob in weights:
        add_tensor(init, blob, workspace.FetchBlob(blob))
    for blob in inputs:  # Caffe2 creates a net only if its inputs exist
        add_tensor(init, blob, np.zeros((1, 1), np.float32))
    unread: dict[str, None] = {}
    for op in predicting.op:
        for blob in op.input:
            unread.pop(blob, None)
        unread |= dict.fromkeys(op.output)
    predicting.external_input[:] = dict.fromkeys([*inputs, *predicting.external_input])
    predicting.external_output[:] = unread
    return init, predicting


explain_module(__name__)
