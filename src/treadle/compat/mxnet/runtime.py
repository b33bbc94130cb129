"""What this build can do."""

from typing import NamedTuple

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.context import num_gpus

__all__ = ["Feature", "Features", "feature_list"]


class Feature(NamedTuple):
    name: str
    enabled: bool


def feature_list() -> list[Feature]:
    absent = "CUDNN", "NCCL", "TENSORRT", "MKLDNN", "OPENCV", "DIST_KVSTORE", "TVM_OP"
    present = {"CUDA": bool(num_gpus()), "LAPACK": True, "INT64_TENSOR_SIZE": True}
    return [Feature(*pair) for pair in (present | dict.fromkeys(absent, False)).items()]


class Features(dict[str, Feature]):
    def __init__(self) -> None:
        super().__init__((x.name, x) for x in feature_list())

    def is_enabled(self, feature_name: str) -> bool:
        return feature_name.upper() in self and self[feature_name.upper()].enabled


explain_module(__name__)
