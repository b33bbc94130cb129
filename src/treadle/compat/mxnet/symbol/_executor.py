"""The Executor: a graph with its arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import ArgumentError, Shape
from treadle.compat._gaps import Partial
from treadle.compat.mxnet import autograd
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.base import MisfitError, MXNetError, as_list
from treadle.compat.mxnet.context import Context, device_of
from treadle.compat.mxnet.ndarray._calls import require_array
from treadle.compat.mxnet.symbol import _running
from treadle.compat.mxnet.symbol._nodes import Node
from treadle.compat.mxnet.symbol._passes import Graph, Passes, Taped, Tensors, needs_values, store

if TYPE_CHECKING:
    from treadle.compat.mxnet.symbol._symbol import Symbol

Arrays = dict[str, nd.NDArray]


class Executor(Partial):
    """Make one with `Symbol.bind` or `simple_bind`. Each `forward` writes into the same `outputs`."""

    def __init__(
        self,
        symbol: Symbol,
        ctx: Context,
        arguments: Arrays,
        gradients: Arrays,
        requests: dict[str, str],
        states: Arrays,
        outputs: Sequence[tuple[Shape | None, Any]],
    ) -> None:
        self._symbol, self._ctx, self._requests = symbol, ctx, requests
        self.arg_dict, self.aux_dict = arguments, states
        self.grad_dict: dict[str, Any] = {name: gradients.get(name) for name in arguments}
        self.arg_arrays, self.aux_arrays = list(arguments.values()), list(states.values())
        self.grad_arrays = list(self.grad_dict.values())
        self.outputs = [
            nd.NDArray(tr.zeros((1,) if shape is None else shape, dtype), ctx) for shape, dtype in outputs
        ]
        wanted = {name: (gradients[name], request) for name, request in requests.items()}
        self._passes = Passes(Graph(symbol._heads, arguments | states, wanted))
        self._stepwise = needs_values(symbol._heads)
        self._watcher: _running.Watcher | None = None
        self._only_inputs: Sequence[str] | None = None
        """Where it is known that the other arrays seldom change."""
        self._backward_follows = False
        """Whether a `backward` without gradients is expected. One plan then makes both passes."""
        self._trained = False
        self._ahead: Taped | Tensors | None = None
        self._read: Graph | None = None
        """The values that the forward pass saw, until the backward one."""

    @property
    def output_dict(self) -> Arrays:
        return dict(zip(self._symbol.list_outputs(), self.outputs, strict=True))

    def forward(self, is_train: bool = False, **kwargs: Any) -> list[nd.NDArray]:
        """Keywords give new values to arguments."""
        self._fill("forward", self.arg_dict, kwargs, False)
        self._trained, self._ahead = bool(is_train), None
        if self._stepwise or self._watcher:
            self._ahead = self._passes.graph.forward(self._trained, bool(self._requests), True, self._watcher)
            results = [x.detach() for x in self._ahead.outputs]
        elif is_train and self._backward_follows and self._requests:
            results, self._ahead = self._passes.run(True, True, [], once=False)
        elif not is_train and self._only_inputs is not None:
            results = self._passes.predict(self._only_inputs, device_of(self._ctx))
        else:
            results = self._passes.run(self._trained, True, None)[0]
        self._backward_follows &= not is_train
        self._read = self._passes.graph.snapshot() if is_train and self._ahead is None else None
        return self._present(results)

    def _train(self, update: Callable[[], None]) -> None:
        """`forward`, `backward` and then `update`."""
        self._trained, self._ahead, self._read = True, None, None
        self._present(self._passes.train(update))

    def _present(self, results: Tensors) -> list[nd.NDArray]:
        with autograd.pause():
            for array, result in zip(self.outputs, results, strict=True):
                store(array, result)
        return self.outputs

    def backward(self, out_grads: Any = None, is_train: bool = True) -> None:
        """Write or add the gradients. `out_grads` has one for each output, up to the last that is no loss."""
        if isinstance(out_grads, Mapping):
            out_grads = [out_grads[name] for name in self._symbol.list_outputs()]
        seeds = [
            require_array("backward", x)._tensor for x in ([] if out_grads is None else as_list(out_grads))
        ]
        if not self._requests:
            return
        if isinstance(self._ahead, Taped):
            gradients = self._ahead.gradients(seeds)
        elif self._ahead is None or seeds:
            gradients = self._recomputed(seeds)
        else:
            gradients = self._ahead
        self._backward_follows = not seeds
        self._passes.graph.deliver(gradients)
        tr.eval([self.grad_dict[name]._tensor for name in self._requests])

    def _recomputed(self, seeds: Tensors) -> Any:
        """A plan keeps no activations, so this makes the forward pass again."""
        read, self._read = self._read, None
        if read is not None and not read.is_like(self._passes.graph):
            return read.forward(self._trained, True, False).gradients(seeds)
        return self._passes.run(self._trained, False, seeds)[1]

    @staticmethod
    def _fill(subject: str, arrays: Arrays, values: Mapping[str, Any], allow_extra: bool) -> None:
        if not allow_extra and (unknown := values.keys() - arrays.keys()):
            raise ArgumentError(f"{subject}: the graph has no {min(unknown)!r} among {[*arrays][:9]}")
        known = {name: x for name, x in values.items() if name in arrays}
        for name, x in known.items():
            if getattr(x, "shape", None) != arrays[name].shape:
                got = getattr(x, "shape", type(x).__name__)
                raise MisfitError(
                    f"{subject}: {name} needs an array of shape {arrays[name].shape}, not {got}"
                )
        with autograd.pause():
            for name, x in known.items():
                if x is not arrays[name]:
                    nd.array(x, dtype=arrays[name].dtype).copyto(arrays[name])

    def copy_params_from(
        self,
        arg_params: Mapping[str, Any],
        aux_params: Mapping[str, Any] | None = None,
        allow_extra_params: bool = False,
    ) -> None:
        values = {**arg_params, **(aux_params or {})}
        self._fill("copy_params_from", self.arg_dict | self.aux_dict, values, allow_extra_params)

    def reshape(
        self, partial_shaping: bool = False, allow_up_sizing: bool = False, **kwargs: Shape
    ) -> Executor:
        """An executor for other shapes, whose arrays are views of these where they fit."""
        shapes, results = _running.infer(self._symbol._heads, kwargs)

        def fitted(array: nd.NDArray, shape: Shape) -> Any:
            if math.prod(shape) > array.size:
                return nd.zeros(shape, array.context, array.dtype)
            return array if shape == array.shape else array.reshape(-1)[: math.prod(shape)].reshape(shape)

        for name, x in (self.arg_dict | self.aux_dict).items():
            if shapes[name] != x.shape and name not in kwargs and not partial_shaping:
                raise MXNetError(f"reshape: {name} would change to {shapes[name]}; pass partial_shaping=True")
            if math.prod(shapes[name]) > x.size and not allow_up_sizing:
                raise MXNetError(f"reshape: {name} would grow to {shapes[name]}; pass allow_up_sizing=True")
        arguments, gradients, states = (
            {name: fitted(x, shapes[name]) for name, x in arrays.items() if x is not None}
            for arrays in (self.arg_dict, self.grad_dict, self.aux_dict)
        )
        made = Executor(self._symbol, self._ctx, arguments, gradients, self._requests, states, [])
        made.outputs = [fitted(x, shape or (1,)) for x, shape in zip(self.outputs, results, strict=True)]
        return made

    def set_monitor_callback(self, callback: Callable[[bytes, Any], Any], monitor_all: bool = False) -> None:
        """Call it with the name and value of each operator's outputs, and with `monitor_all` its inputs."""

        def watch(node: Node, inputs: Sequence[Tensor], results: Sequence[Tensor]) -> None:
            named = []
            slots = node.definition.slots(node.arguments)
            for number, (x, value) in (
                enumerate(zip(node.operands, inputs, strict=False)) if monitor_all else ()
            ):
                named += [(x.node.name, value)] * (not x.node.operands)
                named.append(
                    (f"{node.name}_{slots[number] if number < len(slots) else f'arg{number}'}", value)
                )
            for name, value in [*named, *zip(node.output_names(), results, strict=False)]:
                with autograd.pause():
                    callback(name.encode(), nd.NDArray(value.detach().copy()))

        self._watcher = watch

    def debug_str(self) -> str:
        return self._symbol.debug_str()
