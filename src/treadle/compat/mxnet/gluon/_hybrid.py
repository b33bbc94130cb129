"""Blocks that run on arrays, as one compiled plan, or on symbols."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import (
    ArgumentError,
    PathLike,
    UnsupportedError,
    tracing,
    trees,
)
from treadle.compat.mxnet import _names, model, symbol
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet._modes import taping
from treadle.compat.mxnet.base import MXNetError
from treadle.compat.mxnet.context import Context, current_context
from treadle.compat.mxnet.gluon._block import Block
from treadle.compat.mxnet.gluon._errors import InputError
from treadle.compat.mxnet.gluon.parameter import ParameterDict
from treadle.compat.mxnet.symbol import Symbol, _running
from treadle.compat.mxnet.symbol._nodes import ancestry, labels

_HINTS = {"static_alloc", "static_shape", "inline_limit", "forward_bulk_size", "backward_bulk_size", "clear"}


@dataclass(frozen=True)
class _Form:
    """A call's arguments, with the class NDArray in place of each array."""

    outline: trees.Outline
    leaves: tuple[Any, ...]
    place: tuple[str, int]
    """The context of the first array."""

    @classmethod
    def of(cls, args: tuple[Any, ...]) -> tuple[Self, list[nd.NDArray]]:
        leaves, outline = trees.flatten(args)
        arrays = [x for x in leaves if isinstance(x, nd.NDArray)]
        context = arrays[0].context if arrays else current_context()
        marked = tuple(nd.NDArray if isinstance(x, nd.NDArray) else x for x in leaves)
        return cls(outline, marked, (context.device_type, context.device_id)), arrays

    def filled(self, values: Sequence[Any]) -> Any:
        rest = iter(values)
        return trees.unflatten(self.outline, [next(rest) if x is nd.NDArray else x for x in self.leaves])

    def input_names(self) -> list[str]:
        count = sum(x is nd.NDArray for x in self.leaves)
        return ["data"] if count == 1 else [f"data{number}" for number in range(count)]


class HybridBlock(Block):
    """Subclass it and define `hybrid_forward(F, x, ...)`, which gets the block's parameters by keyword."""

    hybrid_forward: Callable[..., Any]
    _compiled: Callable[..., Any] | None = None
    _last_form: _Form | None = None
    _compiles = True
    """False where it may keep arrays from call to call. Its children are then the plans."""

    def hybridize(self, active: bool = True, **kwargs: Any) -> None:
        """From now on, run the whole block as one plan of `tr.jit`, with `F` still `nd`."""
        if unknown := [name for name, value in kwargs.items() if name not in _HINTS and value is not None]:
            raise UnsupportedError(f"hybridize: {', '.join(unknown)} is not implemented")
        self._compiled = tr.jit(self._on_tensors) if active and self._compiles else None
        self._active = active
        super().hybridize(active, **kwargs)

    def __getstate__(self) -> dict[str, Any]:
        """A copy must not run the original's plans."""
        return vars(self) | {"_compiled": self._compiled is not None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _compiled=tr.jit(self._on_tensors) if state["_compiled"] else None)

    def forward(self, *args: Any) -> Any:
        form, arrays = _Form.of(args)
        if any(isinstance(x, Symbol) for x in form.leaves):
            if arrays:
                raise InputError(f"{self.name}: the inputs must be all NDArrays or all Symbols")
            # Operators are numbered afresh in each call, unless the block has no prefix of its own.
            with nullcontext() if self._anonymous else _names.Scope(self.prefix, self.params).entered():
                return self.hybrid_forward(symbol, *args, **{k: x.var() for k, x in self._reg_params.items()})
        if not arrays:
            kinds = ", ".join(type(x).__name__ for x in args)
            raise InputError(f"{self.name}: needs an NDArray or a Symbol, not ({kinds}); use nd.array")
        self._last_form = form
        context = arrays[0].context
        if self._compiled is None or tracing.is_tracing() or self._has_hooked_child():
            with context:
                return self._on_arrays(*args)
        with taping():
            results = self._compiled(form, *[x._recordable() for x in arrays])
        return trees.map_leaves(lambda x: nd.NDArray(x, context) if isinstance(x, Tensor) else x, results)

    def _on_tensors(self, form: _Form, *tensors: Tensor) -> Any:
        with Context(*form.place):
            results = self._on_arrays(*form.filled([nd.NDArray(x) for x in tensors]))
        return trees.map_leaves(lambda x: x._tensor if isinstance(x, nd.NDArray) else x, results)

    def _on_arrays(self, *args: Any) -> Any:
        tracing.guard(lambda: (*self._children.values(), *[(x, x._moves) for x in self._reg_params.values()]))
        if waiting := [x for x in self._reg_params.values() if x._pending is not None]:
            self.infer_shape(*args)
            for parameter in waiting:
                parameter._finish_deferred_init()
        return self.hybrid_forward(nd, *args, **{name: x.data() for name, x in self._reg_params.items()})

    def _graph(self, form: _Form, inputs: Sequence[Symbol]) -> Symbol:
        return symbol.Group(trees.flatten(HybridBlock.forward(self, *form.filled(inputs)))[0])

    def infer_shape(self, *args: Any) -> None:
        """Complete the shapes of the parameters, from the operators that would read them."""
        form, arrays = _Form.of(args)
        pairs = zip(form.input_names(), arrays, strict=True)
        graph = self._graph(form, [symbol.var(name, shape=x.shape, dtype=x.dtype) for name, x in pairs])
        shapes, _ = _running.infer(graph._heads, {})
        for name, parameter in self.collect_params().items():
            parameter.shape = shapes.get(name)

    def infer_type(self, *args: Any) -> None:
        """Cast the parameters to the dtypes that the operators imply from those of the inputs."""
        form, arrays = _Form.of(args)
        graph = self._graph(form, list(map(symbol.var, names := form.input_names())))
        parameters = self.collect_params()
        graph = graph._substituted({name: symbol.var(name) for name in parameters})  # without their dtypes
        for name, dtype in _dtypes(graph, {n: x.dtype for n, x in zip(names, arrays, strict=True)}).items():
            if name in parameters:
                parameters[name].cast(dtype)

    def export(self, path: PathLike, epoch: int = 0, remove_amp_cast: bool = True) -> None:
        """Write PATH-symbol.json and PATH-0000.params. The inputs are `data`, or `data0`, `data1`..."""
        if self._last_form is None:
            raise MXNetError(f"export: call {self.name} once first, so that its inputs are known")
        graph = self._graph(self._last_form, list(map(symbol.var, self._last_form.input_names())))
        parameters = self.collect_params()
        arguments, states = (
            {name: parameters[name]._reduce() for name in names if name in parameters}
            for names in (graph.list_arguments(), graph.list_auxiliary_states())
        )
        model.save_checkpoint(path, epoch, graph, arguments, states)


