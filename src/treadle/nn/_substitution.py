"""Calling a module as a function of its parameters, which `grad` and `vmap` need."""

from collections.abc import Mapping, Sequence
from typing import Any

from treadle._errors import ArgumentError
from treadle._tensor.conversion import asarray
from treadle.nn._module import Module
from treadle.nn._watching import touch


def functional_call(
    module: Module,
    tensors: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """`module(*args, **kwargs)`, with `tensors` for the parameters and buffers of those names.

    Tied ones change together. The module holds them during the call, so no other thread may use it.
    """
    own = dict(
        [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    )
    given = {
        name: x
        for part in ([tensors] if isinstance(tensors, Mapping) else tensors)
        for name, x in part.items()
    }
    if unknown := [name for name in given if name not in own]:
        raise ArgumentError(f"functional_call: the module has no {unknown}, only {list(own)}")
    others = {own[name]: asarray(x) for name, x in given.items()}
    registries: list[dict[str, Any]] = [
        x for part in module.modules() for x in (part._parameters, part._buffers)
    ]
    places = [(registry, name, x) for registry in registries for name, x in registry.items() if x in others]
    try:
        for registry, name, x in places:
            registry[name] = others[x]
        touch()
        return module(*(args if isinstance(args, tuple) else (args,)), **(kwargs or {}))
    finally:
        for registry, name, x in places:
            registry[name] = x
        touch()
