"""The base of every layer and model."""

from __future__ import annotations

import copy
import textwrap
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType
from typing import Any, ClassVar, Self

import numpy as np

from treadle import _settings
from treadle._errors import ArgumentError, ArgumentTypeError, DTypeError, UnsupportedError
from treadle._graph import dtypes
from treadle._tensor import views
from treadle._tensor.autograd import no_grad
from treadle._tensor.conversion import asarray
from treadle._tensor.functions.calls import explained
from treadle._tensor.jit import eval as evaluate
from treadle._tensor.modes import TRACE
from treadle._tensor.tensor import Tensor
from treadle.nn import _hooks, _state, _summary
from treadle.nn._computed import Computed
from treadle.nn._parameter import Buffer, Parameter
from treadle.nn._watching import attributes, touch, watch_of

_REGISTRIES: dict[str, type] = {"_parameters": Parameter, "_buffers": Tensor}

_attribute = object.__getattribute__


class Module(_hooks.Hooked):
    """A function with state. Assign parameters and modules to attributes, and define `forward`."""

    training: bool
    _optional_state: ClassVar[tuple[str, ...]] = ()
    """Entries that a state dict may lack."""
    _computed: Mapping[str, Computed] = {}
    """It is replaced, never changed."""

    def __init__(self) -> None:
        self._parameters: dict[str, Parameter | None] = {}
        self._buffers: dict[str, Tensor | None] = {}
        self._modules: dict[str, Any] = {}
        self._transient: frozenset[str] = frozenset()
        self.training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedError(f"{type(self).__name__} cannot be called, as it defines no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if len(args) != 1 or type(args[0]) is not Tensor:
            args = tuple([asarray(x) if isinstance(x, np.ndarray) else x for x in args])
        if kwargs:
            kwargs = {name: asarray(x) if isinstance(x, np.ndarray) else x for name, x in kwargs.items()}
        if self._forward_pre_hooks or self._forward_hooks or self._backward_pre_hooks or self._backward_hooks:
            return _hooks.call(self, self.forward, args, kwargs)
        return self.forward(*args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        if trace := TRACE.get():
            watch_of(trace).read(self, name)
        return _attribute(self, name)

    def __getattr__(self, name: str) -> Any:
        own = attributes(self)
        for registry in _REGISTRIES:
            if name in (table := own.get(registry, ())):
                return table[name] if TRACE.get() is None else getattr(self, registry)[name]
        if name in self._computed:
            return self._computed[name].read(self)
        return object.__getattribute__(self, name)  # raises, with a property's own error if that was it

    def __setattr__(self, name: str, value: Any) -> None:
        if name in attributes(self).get("_computed", ()):
            return self._computed[name].assign(self, asarray(value))
        if trace := TRACE.get():
            watch_of(trace).write(self, name, value)
        if isinstance(value, Parameter | Buffer | Module):
            if hasattr(type(self), name) and not isinstance(getattr(type(self), name), property):
                raise ArgumentError(
                    f"{type(self).__name__}: the class has an attribute {name!r}, which would hide this "
                    f"{type(value).__name__}; choose another name"
                )
            if not isinstance(value, Buffer):
                self._register("_modules" if isinstance(value, Module) else "_parameters", name, value)
            elif attributes(self).get("_buffers", {}).get(name) is not value:  # as it is after `+=`
                self.register_buffer(name, value, value.persistent)
            attributes(self).pop(name, None)
        elif name not in attributes(self) and (registry := self._registry_of(name)):
            self._register(registry, name, value)
        else:
            self._check_nothing_is_hidden(name, value)
            object.__setattr__(self, name, value)
        return touch()

    def _check_nothing_is_hidden(self, name: str, value: Any) -> None:
        """A module that only a transform holds would never be trained or saved."""
        inner = value
        while isinstance(inner, FunctionType):
            inner = vars(inner).get("_transformed")
        if not isinstance(inner, Module) or any(inner is module for module in self.modules()):
            return
        if any(parameter.requires_grad for parameter in inner.parameters()):
            raise ArgumentError(
                f"{type(self).__name__}: {name!r} is a function, which would hide the parameters of its "
                f"{type(inner).__name__}; assign the module itself first, and then wrap that attribute"
            )

    def __delattr__(self, name: str) -> None:
        if registry := self._registry_of(name):
            del getattr(self, registry)[name]
        else:
            object.__delattr__(self, name)
        touch()

    def __dir__(self) -> list[str]:
        names = [name for registry in _REGISTRIES for name in getattr(self, registry)]
        return [*super().__dir__(), *filter(str.isidentifier, [*names, *self._computed])]

    def _registry_of(self, name: str) -> str | None:
        own = attributes(self)
        for registry in _REGISTRIES:
            if name in own.get(registry, ()):
                return registry
        return None

    def _register(self, registry: str, name: str, value: Any) -> None:
        owner, kind = type(self).__name__, _REGISTRIES[registry]
        if "_modules" not in attributes(self):
            raise ArgumentError(f"{owner}: call super().__init__() before assigning {name!r}")
        if not isinstance(name, str):
            raise ArgumentTypeError(f"{owner}: a name must be a string, not {name!r}")
        if registry == "_buffers" and isinstance(value, np.ndarray):
            value = asarray(value)
        if value is not None and not isinstance(value, kind):
            repair = f"; or write `{name}[...] = value` under no_grad" if kind is Parameter else ""
            raise ArgumentTypeError(
                f"{owner}: {name!r} needs a {kind.__name__} or None, not {type(value).__name__}{repair}"
            )
        if (previous := self._registry_of(name)) and previous != registry:
            del getattr(self, previous)[name]
        if isinstance(attributes(self).get(name), Tensor | None):  # a placeholder, which would hide it
            attributes(self).pop(name, None)
        getattr(self, registry)[name] = value
        touch()

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Add a parameter. Its name may hold any characters."""
        self._register("_parameters", name, param)

    def register_buffer(self, name: str, tensor: Any, persistent: bool = True) -> None:
        """Add state that is not trained. Unless `persistent`, it stays out of the state dict."""
        self._register("_buffers", name, tensor)
        self._transient = self._transient - {name} if persistent else self._transient | {name}

    def add_module(self, name: str, module: Module | None) -> None:
        self._register("_modules", name, module)

    register_module = add_module

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct(((name, x) for name, x in self._modules.items() if x is not None), True)

    def named_modules(
        self, *, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first."""
        pending, seen = [(prefix, self)], set()
        while pending:
            path, module = pending.pop()
            if not (remove_duplicate and id(module) in seen):
                seen.add(id(module))
                yield path, module
                children = reversed(module._modules.items())
                pending += [(_join(path, name), x) for name, x in children if x is not None]

    def _members(self, registry: str, prefix: str, recurse: bool, once: bool) -> Iterator[tuple[str, Any]]:
        modules = self.named_modules(prefix=prefix, remove_duplicate=once) if recurse else [(prefix, self)]
        found = (
            (_join(path, name), x)
            for path, module in modules
            for name, x in getattr(module, registry).items()
            if x is not None
        )
        return _distinct(found, once)

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._members("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._members("_buffers", prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        return (x for _, x in self.named_children())

    def modules(self) -> Iterator[Module]:
        return (x for _, x in self.named_modules())

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (x for _, x in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (x for _, x in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        found: Module = self._find("module", target, self.named_modules(remove_duplicate=False))
        return found

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Put a module at a dotted path. If `strict`, there must be one already."""
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if not name or ((strict or hasattr(parent, name)) and name not in parent._modules):
            raise ArgumentError(f"{type(self).__name__} has no module {target!r}; named_modules() lists them")
        parent.add_module(name, module)

    def get_parameter(self, target: str) -> Parameter:
        found: Parameter = self._find("parameter", target, self.named_parameters(remove_duplicate=False))
        return found

    def get_buffer(self, target: str) -> Tensor:
        found: Tensor = self._find("buffer", target, self.named_buffers(remove_duplicate=False))
        return found

    def _find(self, kind: str, target: str, members: Iterator[tuple[str, Any]]) -> Any:
        for name, member in members:
            if name == target:
                return member
        raise ArgumentError(f"{type(self).__name__} has no {kind} {target!r}; named_{kind}s() lists them")

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` on every module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ArgumentTypeError(f"train: mode must be True or False, not {type(mode).__name__}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad and dtypes.is_inexact(parameter.dtype)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        _state.clear_gradients(self.parameters(), set_to_none)

    @explained
    def to(self, *where: Any, device: str | None = None, dtype: Any = None) -> Self:
        """Move parameters and buffers to a device, and cast the floats among them.

        Parameters stay the same objects, and buffers are replaced. What shared their elements is left alone.
        """
        for item in where:
            if isinstance(item, str) and not item.startswith(("float", "bfloat")):
                device = _settings.parse_device(item)
            else:
                dtype = item
        if dtype is not None and not dtypes.is_float(dtypes.as_dtype(dtype)):
            raise DTypeError(f"to: a module can only be cast to a float dtype, not {dtypes.as_dtype(dtype)}")
        tensors = [*self.parameters(), *self.buffers()]
        tensors += [x.grad for x in tensors if x.grad is not None]
        successors: dict[Tensor, Tensor] = {}
        # A buffer may be its giver's own tensor. What an optimizer may hold has to stay the same object.
        given = {x for x in self.buffers() if not isinstance(x, Parameter) and not x._requires_grad}
        with no_grad():
            for x in tensors:
                moved = asarray(x, dtype if dtypes.is_float(x.dtype) else None, device, copy=True)
                if moved.dtype != x.dtype or moved.device is not x.device:
                    views.replace(successors.setdefault(x, copy.copy(x)) if x in given else x, moved)
        for module in self.modules():
            for name, buffer in module._buffers.items():
                if buffer is not None and buffer in successors:
                    module._register("_buffers", name, successors[buffer])
        evaluate([successors.get(x, x) for x in tensors])
        return self

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self) -> Self:
        return self.to("cuda")

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def bfloat16(self) -> Self:
        return self.to(dtypes.bfloat16)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    @explained
    def state_dict(
        self, destination: dict[str, Any] | None = None, prefix: str = "", keep_vars: bool = False
    ) -> dict[str, Any]:
        """The present values, which later training leaves alone; or with `keep_vars`, the live tensors.

        Each child's entries come from its own `state_dict`, which a subclass may override.
        """
        state = {} if destination is None else destination
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                _state.merge(state, _state.of_child(child, f"{prefix}{name}.", keep_vars))
        return state

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        """Add this module's own entries. Subclasses override it as they do in PyTorch."""
        own: dict[str, Any] = self._persistent(prefix)
        if self._defines("get_extra_state"):
            own[prefix + _state.EXTRA] = self.get_extra_state()
        _state.merge(destination, own if keep_vars else {key: _state.entry(x) for key, x in own.items()})

    def get_extra_state(self) -> Any:
        """Define this to put any other value in the state dict, under `_extra_state`."""
        raise UnsupportedError(f"{type(self).__name__} defines no get_extra_state method")

    def set_extra_state(self, state: Any) -> None:
        """Define this to take back what `get_extra_state` gave."""
        raise UnsupportedError(f"{type(self).__name__} defines no set_extra_state method")

    @explained
    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> _state.IncompatibleKeys:
        """Copy tensors or arrays in. If any entry is wrong, nothing changes.

        A child that overrides this method is handed its entries, without the prefix.
        """
        return _state.load(self, state_dict, strict)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """Take this module's own entries. Subclasses override it as they do in PyTorch."""
        tensors = self._persistent(prefix)
        for key, x in tensors.items():
            if key in state_dict:
                views.restore(x, _state.checked_value(key, state_dict[key], x))
        own = list(tensors)
        if self._defines("set_extra_state"):
            own.append(key := prefix + _state.EXTRA)
            if key in state_dict:
                self.set_extra_state(_state.duplicate(state_dict[key]))
        if strict:
            optional = [prefix + name for name in self._optional_state]
            missing_keys += [key for key in own if key not in state_dict and key not in optional]
            below = tuple(f"{prefix}{name}." for name, x in self._modules.items() if x is not None)
            others = (key for key in state_dict if key not in tensors and not key.startswith(below))
            unexpected_keys += [key for key in others if key.startswith(prefix) and key not in own]

    def _persistent(self, prefix: str) -> dict[str, Tensor]:
        tensors = (self._parameters | self._buffers).items()
        return {prefix + name: x for name, x in tensors if x is not None and name not in self._transient}

    def _defines(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Module, method)

    def summary(self, *inputs: Any) -> str:
        """A table of the modules and their parameter counts; given inputs, also of their output shapes."""
        return _summary.summary(self, inputs)

    def extra_repr(self) -> str:
        """What `repr` shows besides the children."""
        return ""

    def __repr__(self) -> str:
        own = self.extra_repr()
        lines = [*own.splitlines(), *(f"({name}): {x!r}" for name, x in self._modules.items())]
        body = "\n" + textwrap.indent("\n".join(lines), "  ") + "\n" if self._modules else own
        return f"{type(self).__name__}({body})"


_REGISTRIES["_modules"] = Module


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(members: Iterator[tuple[str, Any]], wanted: bool) -> Iterator[tuple[str, Any]]:
    seen = set()
    for name, member in members:
        if not (wanted and id(member) in seen):
            seen.add(id(member))
            yield name, member