def _dtypes(graph: Symbol, known: dict[str, Any]) -> dict[str, Any]:
    """Those of the variables, as far as they can be told."""
    read = graph.list_arguments()
    arguments, _, states = graph.infer_type_partial(**{name: x for name, x in known.items() if name in read})
    pairs = zip(read + graph.list_auxiliary_states(), arguments + states, strict=True)
    return {name: dtype for name, dtype in pairs if dtype is not None}


class SymbolBlock(HybridBlock):
    """A graph as a block, which can be trained. Each variable that is not among `inputs` is a parameter."""

    def __init__(self, outputs: Any, inputs: Any, params: ParameterDict | None = None) -> None:
        super().__init__(prefix="")
        self._params = ParameterDict("", params)
        self._outputs = symbol.Group(trees.flatten(outputs)[0])
        self._inputs = (fed := symbol.Group(trees.flatten(inputs)[0])).list_outputs()
        _running.check(self._outputs._heads)
        variables, states = self._outputs._variables(), self._outputs.list_auxiliary_states()
        if unknown := [name for name in self._inputs if name not in variables]:
            raise ArgumentError(
                f"SymbolBlock: the graph has no input {unknown}; it begins with {[*variables][:3]}"
            )
        given = {*self._inputs, *labels(ancestry(self._outputs._heads))}
        names = [name for name in variables if name not in given]
        common = os.path.commonprefix(names)  # noqa: RUF071 (MXNet shortens saved keys by characters)
        dtypes = _dtypes(self._outputs, _dtypes(fed, {}))
        for name in names:
            hints = variables[name].attributes
            dtype = {} if name in (params or ()) else {"dtype": dtypes.get(name, np.float32)}
            self._reg_params[name.removeprefix(common)] = self.params.get(
                name,
                init=hints.get("__init__"),
                allow_deferred_init=True,
                differentiable=name not in states,
                **dtype,
            )
        self.hybridize()

    def cast(self, dtype: Any) -> None:
        """As in the layer, BatchNorm's parameters are never kept in half precision."""
        norms = [node for node in ancestry(self._outputs._heads) if "BatchNorm" in node.operator]
        wide = (
            {x.node.name for node in norms for x in node.operands[1:]}
            if np.dtype(dtype) == np.float16
            else ()
        )
        for name, parameter in self.params.items():
            parameter.cast(np.float32 if name in wide else dtype)

    def _summary(self) -> str:
        return f"\n{self._outputs} : {len(self._inputs)} -> {len(self._outputs)}\n"

    @staticmethod
    def imports(
        symbol_file: PathLike,
        input_names: str | Sequence[str],
        param_file: PathLike | None = None,
        ctx: Any = None,
        allow_missing: bool = False,
        ignore_extra: bool = False,
    ) -> SymbolBlock:
        names = [input_names] if isinstance(input_names, str) else input_names
        block = SymbolBlock(symbol.load(symbol_file), list(map(symbol.var, names)))
        if param_file is not None:
            block.params.load(
                param_file, ctx, allow_missing, ignore_extra, cast_dtype=True, dtype_source="saved"
            )
        return block

    def hybrid_forward(self, F: Any, /, *args: Any, **weights: Any) -> Any:
        inputs = trees.flatten(args)[0]
        if len(inputs) != len(self._inputs):
            raise ArgumentError(f"SymbolBlock: got {len(inputs)} inputs for {self._inputs}")
        values = dict(zip(self._inputs, inputs, strict=True))
        values |= {self._reg_params[key].name: x for key, x in weights.items()}
        results = self._outputs.eval(**values) if F is nd else list(self._outputs._substituted(values))
        return results[0] if len(results) == 1 else results
