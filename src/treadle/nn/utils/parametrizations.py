"""Weight and spectral norm, as parametrizations."""

from __future__ import annotations

import functools
from typing import Any

import treadle as tr
from treadle._tensor.conversion import cast
from treadle._tensor.functions.calls import explain_functions
from treadle._tensor.neural import weights
from treadle._tensor.tensor import Tensor
from treadle.nn._computed import stored_tensor
from treadle.nn._module import Module
from treadle.nn.utils import _norms
from treadle.nn.utils.parametrize import Owner, is_parametrized, register_parametrization

__all__ = ["spectral_norm", "weight_norm"]


class _WeightNorm(Module):
    def __init__(self, dim: int | None) -> None:
        super().__init__()
        self.dim = dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return weights.with_lengths(weight_g, weight_v, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return cast(weights.lengths(weight, self.dim), weight.dtype), weight


def weight_norm(module: Owner, name: str = "weight", dim: int | None = 0) -> Owner:
    """Train the length and the direction of each slice along `dim` apart. With None, the weight is one slice.

    It also loads the state dicts of `nn.utils.weight_norm`.
    """
    axis = _norms.kept_axis(stored_tensor("weight_norm", module, name), dim)
    register_parametrization(module, name, _WeightNorm(axis), unsafe=True)
    module.register_load_state_dict_pre_hook(functools.partial(_rename_older, name))
    return module


def _rename_older(name: str, module: Module, entries: dict[str, Any], prefix: str, *_: Any) -> None:
    for number, key in enumerate([f"{prefix}{name}_g", f"{prefix}{name}_v"]):
        if key in entries and is_parametrized(module, name):
            entries[f"{prefix}parametrizations.{name}.original{number}"] = entries.pop(key)


class _SpectralNorm(Module):
    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.ndim > 1:  # a vector has its norm for a singular value
            for name, guess in zip(("_u", "_v"), _norms.first_guesses(weight, dim, eps), strict=True):
                self.register_buffer(name, guess)
            for _ in range(15):
                self._improve(weight, 1)

    @tr.no_grad()
    def _improve(self, weight: Tensor, turns: int) -> None:
        _norms.improve(weights.as_matrix(weight, self.dim), self._u, self._v, turns, self.eps)

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return weights.unit(weight, self.eps)
        if self.training:
            self._improve(weight, self.n_power_iterations)
        return weights.over_singular_value(weight, self.dim, self._u, self._v)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def spectral_norm(
    module: Owner,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Owner:
    """Divide a weight by its largest singular value. In training, each read improves the estimate of that.

    `dim` is the axis of the outputs: by default 0, or 1 in a transposed convolution.
    """
    weight = (
        getattr(module, name)
        if is_parametrized(module, name)
        else stored_tensor("spectral_norm", module, name)
    )
    axis = _norms.output_axis(module, weight, dim, n_power_iterations)
    return register_parametrization(module, name, _SpectralNorm(weight, n_power_iterations, axis, eps))


explain_functions(globals(), __all__)
