"""Weight and spectral norm in their older form, whose tensors lie beside the layer's own."""

from __future__ import annotations

import numbers
from typing import ClassVar

import treadle as tr
from treadle import random
from treadle._errors import ArgumentError
from treadle._tensor.conversion import cast
from treadle._tensor.functions.arguments import as_axis
from treadle._tensor.functions.primitives import widened
from treadle._tensor.handles import detached
from treadle._tensor.neural import weights
from treadle._tensor.tensor import Tensor
from treadle.nn._computed import Computed, stored_tensor
from treadle.nn._convolution import ConvTranspose1d, ConvTranspose2d, ConvTranspose3d
from treadle.nn._module import Module
from treadle.nn._parameter import Parameter
from treadle.nn.utils.parametrize import Owner, write_all


def kept_axis(weight: Tensor, dim: int | None) -> int | None:
    """To PyTorch's weight norm, -1 means None."""
    return None if dim in (None, -1) else as_axis("weight_norm", dim, weight.ndim)


def output_axis(module: Module, weight: Tensor, dim: int | None, turns: int) -> int:
    if not isinstance(turns, numbers.Integral) or turns < 1:
        raise ArgumentError(f"spectral_norm: n_power_iterations must be a positive integer, not {turns!r}")
    transposed = isinstance(module, ConvTranspose1d | ConvTranspose2d | ConvTranspose3d)
    return as_axis("spectral_norm", int(transposed and weight.ndim > 1) if dim is None else dim, weight.ndim)


def first_guesses(weight: Tensor, axis: int, eps: float) -> list[Tensor]:
    """Of the left and the right singular vector."""
    draws = [random.normal(shape=size, dtype=weight.dtype) for size in weights.as_matrix(weight, axis).shape]
    return [weights.unit(x, eps).to_device(weight.device) for x in draws]


def improve(matrix: Tensor, left: Tensor, right: Tensor, turns: int, eps: float) -> None:
    """The guesses are computed at once: left pending, they would keep the old weights alive."""
    write_all([left, right], weights.power_iteration(matrix, widened(right), turns, eps))


class _Beside(Computed):
    suffixes: ClassVar[tuple[str, ...]]

    def __init__(self, name: str, dim: int | None) -> None:
        super().__init__(name)
        self.dim = dim

    def parts(self, module: Module) -> list[Tensor]:
        return [getattr(module, self.name + suffix) for suffix in self.suffixes]

    @classmethod
    def remove(cls, caller: str, module: Module, name: str) -> None:
        if not isinstance(rule := getattr(module, "_computed", {}).get(name), cls):
            raise ArgumentError(f"{caller}: {type(module).__name__}.{name} has no such norm")
        plain = Parameter(detached(rule.compute(module)), rule.parts(module)[0].requires_grad)
        tr.eval(plain)
        rule.uninstall(module)
        for suffix in cls.suffixes:
            delattr(module, name + suffix)
        module.register_parameter(name, plain)


class _WeightNorm(_Beside):
    suffixes = ("_g", "_v")

    def split(self, weight: Tensor) -> list[Tensor]:
        return [detached(cast(weights.lengths(weight, self.dim), weight.dtype)), detached(weight)]

    def compute(self, module: Module) -> Tensor:
        lengths, direction = self.parts(module)
        return weights.with_lengths(lengths, direction, self.dim)

    def assign(self, module: Module, value: Tensor) -> None:
        write_all(self.parts(module), self.split(value))


def weight_norm(module: Owner, name: str = "weight", dim: int | None = 0) -> Owner:
    """Train a weight as `weight_g`, the length of each slice along `dim`, and `weight_v`, its direction."""
    weight = stored_tensor("weight_norm", module, name)
    rule = _WeightNorm(name, kept_axis(weight, dim))
    tr.eval(parts := rule.split(weight))
    rule.install(module)
    for suffix, part in zip(rule.suffixes, parts, strict=True):
        module.register_parameter(name + suffix, Parameter(part, weight.requires_grad))
    return module


def remove_weight_norm(module: Owner, name: str = "weight") -> Owner:
    """Make the weight a plain parameter again, with its present value."""
    _WeightNorm.remove("remove_weight_norm", module, name)
    return module


class _SpectralNorm(_Beside):
    suffixes = ("_orig", "_u", "_v")
    dim: int

    def __init__(self, name: str, dim: int, turns: int, eps: float) -> None:
        super().__init__(name, dim)
        self.turns, self.eps = turns, eps

    def install(self, module: Module) -> None:
        super().install(module)
        self._hook = module.register_forward_pre_hook(self._before_forward)

    def uninstall(self, module: Module) -> None:
        super().uninstall(module)
        self._hook.remove()

    def _before_forward(self, module: Module, args: object) -> None:
        if module.training:
            weight, left, right = self.parts(module)
            with tr.no_grad():
                improve(weights.as_matrix(weight, self.dim).T, right, left, self.turns, self.eps)

    def compute(self, module: Module) -> Tensor:
        weight, left, right = self.parts(module)
        return weights.over_singular_value(weight, self.dim, left, right)

    def assign(self, module: Module, value: Tensor) -> None:
        write_all(self.parts(module)[:1], [value])


def spectral_norm(
    module: Owner,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Owner:
    """Make a weight `weight_orig` over its largest singular value.

    In training, each call improves the estimate of that. `dim` is the axis of the outputs: by default 0, or 1
    in a transposed convolution.
    """
    weight = stored_tensor("spectral_norm", module, name)
    rule = _SpectralNorm(name, output_axis(module, weight, dim, n_power_iterations), n_power_iterations, eps)
    guesses = first_guesses(weight, rule.dim, eps)
    rule.install(module)
    module.register_parameter(
        name + "_orig", weight if isinstance(weight, Parameter) else Parameter(weight, False)
    )
    for suffix, guess in zip(rule.suffixes[1:], guesses, strict=True):
        module.register_buffer(name + suffix, guess)
    return module


def remove_spectral_norm(module: Owner, name: str = "weight") -> Owner:
    """Make the weight a plain parameter again, with its present value."""
    _SpectralNorm.remove("remove_spectral_norm", module, name)
    return module
