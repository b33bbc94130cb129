"""Giving a graph its arrays."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from treadle.compat._engine import ArgumentError
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.context import Context, usable
from treadle.compat.mxnet.ndarray._array import _require_dense
from treadle.compat.mxnet.ndarray._calls import require_array
from treadle.compat.mxnet.symbol import _dtypes, _running
from treadle.compat.mxnet.symbol._executor import Executor
from treadle.compat.mxnet.symbol._nodes import Output

if TYPE_CHECKING:
    from treadle.compat.mxnet.symbol._symbol import Symbol


def _by_name(subject: str, given: Any, names: Sequence[str]) -> dict[str, Any]:
    if isinstance(given, Mapping):
        return {name: given[name] for name in names if name in given}
    if not isinstance(given, list | tuple) or len(given) != len(names):
        raise ArgumentError(f"bind: {subject} must be a dict, or a list with an entry for each of {names}")
    return dict(zip(names, given, strict=True))


def _arrays(subject: str, given: Any, names: Sequence[str], whole: bool = True) -> dict[str, nd.NDArray]:
    found = {name: x for name, x in _by_name(subject, given or {}, names).items() if x is not None}
    if whole and (lacking := [name for name in names if name not in found]):
        raise ArgumentError(f"bind: {subject} lacks {lacking}")
    return {name: require_array(f"bind, for {name!r}", x) for name, x in found.items()}


def _requests(grad_req: Any, names: Sequence[str]) -> dict[str, str]:
    """Those that ask for a gradient."""
    given = _by_name("grad_req", [grad_req] * len(names) if isinstance(grad_req, str) else grad_req, names)
    if not set(given.values()) <= {"write", "add", "null"}:
        raise ArgumentError(f"bind: a grad_req is 'write', 'add' or 'null', not {grad_req!r}")
    return {name: request for name, request in given.items() if request != "null"}


def bind(
    self: Symbol,
    ctx: Context,
    args: Any,
    args_grad: Any = None,
    grad_req: Any = "write",
    aux_states: Any = None,
    group2ctx: Any = None,
    shared_exec: Executor | None = None,
) -> Executor:
    """An executor that reads and writes these very arrays. Each group is a list, or a dict by name."""
    names = self.list_arguments()
    arguments, states = (
        _arrays("args", args, names),
        _arrays("aux_states", aux_states, self.list_auxiliary_states()),
    )
    gradients = _arrays("args_grad", args_grad, names, whole=False)
    requests = {name: x for name, x in _requests(grad_req, names).items() if name in gradients}
    _running.check(self._heads)
    arrays = arguments | states
    shapes = _running.infer(self._heads, {name: x.shape for name, x in arrays.items()})[1]
    dtypes = _dtypes.solve(self._heads, {name: x.dtype for name, x in arrays.items()})
    outputs = [(shape, dtypes[x]) for shape, x in zip(shapes, self._heads, strict=True)]
    return Executor(self, usable(ctx), arguments, gradients, requests, states, outputs)


def simple_bind(
    self: Symbol,
    ctx: Context,
    grad_req: Any = "write",
    type_dict: Mapping[str, Any] | None = None,
    stype_dict: Mapping[str, str] | None = None,
    group2ctx: Any = None,
    shared_arg_names: Sequence[str] | None = None,
    shared_exec: Executor | None = None,
    shared_buffer: dict[str, nd.NDArray] | None = None,
    **kwargs: Any,
) -> Executor:
    """An executor with new arrays of zeros, whose shapes follow from those that are given by name."""
    for stype in (stype_dict or {}).values():
        _require_dense(stype)
    _running.check(self._heads)
    names, variables = self.list_arguments(), self._variables()
    shapes, results = _running.infer(self._heads, {x: kwargs[x] for x in kwargs.keys() & variables.keys()})
    dtypes, requests = _dtypes.assumed(self._heads, type_dict or {}), _requests(grad_req, names)

    def array(name: str, shared: Mapping[str, Any]) -> Any:
        if (found := shared.get(name)) is None:
            return nd.zeros(shapes[name], ctx, dtypes[Output(variables[name])])
        if found.shape != shapes[name]:
            raise ArgumentError(
                f"simple_bind: {name} needs shape {shapes[name]}, but the shared one has {found.shape}"
            )
        return found

    lent: list[Mapping[str, Any]] = [{}, {}, {}]
    if shared_exec is not None:
        lent = [
            {name: x.get(name) for name in shared_arg_names or ()}
            for x in (shared_exec.arg_dict, shared_exec.grad_dict)
        ]
        lent.append(shared_exec.aux_dict)
    arguments, gradients, states = (
        {name: array(name, shared) for name in part}
        for part, shared in zip((names, requests, self.list_auxiliary_states()), lent, strict=True)
    )
    pool = {} if shared_buffer is None else shared_buffer
    for name in set(names) - set(shared_arg_names or ()):
        if pool.setdefault(name, arguments[name]).shape == shapes[name]:
            arguments[name] = pool[name]
    outputs = [(shape, dtypes[x]) for shape, x in zip(results, self._heads, strict=True)]
    return Executor(self, usable(ctx), arguments, gradients, requests, states, outputs)
