"""The older model class, which has `brew`'s helpers as methods."""

from collections.abc import Callable
from typing import Any

from treadle.compat._engine import ArgumentError
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.python import brew
from treadle.compat.caffe2.python._layers import HELPERS
from treadle.compat.caffe2.python.model_helper import ModelHelper
from treadle.compat.caffe2.python.modeling.initializers import Fill

__all__ = ["CNNModelHelper"]

_METHODS = """Accuracy AddWeightDecay AveragePool Concat Conv ConvNd ConvTranspose DepthConcat Dropout FC
    GroupConv InstanceNorm Iter LRN MaxPool PRelu Relu Softmax SpatialBN SpatialGN
    Sum Transpose""".split()  # noqa: SIM905
_HELPERS = {name.replace("_", ""): name for name in HELPERS}


class CNNModelHelper(ModelHelper):
    XavierInit: Fill = "XavierFill", {}
    MSRAInit: Fill = "MSRAFill", {}
    ZeroInit: Fill = "ConstantFill", {}

    def __init__(
        self,
        order: str = "NCHW",
        name: str | None = None,
        use_cudnn: bool = True,
        cudnn_exhaustive_search: bool = False,
        ws_nbytes_limit: int | None = None,
        init_params: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
    ) -> None:
        if order not in ("NCHW", "NHWC"):
            raise ArgumentError(f"order must be 'NCHW' or 'NHWC', not {order!r}")
        self.order, self.use_cudnn = order, use_cudnn
        self.cudnn_exhaustive_search, self.ws_nbytes_limit = cudnn_exhaustive_search, ws_nbytes_limit
        scope = {"order": order, "use_cudnn": use_cudnn, "cudnn_exhaustive_search": cudnn_exhaustive_search}
        super().__init__(name or "CNN", init_params, True, skip_sparse_optim, param_model, scope)

    def ConstantInit(self, value: float) -> Fill:
        return "ConstantFill", {"value": value}


def _method(helper: str) -> Callable[..., Any]:
    return lambda *args, **kwargs: getattr(brew, helper)(*args, **kwargs)


for _name in _METHODS:
    setattr(CNNModelHelper, _name, _method(_HELPERS[_name.lower()]))

explain_module(__name__)
