"""A model in one database: a MetaNetDef that holds its nets, and then its parameters."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treadle.compat._engine import ArgumentError, PathLike
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2._errors import NetFormatError
from treadle.compat.caffe2._messages import as_net, parse
from treadle.compat.caffe2._running import refuse_writers
from treadle.compat.caffe2.proto import caffe2_pb2, metanet_pb2
from treadle.compat.caffe2.python import core, scope, workspace
from treadle.compat.caffe2.python.predictor.predictor_py_utils import AddBlobs, AddNet, GetNet, get_comp_name
from treadle.compat.caffe2.python.predictor_constants import predictor_constants as names

__all__ = [
    "PredictorExportMeta",
    "get_meta_net_def",
    "load_from_db",
    "prepare_prediction_net",
    "save_to_db",
    "set_model_info",
]

_NETS = names.GLOBAL_INIT_NET_TYPE, names.PREDICT_INIT_NET_TYPE, names.PREDICT_NET_TYPE
_META, _READER = core.BlobReference(names.META_NET_DEF), core.BlobReference(names.PREDICTOR_DBREADER)


@dataclass
class PredictorExportMeta:
    predict_net: Any
    parameters: Sequence[Any]
    inputs: Sequence[Any]
    outputs: Sequence[Any]
    shapes: Mapping[Any, Sequence[int]] | None = None
    """Of the inputs and outputs. Any that is left out is taken from the workspace."""
    name: str = ""
    extra_init_net: core.Net | None = None
    global_init_net: core.Net | None = None
    net_type: str | None = None
    num_workers: int | None = None

    def __post_init__(self) -> None:
        self.predict_net, self.shapes = as_net("predict_net", self.predict_net), self.shapes or {}
        self.parameters, self.inputs, self.outputs = (
            [*map(str, x)] for x in (self.parameters, self.inputs, self.outputs)
        )
        if both := set(self.parameters) & {*self.inputs, *self.outputs}:
            raise ArgumentError(
                f"PredictorExportMeta: {sorted(both)} cannot be parameters, and inputs or outputs too"
            )
        if len(set(self.inputs)) < len(self.inputs):
            raise ArgumentError(f"PredictorExportMeta: the inputs {self.inputs} name a blob twice")


def get_meta_net_def(
    predictor_export_meta: PredictorExportMeta, ws: Any = None, db_type: str | None = None
) -> Any:
    model, space = predictor_export_meta, ws or workspace.C.Workspace.current
    loading, sizing = core.Net("global-init"), core.Net("predict-init")
    loading.AddExternalOutput(
        *core.output_to_list(loading.Load(_READER, [*map(core.BlobReference, model.parameters)]))
    )
    for blob in [*model.inputs, *model.outputs]:
        shape = (model.shapes or {}).get(blob)
        if shape is None and not space.has_blob(blob):
            raise ArgumentError(
                f"the shape of blob {blob!r} is unknown; give it in `shapes`, or run the net first"
            )
        with scope.EmptyDeviceScope():
            sizing.ConstantFill(
                [],
                core.BlobReference(blob),
                shape=space.fetch_blob(blob).shape if shape is None else shape,
                value=0.0,
            )
    sizing.Proto().external_input.extend([*model.inputs, *model.outputs])
    for net, more in (loading, model.global_init_net), (sizing, model.extra_init_net):
        if more:
            net.AppendNet(more)
    source = model.predict_net
    predicting = caffe2_pb2.NetDef(
        name=core.Net(source.name or "predict").Name(),
        op=source.op,
        arg=source.arg,
        type=model.net_type,
        num_workers=model.num_workers,
        external_input=[*model.inputs, *model.parameters],
        external_output=model.outputs,
    )
    meta = metanet_pb2.MetaNetDef()
    for key, proto in zip(_NETS, (loading.Proto(), sizing.Proto(), predicting), strict=True):
        AddNet(meta, get_comp_name(key, model.name), proto)
    AddBlobs(meta, get_comp_name(names.PARAMETERS_BLOB_TYPE, model.name), model.parameters)
    AddBlobs(meta, get_comp_name(names.INPUTS_BLOB_TYPE, model.name), model.inputs)
    AddBlobs(meta, get_comp_name(names.OUTPUTS_BLOB_TYPE, model.name), model.outputs)
    return meta


def set_model_info(meta_net_def: Any, project_str: str, model_class_str: str, version: str) -> None:
    meta_net_def.modelInfo.MergeFrom(
        metanet_pb2.ModelInfo(project=project_str, modelClass=model_class_str, version=version)
    )


def save_to_db(
    db_type: str,
    db_destination: PathLike,
    predictor_export_meta: PredictorExportMeta,
    use_ideep: bool = False,
    **kwargs: Any,
) -> None:
    workspace.FeedBlob(_META, get_meta_net_def(predictor_export_meta).SerializeToString())
    blobs = [_META, *map(core.BlobReference, predictor_export_meta.parameters)]
    where: dict[str, Any] = {"db": os.fspath(db_destination), "db_type": db_type, "absolute_path": True}
    workspace.RunOperatorOnce(core.CreateOperator("Save", blobs, [], **where | kwargs))


def load_from_db(
    filename: PathLike, db_type: str, device_option: caffe2_pb2.DeviceOption | None = None
) -> Any:
    """The MetaNetDef. Its global init net then loads the parameters."""
    workspace.RunOperatorOnce(
        core.CreateOperator("CreateDB", [], _READER, db=os.fspath(filename), db_type=db_type)
    )
    workspace.RunOperatorOnce(core.CreateOperator("Load", _READER, _META))
    meta = parse(f"the model in {filename}", metanet_pb2.MetaNetDef, bytes(workspace.FetchBlob(_META)))
    option = scope.CurrentDeviceScope() if device_option is None else device_option
    for op in [] if option is None else [op for entry in meta.nets for op in entry.value.op]:
        op.device_option.CopyFrom(option)
    return meta


def prepare_prediction_net(
    filename: PathLike, db_type: str, device_option: caffe2_pb2.DeviceOption | None = None
) -> core.Net:
    """Load the parameters into the workspace, and create the net that predicts."""
    meta = load_from_db(filename, db_type, device_option)
    nets = [GetNet(meta, key) for key in _NETS]
    if None in nets:
        raise NetFormatError(f"{filename} needs the nets {_NETS}, but has {[x.key for x in meta.nets]}")
    refuse_writers(*nets)
    for proto in nets[:2]:
        workspace.RunNetOnce(proto)
    workspace.CreateNet(net := core.Net(nets[2]))
    return net


explain_module(__name__)
