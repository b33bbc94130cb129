"""Gradient clipping, parameters as one vector, and the older forms of weight and spectral norm."""

from treadle._tensor.functions.calls import explain_functions
from treadle.nn.utils import parametrizations, parametrize, rnn
from treadle.nn.utils._clipping import clip_grad_norm_, clip_grad_value_
from treadle.nn.utils._norms import remove_spectral_norm, remove_weight_norm, spectral_norm, weight_norm
from treadle.nn.utils._vectors import parameters_to_vector, vector_to_parameters

__all__ = [
    "clip_grad_norm_",
    "clip_grad_value_",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "spectral_norm",
    "vector_to_parameters",
    "weight_norm",
]

explain_functions(globals(), __all__)
