"""Make a module's tensor a function of others, which are the ones that train."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeVar

import treadle as tr
from treadle._errors import ArgumentError, ArgumentTypeError, ShapeError
from treadle._tensor import views
from treadle._tensor.functions.calls import explain_functions
from treadle._tensor.handles import detached
from treadle._tensor.tensor import Tensor
from treadle.nn._computed import Computed, cached, stored_tensor
from treadle.nn._containers import ModuleDict, ModuleList
from treadle.nn._module import Module
from treadle.nn._parameter import Parameter

__all__ = [
    "ParametrizationList",
    "cached",
    "is_parametrized",
    "register_parametrization",
    "remove_parametrizations",
]

Owner = TypeVar("Owner", bound=Module)


class ParametrizationList(ModuleList):
    """The functions that lead to one tensor, and where they start: `original`, or `original0` and so on."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        super().__init__(modules)
        self.unsafe = unsafe
        start: Any = detached(original)
        with tr.no_grad():
            for module in reversed(self):
                with suppress(NotImplementedError):
                    start = module.right_inverse(start) if hasattr(module, "right_inverse") else start
        self.is_tensor = isinstance(start, Tensor)
        parts = [start] if self.is_tensor else start
        if not isinstance(parts, Sequence) or not all(isinstance(x, Tensor) for x in parts):
            raise ArgumentTypeError(f"right_inverse must return tensors, not {type(start).__name__}")
        self._names = ("original",) if self.is_tensor else tuple(f"original{n}" for n in range(len(parts)))
        if not unsafe:
            _check_like(original, self._applied(parts))
        tr.eval(parts)
        for name, part in zip(self._names, parts, strict=True):
            if self.is_tensor:  # the very tensor, which an optimizer or a tied layer may hold
                _write(original, part)
            _keep(self, name, original if self.is_tensor else _like(original, part))

    def _originals(self) -> list[Tensor]:
        return [getattr(self, name) for name in self._names]

    def _applied(self, values: Sequence[Tensor]) -> Tensor:
        for module in self:
            values = [module(*values)]
        return values[0]

    def forward(self) -> Tensor:
        return self._applied(self._originals())

    def right_inverse(self, value: Tensor) -> None:
        """Write the originals from which `value` comes."""
        start: Any = detached(value)
        with tr.no_grad():
            for module in reversed(self):
                if not hasattr(module, "right_inverse"):
                    raise ArgumentError(
                        f"cannot assign through {type(module).__name__}, which has no right_inverse"
                    )
                start = module.right_inverse(start)
        write_all(self._originals(), [start] if self.is_tensor else start)


def write_all(targets: Sequence[Tensor], values: Sequence[Tensor]) -> None:
    """All or none."""
    shapes = [[x.shape for x in tensors] for tensors in (values, targets)]
    if shapes[0] != shapes[1]:
        raise ShapeError(
            f"the assigned value comes from shapes {shapes[0]}, but the module holds {shapes[1]}"
        )
    for x, value in zip(targets, list(map(detached, values)), strict=True):
        _write(x, value)


def _write(target: Tensor, value: Tensor) -> None:
    with tr.no_grad():
        value = tr.asarray(value, target.dtype, target.device)
        tr.eval(value)
        if value.shape != target.shape:  # so it can share with nothing any more
            target._place = None
        views.restore(target, value)


def _like(original: Tensor, value: Tensor) -> Tensor:
    return (
        Parameter(detached(value), original.requires_grad)
        if isinstance(original, Parameter)
        else detached(value)
    )


def _keep(module: Module, name: str, x: Tensor) -> None:
    if isinstance(x, Parameter):
        module.register_parameter(name, x)
    else:
        module.register_buffer(name, x)


def _check_like(before: Tensor, after: Any) -> None:
    if not isinstance(after, Tensor):
        raise ArgumentTypeError(f"a parametrization must return a tensor, not {type(after).__name__}")
    if (after.shape, after.dtype) != (before.shape, before.dtype):
        raise ArgumentError(
            f"the parametrization turns {before.dtype}{list(before.shape)} into "
            f"{after.dtype}{list(after.shape)}; if that is meant, pass unsafe=True"
        )


class _Parametrized(Computed):
    def compute(self, module: Module) -> Tensor:
        value: Tensor = module.parametrizations[self.name]()
        return value

    def assign(self, module: Module, value: Tensor) -> None:
        module.parametrizations[self.name].right_inverse(value)


def register_parametrization(
    module: Owner, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Owner:
    """Have each read of a parameter or buffer give `parametrization(original)`, after any that it has.

    A method `right_inverse` finds the original, or several, from a value: now, and when the attribute is
    assigned. Unless `unsafe`, the result must have the shape and dtype that it had.
    """
    if not isinstance(parametrization, Module):
        raise ArgumentTypeError(
            f"register_parametrization: got {type(parametrization).__name__}, not an nn.Module"
        )
    if is_parametrized(module, tensor_name):
        parametrization.train(module.training)
        if not unsafe:
            _check_like(before := getattr(module, tensor_name), parametrization(before))
        module.parametrizations[tensor_name].append(parametrization)
        return module
    original = stored_tensor("register_parametrization", module, tensor_name)
    functions = ParametrizationList([parametrization.train(module.training)], original, unsafe)
    _Parametrized(tensor_name).install(module)
    if "parametrizations" not in module._modules:
        module.parametrizations = ModuleDict()
    module.parametrizations[tensor_name] = functions
    return module


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor has a parametrization; or without a name, whether any has."""
    names = [name for name, x in getattr(module, "_computed", {}).items() if isinstance(x, _Parametrized)]
    return bool(names) if tensor_name is None else tensor_name in names


def remove_parametrizations(module: Owner, tensor_name: str, leave_parametrized: bool = True) -> Owner:
    """Make it a plain parameter or buffer again, with its present value, or else with the original's."""
    if not is_parametrized(module, tensor_name):
        raise ArgumentError(f"remove_parametrizations: {tensor_name!r} has no parametrization")
    functions = module.parametrizations[tensor_name]
    plain = functions._originals()[0]
    if leave_parametrized:
        plain = plain if functions.is_tensor else _like(plain, plain)
        _write(plain, detached(functions()))
    elif not functions.is_tensor:
        raise ArgumentError(f"remove_parametrizations: {tensor_name!r} has several originals to go back to")
    module._computed[tensor_name].uninstall(module)
    del module.parametrizations[tensor_name]
    if not module.parametrizations:
        del module.parametrizations
    _keep(module, tensor_name, plain)
    return module


explain_functions(globals(), __all__)
