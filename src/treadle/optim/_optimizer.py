"""What all optimizers share: groups of parameters, and their state."""

from __future__ import annotations

import numbers
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from treadle._errors import ArgumentError, ArgumentTypeError, UnsupportedError
from treadle._tensor import tracing
from treadle._tensor.tensor import Tensor
from treadle.nn._state import checked_value, clear_gradients, duplicate, entry

Group = dict[str, Any]
State = dict[str, Tensor]
Parameters = Iterable[Tensor] | Iterable[tuple[str, Tensor]] | Iterable[Group]

_SNAPSHOT = (
    "an entry of an optimizer's state dict, which is a snapshot; replace the entry and call "
    "load_state_dict, or write to the live tensors of optimizer.state"
)


class Optimizer:
    """Parameters in groups, each with its own settings. Subclass it and define `step`, as in PyTorch."""

    _fed: ClassVar[tuple[str, ...]] = ()
    """The settings that a plan reads on each run. A change to any other traces again."""

    def __init__(self, params: Parameters, defaults: Mapping[str, Any]) -> None:
        self.defaults = dict(defaults)
        self.param_groups: list[Group] = []
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self._rates: dict[object, Tensor] = {}
        if isinstance(params, Tensor | dict) or not isinstance(params, Iterable):
            raise ArgumentTypeError(
                f"{type(self).__name__}: got a {type(params).__name__}; "
                "pass model.parameters(), or a list of tensors or of groups"
            )
        items: list[Any] = list(params)
        if not items:
            raise ArgumentError(f"{type(self).__name__}: there are no parameters to optimize")
        for group in items if isinstance(items[0], dict) else [{"params": items}]:
            self.add_param_group(group)

    def add_param_group(self, param_group: Group) -> None:
        """Add `{"params": ..., setting: value, ...}`. Settings left out take the optimizer's defaults."""
        name = type(self).__name__
        if not isinstance(param_group, dict) or "params" not in param_group:
            raise ArgumentTypeError(f"{name}: a group must be a dict with the key 'params'")
        given = param_group["params"]
        if isinstance(given, set):
            raise ArgumentTypeError(f"{name}: the order of a set changes between runs; use a list")
        listed = [given] if isinstance(given, Tensor) else given
        tensors = [x[-1] if isinstance(x, tuple) else x for x in listed]
        for x in tensors:
            if not isinstance(x, Tensor):
                raise ArgumentTypeError(f"{name}: got a {type(x).__name__}; pass model.parameters()")
            if x._entry is not None:
                raise ArgumentError(
                    f"{name}: a tensor of shape {x.shape} was computed from others; detach it"
                )
        if not set(self._parameters()).isdisjoint(tensors):
            raise ArgumentError(f"{name}: a parameter is in more than one group")
        group = self.defaults | param_group | {"params": list(dict.fromkeys(tensors))}
        self._check(group)
        self.param_groups.append(group)

    def _parameters(self) -> list[Tensor]:
        return [x for group in self.param_groups for x in group["params"]]

    def _check(self, group: Group) -> None:
        """Raise if a setting is out of range."""

    def _initial_state(self, parameter: Tensor, group: Group) -> State | None:
        """The state of a parameter before its first step, or None if it cannot be told in advance."""
        return None

    def _upgraded_group(self, saved: Group, present: Group) -> Group:
        """A saved group, with the settings that PyTorch did not have at the time."""
        return saved

    def _upgraded_state(self, saved: dict[str, Any]) -> dict[str, Any]:
        """A parameter's saved state, in our form."""
        return saved

    def _loaded_state(self, key: object, saved: Mapping[str, Any], parameter: Tensor, group: Group) -> Group:
        """A checked copy of the state that was saved for the parameter of number `key`."""
        if (like := self._initial_state(parameter, group)) is None:
            return _copied(saved)
        if missing := [name for name in like if saved.get(name) is None]:
            raise ArgumentError(f"load_state_dict: missing 'state.{key}.{missing[0]}'")
        return {name: checked_value(f"state.{key}.{name}", saved[name], x) for name, x in like.items()}

    def _structure(self) -> object:
        frozen = [name for name in self.defaults if name not in self._fed]
        return [
            (list(map(id, group["params"])), [_comparable(group[name]) for name in frozen])
            for group in self.param_groups
        ]

    def zero_grad(self, set_to_none: bool = True) -> None:
        tracing.guard(self._structure)
        clear_gradients(self._parameters(), set_to_none)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        raise UnsupportedError(f"{type(self).__name__} defines no step method")

    def state_dict(self) -> dict[str, Any]:
        """The present state and settings, with parameters as numbers. Later steps leave it alone."""
        number = {x: n for n, x in enumerate(self._parameters())}
        return {
            "state": {n: _snapshot(self.state[x]) for x, n in number.items() if self.state.get(x)},
            "param_groups": [
                _snapshot(group | {"params": [number[x] for x in group["params"]]})
                for group in self.param_groups
            ],
        }

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Take what `state_dict` gave, here or in PyTorch. If any entry is wrong, nothing changes."""
        _check_form(state_dict)
        saved = state_dict["param_groups"]
        sizes = [[len(group["params"]) for group in groups] for groups in (saved, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ArgumentError(
                f"load_state_dict: the groups have {sizes[0]} parameters, but need {sizes[1]}"
            )
        groups, states = [], {}
        saved_states = {str(key): dict(x) for key, x in state_dict["state"].items()}  # JSON's keys are text
        for number, (old, new) in enumerate(zip(self.param_groups, saved, strict=True)):
            new = self._upgraded_group(_copied(new), old)
            if missing := [name for name in self.defaults if name not in new]:
                raise ArgumentError(
                    f"load_state_dict: group {number} lacks {missing[0]!r}; is it from {type(self).__name__}?"
                )
            groups.append({**new, "params": old["params"]})
            self._check(groups[-1])
            for x, key in zip(old["params"], new["params"], strict=True):
                if values := self._upgraded_state(saved_states.get(str(key), {})):
                    states[x] = self._loaded_state(key, values, x, groups[-1])
        for old, new in zip(self.param_groups, groups, strict=True):
            old.clear()
            old.update(new)
        # Plans hold the present tensors, so those are written rather than replaced.
        for x, state in states.items():
            for name, present in self.state[x].items():
                loaded = state.get(name)
                if (
                    isinstance(present, Tensor)
                    and isinstance(loaded, Tensor)
                    and loaded.shape == present.shape
                ):
                    present._rebind(loaded)
                    state[name] = present
        self.state.clear()
        self.state.update(states)

    def __repr__(self) -> str:
        groups = [
            ", ".join([f"{len(group['params'])} parameters", *(f"{x}={group[x]!r}" for x in self.defaults)])
            for group in self.param_groups
        ]
        return f"{type(self).__name__}({'; '.join(groups)})"


def _comparable(setting: Any) -> Any:
    return id(setting) if isinstance(setting, Tensor) else setting


def _snapshot(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: entry(x, _SNAPSHOT) for name, x in values.items()}


def _copied(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: duplicate(x) for name, x in values.items()}


def _check_form(state_dict: object) -> None:
    def require(condition: bool, complaint: str) -> None:
        if not condition:
            raise ArgumentError(f"load_state_dict: {complaint}")

    if not isinstance(state_dict, Mapping) or not {"state", "param_groups"} <= state_dict.keys():
        raise ArgumentError("load_state_dict: an optimizer's has the keys 'state' and 'param_groups'")
    state, groups = state_dict["state"], state_dict["param_groups"]
    require(
        isinstance(state, Mapping) and all(isinstance(values, Mapping) for values in state.values()),
        "'state' must be a dict with a dict for each parameter",
    )
    require(
        isinstance(groups, list | tuple) and all(isinstance(group, Mapping) for group in groups),
        "'param_groups' must be a list of dicts",
    )
    for number, group in enumerate(groups):
        keys = group.get("params")
        require(
            isinstance(keys, list | tuple) and all(isinstance(key, numbers.Integral | str) for key in keys),
            f"group {number} needs 'params', a list of its parameters' numbers",
        )
