"""`mx.nd`: NDArray, and a function for each operator."""

from treadle.compat._engine import explain_functions
from treadle.compat._gaps import missing

from treadle.compat.mxnet.ndarray._array import NDArray  # isort: skip
from treadle.compat.mxnet.ndarray import _calls, _functions, _internal, contrib, image, linalg, op, random
from treadle.compat.mxnet.ndarray._files import load, load_frombuffer, save
from treadle.compat.mxnet.ndarray._functions import *  # noqa: F403

_OPERATORS = _calls.functions("")
_METHODS = """
    abs arccos arccosh arcsin arcsinh arctan arctanh argmax argmax_channel argmin argsort broadcast_axes
    broadcast_like broadcast_to cbrt ceil clip cos cosh degrees depth_to_space diag exp expm1 fix flip floor
    log log10 log1p log2 log_softmax max mean min nanprod nansum norm one_hot ones_like pad pick prod radians
    rcbrt reciprocal relu repeat reshape_like rint round rsqrt shape_array sigmoid sign sin sinh size_array
    slice slice_axis slice_like softmax softmin sort space_to_depth split sqrt square sum swapaxes take tan
    tanh tile topk trunc zeros_like
"""

__all__ = [
    "NDArray",
    "_internal",
    "contrib",
    "image",
    "linalg",
    "load",
    "load_frombuffer",
    "op",
    "random",
    "save",
]
__all__ += [*_functions.__all__, *_OPERATORS]
explain_functions(globals(), ["load", "load_frombuffer", "save", *_functions.__all__])
__getattr__ = missing(__name__, "ndarray")

for _name in _METHODS.split():
    setattr(NDArray, _name, _OPERATORS[_name])
NDArray.split_v2 = _functions.split_v2  # type: ignore[attr-defined]
globals().update(_OPERATORS, py_slice=slice)
