"""The helpers of `brew` that read data, count, decay weights, branch and loop."""

from collections.abc import Iterable
from typing import Any

from treadle.compat.caffe2.python import core
from treadle.compat.caffe2.python._building import references
from treadle.compat.caffe2.python._layers import helper
from treadle.compat.caffe2.python.model_helper import ModelHelper
from treadle.compat.caffe2.python.scope import CurrentNameScope


@helper
def iter(model: ModelHelper, blob_out: Any, **kwargs: Any) -> Any:
    """Caffe2 keeps its counters on the CPU."""
    on_host = core.DeviceOption(0)
    model.param_init_net.ConstantFill(
        [], blob_out, shape=[1], value=0, dtype=core.DataType["INT64"], device_option=on_host
    )
    return model.net.Iter(blob_out, blob_out)


@helper
def db_input(model: ModelHelper, blobs_out: Any, batch_size: int, db: str, db_type: str) -> Any:
    return ModelHelper.TensorProtosDBInput(model, [], blobs_out, batch_size, db, db_type)


@helper
def add_weight_decay(model: ModelHelper, weight_decay: float) -> None:
    if weight_decay > 0:
        decay = model.param_init_net.ConstantFill([], "wd", shape=[1], value=float(weight_decay))
        one = model.param_init_net.ConstantFill([], "ONE", shape=[1], value=1.0)
        weights = [x for x in model.weights if CurrentNameScope() in ("", x.GetNameScope())]
        for weight, gradient in model.get_param_to_grad(weights).items():
            model.net.WeightedSum([gradient, one, weight, decay], gradient)


def _control(
    model: ModelHelper, operator: str, condition: Any, external: Iterable[Any], **bodies: ModelHelper | None
) -> None:
    """What a body writes is its own, under another name, unless that is `external`."""
    outer = {str(blob) for blob in references([condition, *external])}
    nets, reads, writes = {}, dict[str, None](), dict[str, None]()
    for role, body in bodies.items():
        if body is not None:
            ssa, versions = core.get_ssa(body.net)
            outside = outer | core.get_undefined_blobs(ssa)
            private = {blob: f"{body.net}/{blob}" for blob in versions if blob not in outside}
            nets[role] = body.net.Clone(f"{body.net}/{role}", private).Proto()
            reads |= dict.fromkeys(sorted(core.get_undefined_blobs(ssa)))
            writes |= {blob: None for blob, version in versions.items() if version and blob in outside}
    inputs, outputs = ([*map(core.BlobReference, names)] for names in (reads, writes))
    getattr(model.net, operator)([condition, *inputs], outputs, **nets)


@helper
def cond(
    model: ModelHelper,
    cond_blob: Any,
    external_blobs: Iterable[Any],
    then_model: ModelHelper,
    else_model: ModelHelper | None = None,
) -> None:
    _control(model, "If", cond_blob, external_blobs, then_net=then_model, else_net=else_model)


@helper
def loop(
    model: ModelHelper,
    cond_blob: Any,
    external_blobs: Iterable[Any],
    loop_model: ModelHelper,
    cond_model: ModelHelper | None = None,
) -> None:
    _control(model, "While", cond_blob, external_blobs, cond_net=cond_model, loop_net=loop_model)
