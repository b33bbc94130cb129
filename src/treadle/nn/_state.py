"""What modules and optimizers do to their tensors: save and load values, and clear gradients."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from treadle._errors import ArgumentError, ArgumentTypeError, DTypeError, ShapeError
from treadle._graph.movement import full
from treadle._tensor import tracing, views
from treadle._tensor.autograd import no_grad, write_gradient
from treadle._tensor.conversion import asarray
from treadle._tensor.handles import detached
from treadle._tensor.tensor import Tensor
from treadle.nn._rollback import Rollback
from treadle.nn._watching import attributes

if TYPE_CHECKING:
    from treadle.nn._module import Module

EXTRA = "_extra_state"
MOST_NAMED = 8
_SNAPSHOT = (
    "an entry of a state dict, which is a snapshot; set state[key] = value and call load_state_dict(state), "
    "or write to the live tensors of state_dict(keep_vars=True) inside `with tr.no_grad():`"
)


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]


def entry(value: Any, refusal: str = _SNAPSHOT) -> Any:
    """What a state dict holds for `value`. Nothing may write into it."""
    return views.read_only(value, refusal) if isinstance(value, Tensor) else copy.deepcopy(value)


def duplicate(value: Any) -> Any:
    """A copy that its taker may keep and write."""
    return detached(value) if isinstance(value, Tensor) else copy.deepcopy(value)


def merge(state: dict[str, Any], entries: Mapping[str, Any]) -> None:
    for key, value in entries.items():
        if key in state:
            raise ArgumentError(f"state_dict: two tensors are both {key!r}; rename the one with a dot")
        state[key] = value


def of_child(child: Module, prefix: str, keep_vars: bool) -> dict[str, Any]:
    """An override may take any of the arguments. It may edit the dict that it is given, or return another."""
    state: dict[str, Any] = {}
    arguments = {"destination": state, "prefix": prefix, "keep_vars": keep_vars}
    arguments = _accepted(child.state_dict, arguments) if child._defines("state_dict") else arguments
    if (returned := child.state_dict(**arguments)) is not None:  # type: ignore[arg-type]
        state = returned
    if "prefix" not in arguments:
        return {prefix + key: x for key, x in state.items()}
    if child._defines("load_state_dict"):  # which is handed only what is under its name
        return {prefix + key.removeprefix(prefix): x for key, x in state.items()}
    return state


def _accepted(method: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(method).parameters
    takes_any = any(x.kind is x.VAR_KEYWORD for x in parameters.values())
    return {name: x for name, x in arguments.items() if takes_any or name in parameters}


def checked_value(name: str, value: Any, target: Tensor) -> Tensor:
    """A copy of `value` that `target` can take, and that no later change to a file or array can reach."""
    try:
        source = asarray(value if tracing.is_tracing() else np.asarray(value), target.dtype, target.device)
    except (DTypeError, ArgumentError) as error:
        raise DTypeError(f"load_state_dict: {name!r} is not an array of numbers: {error}") from None
    if source.shape != target.shape:
        raise ShapeError(f"load_state_dict: {name!r} has shape {source.shape}, but must have {target.shape}")
    return source


def load(root: Module, values: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    """Write all of the values, or none. A tied tensor needs only one of its names."""
    if not isinstance(values, Mapping):
        raise ArgumentTypeError(
            f"load_state_dict: got {type(values).__name__}, not a dict of tensors; read a file with tr.load"
        )
    modules = list(root.modules())
    with no_grad(), ExitStack() as undo:
        undo.callback(
            Rollback([x for m in modules for x in (attributes(m), m._parameters, m._buffers)]).restore
        )
        for module in modules:
            if module._defines("get_extra_state") and module._defines("set_extra_state"):
                undo.callback(module.set_extra_state, duplicate(module.get_extra_state()))
        missing, unexpected = _hand_out(root, values, strict)
        # What a module leaves out of its own state dict, such as a frozen weight, is not required of others.
        if strict and (unexpected or (missing and not root.state_dict().keys() <= values.keys())):
            faults = {"missing": missing, "unexpected": unexpected}
            text = "; ".join(f"{fault} {_listed(names)}" for fault, names in faults.items() if names)
            raise ArgumentError(
                f"load_state_dict: {text}; pass strict=False to load only the keys that match"
            )
        undo.pop_all()
    return IncompatibleKeys(missing, unexpected)


def _hand_out(root: Module, values: Mapping[str, Any], strict: bool) -> IncompatibleKeys:
    """Give each module the entries under its name, parents first."""
    missing: list[str] = []
    unexpected: list[str] = []
    complaints: list[str] = []
    targets: dict[str, Tensor] = {}
    metadata = getattr(values, "_metadata", {})  # PyTorch's versions of the layers

    def visit(module: Module, prefix: str, entries: dict[str, Any]) -> None:
        about = metadata.get(prefix[:-1], {})
        arguments = entries, prefix, about, True, missing, unexpected, complaints
        for hook in module._load_state_dict_pre_hooks:
            hook.function(module, *arguments)
        module._load_from_state_dict(*arguments)
        targets.update(module._persistent(prefix))
        for name, child in module._modules.items():
            if child is None:
                continue
            below = f"{prefix}{name}."
            share = {key: x for key, x in entries.items() if key.startswith(below)}
            if not child._defines("load_state_dict"):
                visit(child, below, share)
            elif not share and not strict:
                missing.extend(of_child(child, below, keep_vars=True))
            elif report := _load_override(child, below, share, strict):
                missing.extend(below + key for key in report.missing_keys)
                unexpected.extend(below + key for key in report.unexpected_keys)

    # Copies, since a value may be a tensor that an earlier entry writes.
    visit(root, "", {str(key): duplicate(x) if isinstance(x, Tensor) else x for key, x in values.items()})
    if complaints:
        raise ArgumentError(f"load_state_dict: {'; '.join(complaints)}")
    given = {targets[key] for key in targets.keys() - missing}
    return IncompatibleKeys(
        [key for key in missing if targets.get(key) not in given],
        [
            key for key in dict.fromkeys(unexpected) if key not in targets
        ],  # dots can put a key under two names
    )


def _load_override(
    child: Module, prefix: str, entries: dict[str, Any], strict: bool
) -> IncompatibleKeys | None:
    """Call a child's own `load_state_dict` as a user would. In a strict load, it judges its keys itself."""
    own = {key.removeprefix(prefix): x for key, x in entries.items()}
    try:
        report = child.load_state_dict(own, **_accepted(child.load_state_dict, {"strict": strict}))
    except ArgumentError as error:
        raise ArgumentError(f"{error} (in {prefix[:-1]!r})") from None
    return report if isinstance(report, IncompatibleKeys) and not strict else None


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(map(repr, names[:MOST_NAMED])) + more


def clear_gradients(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for x in parameters:
        if set_to_none or x.grad is None:
            x.grad = None
        else:
            write_gradient(x, Tensor(full(x.shape, 0, x.dtype), x.device))
