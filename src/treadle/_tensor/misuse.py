"""Habits from PyTorch and NumPy that do not work on tensors, and what to tell those who have them."""

import functools
from collections.abc import Mapping
from typing import NoReturn

from treadle._errors import SpellingError

_ATTRIBUTES = {
    "asnumpy": "x.numpy()",
    "bool": "x.astype(tr.bool)",
    "chunk": "tr.split(x, count, axis)",
    "clamp": "x.clip(low, high)",
    "clamp_": "x[...] = x.clip(low, high)",
    "clone": "x.copy()",
    "contiguous": "x itself, as the compiler chooses the layout",
    "copy_": "x[...] = y",
    "cpu": 'x.to_device("cpu")',
    "cuda": 'x.to_device("cuda")',
    "data": "x.detach(), which shares the elements",
    "dim": "x.ndim",
    "double": "x.astype(tr.float64)",
    "expand": "tr.broadcast_to(x, shape)",
    "expand_as": "tr.broadcast_to(x, y.shape)",
    "fill_": "x[...] = value",
    "flat": "x.ravel()",
    "float": "x.astype(tr.float32)",
    "gather": "tr.take_along_axis(x, indices, axis)",
    "grad_fn": "x.requires_grad to see whether it is on the tape",
    "half": "x.astype(tr.float16)",
    "index_select": "x.take(indices, axis)",
    "indices": "x.argmax(axis), or tr.argsort(x)",
    "int": "x.astype(tr.int32)",
    "is_cuda": "x.device",
    "log_softmax": "nn.functional.log_softmax(x, dim)",
    "long": "x.astype(tr.int64)",
    "masked_fill": "tr.where(mask, value, x)",
    "masked_fill_": "x[mask] = value",
    "neg": "-x",
    "nelement": "x.size",
    "new_zeros": "tr.zeros(shape, x.dtype)",
    "norm": "tr.linalg.vector_norm(x)",
    "normal_": "nn.init.normal_(x)",
    "numel": "x.size",
    "permute": "x.transpose(*axes)",
    "relu": "nn.functional.relu(x)",
    "repeat_interleave": "x.repeat(repeats, axis)",
    "requires_grad_": "x.requires_grad = True",
    "softmax": "nn.functional.softmax(x, dim)",
    "split": "tr.split(x, count, axis)",
    "t": "x.T",
    "to": "x.astype(dtype) or x.to_device(device)",
    "tobytes": "x.numpy().tobytes()",
    "topk": "tr.top_k(x, k)",
    "type": "x.astype(dtype)",
    "type_as": "x.astype(y.dtype)",
    "unbind": "tr.unstack(x, axis)",
    "uniform_": "nn.init.uniform_(x)",
    "unsqueeze": "tr.expand_dims(x, axis) or x[:, None]",
    "values": "x itself, as max, min and sort give only the values",
    "view": "x.reshape(shape)",
    "view_as": "x.reshape(y.shape)",
    "zero_": "x[...] = 0",
}
_ARITHMETIC = {"add": "+", "div": "/", "mul": "*", "pow": "**", "sub": "-"}
_OPERATORS = {"eq": "==", "ge": ">=", "gt": ">", "le": "<=", "lt": "<", "ne": "!=", "matmul": "@", "mm": "@"}
_UNARY = "abs ceil cos exp flip floor isnan log rsqrt sigmoid sign sin sort sqrt square tanh tril triu unique"
_ATTRIBUTES |= {name: f"x {symbol} y" for name, symbol in (_ARITHMETIC | _OPERATORS).items()}
_ATTRIBUTES |= {f"{name}_": f"x {symbol}= y" for name, symbol in _ARITHMETIC.items()}
_ATTRIBUTES |= {name: f"tr.{name}(x)" for name in _UNARY.split()}

_MATRIX = "cholesky cholesky_solve cross det matrix_exp matrix_power qr slogdet svd"
_FUNCTIONS = {
    "absolute": "abs",
    "as_tensor": "asarray",
    "autograd": "grad, or tr.custom_gradient",
    "bmm": "matmul",
    "cat": "concat",
    "cdouble": "complex128",
    "cfloat": "complex64",
    "clamp": "clip",
    "compile": "jit",
    "cuda": '__array_namespace_info__().devices() to see whether "cuda" is there',
    "device": 'settings(device="cuda"), or the name itself as in x.to_device("cuda")',
    "double": "float64",
    "flatten": "reshape",
    "float": "float32",
    "FloatTensor": "asarray(data, tr.float32)",
    "from_numpy": "asarray",
    "gather": "take_along_axis",
    "half": "float16",
    "inference_mode": "no_grad",
    "InferenceSession": "Runner, or treadle.compat.onnxruntime",
    "int": "int32",
    "inverse": "linalg.inv",
    "is_tensor": "Tensor with isinstance",
    "loadtxt": "asarray(np.loadtxt(path))",
    "log_softmax": "nn.functional.log_softmax",
    "logdet": "linalg.slogdet",
    "long": "int64",
    "LongTensor": "asarray(data, tr.int64)",
    "manual_seed": "random.seed",
    "mm": "matmul",
    "mod": "remainder",
    "ndarray": "Tensor",
    "norm": "linalg.norm",
    "permute": "permute_dims",
    "power": "pow",
    "rand": "random.uniform",
    "randint": "random.integers",
    "randn": "random.normal",
    "randn_like": "random.normal(shape=x.shape)",
    "randperm": "random.permutation",
    "relu": "nn.functional.relu",
    "savez": "save, with a dict",
    "seed": "random.seed",
    "set_grad_enabled": "no_grad",
    "set_num_threads": "settings(threads=n) in a `with` block, or TREADLE_THREADS",
    "softmax": "nn.functional.softmax",
    "tensor": "asarray",
    "topk": "top_k",
    "unsqueeze": "expand_dims",
    "utils": "data",
    "view_as_complex": "complex(x[..., 0], x[..., 1])",
    "view_as_real": "stack([x.real, x.imag], axis=-1)",
} | {f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")}
_WINDOWS = [f"{name}_window" for name in ("bartlett", "blackman", "hamming", "hann", "kaiser")]
_FUNCTIONS |= {name: f"fft.{name}" for name in ("istft", "stft", *_WINDOWS)}
_FUNCTIONS |= {name: f"linalg.{name}" for name in _MATRIX.split()}


def missing_function(name: str) -> SpellingError:
    advice = f"; use tr.{_FUNCTIONS[name]}" if name in _FUNCTIONS else ""
    return SpellingError(f"module 'treadle' has no attribute {name!r}{advice}")


def _refuse(name: str, ours: str, owner: object, *_: object) -> NoReturn:
    raise SpellingError(f"{type(owner).__name__} has no attribute {name!r}; use {ours}")


def explain_attributes(cls: type, advice: Mapping[str, str] = _ATTRIBUTES) -> None:
    """Properties, because a `__getattr__` would slow every other attribute down."""
    for name, ours in advice.items():
        refuse = functools.partial(_refuse, name, ours)
        setattr(cls, name, property(refuse, refuse, doc=f"Use {ours}."))
    # Or an editor would offer these names as completions.
    cls.__dir__ = lambda self: [x for x in object.__dir__(self) if x not in advice]  # type: ignore[assignment,method-assign,misc]
