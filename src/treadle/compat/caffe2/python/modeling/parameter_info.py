"""What a model knows of each parameter."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.python._building import BlobReference

__all__ = ["ParameterInfo", "ParameterTags"]


class ParameterTags:
    BIAS, WEIGHT, COMPUTED_PARAM = "BIAS", "WEIGHT", "COMPUTED_PARAM"


@dataclass(eq=False)
class ParameterInfo:
    param_id: int | None
    param: BlobReference
    key: Any = None
    shape: Sequence[int] | None = None
    length: int | None = None
    grad: Any = None
    blob_copy: Mapping[int, BlobReference] | None = None
    """The same values in other data types."""

    def __post_init__(self) -> None:
        self.blob = self.parameter = self.param
        self.name, self.length = str(self.param), max(self.length or 1, 1)
        self.size = None if self.shape is None else math.prod(self.shape)
        self.optimizer: Any = None

    def __str__(self) -> str:
        return self.name


explain_module(__name__)
