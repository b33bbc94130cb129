"""The names of the parts of an exported predictor."""

from types import SimpleNamespace

from treadle.compat._gaps import explain_module

__all__ = ["predictor_constants"]

_PLAIN = [
    *[f"{part}_BLOB_TYPE" for part in ("PARAMETERS", "INPUTS", "OUTPUTS")],
    *[f"{part}_NET_TYPE" for part in ("GLOBAL_INIT", "PREDICT_INIT", "PREDICT")],
    *["TRAIN_INIT_PLAN_TYPE", "TRAIN_PLAN_TYPE", "SINGLE_PREDICTOR", "MULTI_PREDICTOR", "SHAPE_INFO_BLOB"],
]
predictor_constants = SimpleNamespace(
    META_NET_DEF="!!META_NET_DEF",
    PREDICTOR_DBREADER="!!PREDICTOR_DBREADER",
    **{name: name for name in _PLAIN},
)

explain_module(__name__)
