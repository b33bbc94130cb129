"""Treadle: train and run neural networks on fused SIMD kernels, compiled at run time."""

# ruff: noqa: F403, F405
import importlib as _importlib
import typing as _typing

from treadle._errors import DeviceError, FormatError, TraceError, TreadleError
from treadle._interrupts import import_whole as _import_whole
from treadle._settings import settings
from treadle._stats import stats
from treadle._tensor import misuse as _misuse
from treadle._tensor.autograd import custom_gradient, grad, no_grad, value_and_grad
from treadle._tensor.functions import calls as _calls
from treadle._tensor.functions.complex_numbers import *
from treadle._tensor.functions.contraction import *
from treadle._tensor.functions.creation import *
from treadle._tensor.functions.data_types import *
from treadle._tensor.functions.elementwise import *
from treadle._tensor.functions.indexing import *
from treadle._tensor.functions.interchange import *
from treadle._tensor.functions.joining import *
from treadle._tensor.functions.linear_algebra import *
from treadle._tensor.functions.logic import *
from treadle._tensor.functions.manipulation import *
from treadle._tensor.functions.padding import *
from treadle._tensor.functions.searching import *
from treadle._tensor.functions.sorting import *
from treadle._tensor.functions.statistics import *
from treadle._tensor.tensor import Tensor

__version__ = "0.1.0"
__array_api_version__ = "2024.12"

# fmt: off
__all__ = [
    "DeviceError",
    "FormatError",
    "Runner",
    "Tensor",
    "TraceError",
    "TreadleError",
    "__array_api_version__",
    "__array_namespace_info__",
    "abs",
    "acos",
    "acosh",
    "add",
    "all",
    "allclose",
    "angle",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "array",
    "array_equal",
    "asarray",
    "asin",
    "asinh",
    "astype",
    "atan",
    "atan2",
    "atanh",
    "bfloat16",
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "bool",
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "can_cast",
    "cbrt",
    "ceil",
    "checkpoint",
    "clip",
    "compat",
    "complex",
    "complex64",
    "complex128",
    "concat",
    "concatenate",
    "conj",
    "copysign",
    "cos",
    "cosh",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "cumulative_prod",
    "cumulative_sum",
    "custom_gradient",
    "data",
    "diag",
    "diagonal",
    "diff",
    "distributions",
    "divide",
    "dot",
    "e",
    "einsum",
    "empty",
    "empty_like",
    "equal",
    "erf",
    "eval",
    "exp",
    "expand_dims",
    "explain",
    "expm1",
    "eye",
    "fft",
    "finfo",
    "flip",
    "float16",
    "float32",
    "float64",
    "floor",
    "floor_divide",
    "fmod",
    "from_dlpack",
    "full",
    "full_like",
    "grad",
    "greater",
    "greater_equal",
    "hessian",
    "host_call",
    "hstack",
    "hypot",
    "iinfo",
    "imag",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "isclose",
    "isdtype",
    "isfinite",
    "isin",
    "isinf",
    "isnan",
    "jacobian",
    "jit",
    "jvp",
    "less",
    "less_equal",
    "linalg",
    "linspace",
    "load",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "logsumexp",
    "matmul",
    "matrix_transpose",
    "max",
    "maximum",
    "mean",
    "meshgrid",
    "min",
    "minimum",
    "moveaxis",
    "multiply",
    "nan",
    "nan_to_num",
    "negative",
    "newaxis",
    "nextafter",
    "nn",
    "no_grad",
    "nonzero",
    "not_equal",
    "one_hot",
    "ones",
    "ones_like",
    "onnx",
    "optim",
    "outer",
    "pad",
    "permute_dims",
    "pi",
    "polar",
    "positive",
    "pow",
    "prod",
    "random",
    "ravel",
    "ravel_multi_index",
    "real",
    "reciprocal",
    "remainder",
    "repeat",
    "reshape",
    "result_type",
    "roll",
    "round",
    "rsqrt",
    "save",
    "scan",
    "scatter_add",
    "searchsorted",
    "settings",
    "sigmoid",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sort",
    "split",
    "sqrt",
    "square",
    "squeeze",
    "stack",
    "stats",
    "std",
    "subtract",
    "sum",
    "swapaxes",
    "take",
    "take_along_axis",
    "tan",
    "tanh",
    "tensordot",
    "testing",
    "tile",
    "top_k",
    "trace",
    "training",
    "transpose",
    "tril",
    "triu",
    "trunc",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
    "unravel_index",
    "unstack",
    "value_and_grad",
    "var",
    "vecdot",
    "vmap",
    "vstack",
    "where",
    "while_loop",
    "zeros",
    "zeros_like",
]
# fmt: on

_calls.explain_functions(globals(), __all__)
_calls.explain_methods(Tensor, globals())

# These load on first use, so that `import treadle` stays quick and never loads onnx.
if _typing.TYPE_CHECKING:
    from treadle import compat, data, distributions, fft, linalg, nn, onnx, optim, random, testing, training
    from treadle import distributed as distributed
    from treadle._tensor.checkpointing import checkpoint
    from treadle._tensor.control import scan, while_loop
    from treadle._tensor.files import load, save
    from treadle._tensor.jacobians import hessian, jacobian, jvp
    from treadle._tensor.jit import eval, explain, host_call, jit
    from treadle._tensor.mapping import vmap
    from treadle.onnx import Runner
else:
    _HOMES = {"Runner": "treadle.onnx", "load": "treadle._tensor.files", "save": "treadle._tensor.files"}
    _TRANSFORMS = {
        "checkpoint": "checkpointing",
        "vmap": "mapping",
        **dict.fromkeys(["scan", "while_loop"], "control"),
        **dict.fromkeys(["hessian", "jacobian", "jvp"], "jacobians"),
        **dict.fromkeys(["eval", "explain", "host_call", "jit"], "jit"),
    }

    def __getattr__(name):
        if name in _TRANSFORMS:
            home = _import_whole(f"treadle._tensor.{_TRANSFORMS[name]}")
            found = {"__name__": __name__, name: getattr(home, name)}
            _calls.explain_functions(found, [name])
            return globals().setdefault(name, found[name])
        if name in _HOMES:
            return getattr(_importlib.import_module(_HOMES[name]), name)
        if name in __all__ or name == "distributed":  # which `import *` must not load: it joins an MPI job
            return _importlib.import_module(f"treadle.{name}")
        raise _misuse.missing_function(name)

    def __dir__():
        return sorted({*globals(), *__all__})
