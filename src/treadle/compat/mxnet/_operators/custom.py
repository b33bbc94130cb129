"""`Custom`: an operator that a program defines in Python, through `mx.operator`."""

from __future__ import annotations

import itertools
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import FLOATS
from treadle.compat._engine import Array, Shape, changed, printable, recording, tracing
from treadle.compat.mxnet._modes import RECORDS, is_training
from treadle.compat.mxnet._operators.table import OPERATORS, Arguments, DType, Operator, require
from treadle.compat.mxnet.base import MXNetError, NotImplementedByTreadle
from treadle.compat.mxnet.context import current_context

Tensors = list[Tensor]
Layout = list[tuple[Shape, DType]]

_LONG = tr.int64, tr.uint64

PROPERTIES: dict[str, Callable[..., Any]] = {}
"""The registered subclasses of CustomOpProp."""


class _Any(Operator):
    def is_defined(self, attributes: Arguments) -> bool:
        return attributes.get("op_type") in PROPERTIES

    def specialized(self, attributes: Arguments) -> Operator:
        if not self.is_defined(attributes):
            raise NotImplementedByTreadle(
                f"the Custom operator {printable(str(attributes.get('op_type')))} is not registered; "
                "import the module that calls mx.operator.register for it"
            )
        # Inputs may come by name too.
        options = {
            key: str(value)
            for key, value in attributes.items()
            if key not in ("op_type", "ctx")
            and not key.startswith("__")
            and not hasattr(value, "reshape_like")
        }
        return Custom(attributes["op_type"], options)


OPERATORS["Custom"] = _Any("Custom", lambda: None)


class Custom(Operator):
    """One registered operator, with its options."""

    def __init__(self, kind: str, options: dict[str, str]) -> None:
        self._kind, self._made = kind, dict[Any, Any]()
        with self._reporting("__init__"):
            self._properties = properties = PROPERTIES[kind](**options)
            arguments, states = properties.list_arguments(), properties.list_auxiliary_states()
            names = properties.list_outputs()
        super().__init__("Custom", lambda: None, mixed=True, outputs=lambda given: names)
        self.function, self.count, self._results = self._call, len(arguments), len(names)
        self.inputs = *arguments, *states
        self.fewest_inputs, self.states = len(self.inputs), list(range(self.count, len(self.inputs)))

    def parse(self, attributes: Arguments) -> dict[str, Any]:
        return {}

    @contextmanager
    def _reporting(self, method: str) -> Iterator[None]:
        try:
            with changed(RECORDS, False), recording(False):
                yield
        except Exception as error:
            raise MXNetError(f"{method} of the Custom operator {self._kind} raised {error!r}") from error

    def _inferred(self, method: str, inputs: Sequence[Any], read: Any) -> tuple[list[Any], list[Any]]:
        with self._reporting(method):
            arguments, results, *states = getattr(self._properties, method)(list(inputs[: self.count]))
            require(len(results) == self._results, f"{len(results)} outputs, where it lists {self._results}")
            return [*map(read, [*arguments, *itertools.chain(*states)])], [*map(read, results)]

    def shapes(self, inputs: Sequence[Shape]) -> tuple[list[Shape], list[Shape]]:
        """Those of the inputs, and of the results."""
        return self._inferred(
            "infer_shape", [list(map(int, x)) for x in inputs], lambda x: tuple(map(int, x))
        )

    def dtypes(self, inputs: Sequence[Any]) -> tuple[list[DType], list[DType]]:
        return self._inferred("infer_type", [x.type for x in inputs], np.dtype)

    def _call(self, *inputs: Tensor) -> Tensors:
        count, given, trains = self.count, _layout(inputs), is_training()
        shapes, dtypes = [shape for shape, _ in given], [dtype for _, dtype in given]
        made = list(zip(self.shapes(shapes)[1], self.dtypes(dtypes)[1], strict=True))
        if (instance := self._made.get(key := tuple(given))) is None:
            with self._reporting("create_operator"), tracing.untraced():
                facts = list(map(list, shapes[:count])), [x.type for x in dtypes[:count]]
                instance = self._made[key] = self._properties.create_operator(current_context(), *facts)

        def forward(tensors: Tensors) -> Tensors:
            arrays, results = _arrays(tensors), _arrays([tr.zeros(*x) for x in made])
            with self._reporting("forward"):
                instance.forward(
                    is_train=trains,
                    req=["write"] * len(made),
                    in_data=arrays[:count],
                    out_data=results,
                    aux=arrays[count:],
                )
                return _computed(results + arrays[count:])

        def backward(tensors: Tensors) -> Tensors:
            arrays, gradients = _arrays(tensors), _arrays([tr.zeros(*x) for x in given[:count]])
            results, incoming = arrays[len(given) : -len(made)], arrays[-len(made) :]
            with self._reporting("backward"):
                instance.backward(
                    req=["write"] * count,
                    out_grad=incoming,
                    in_data=arrays[:count],
                    out_data=results,
                    in_grad=gradients,
                    aux=arrays[count : len(given)],
                )
                return _computed(gradients)

        values = [x.detach().copy() for x in inputs]
        produced = _in_python(forward, values, made + given[count:])
        results, states = produced[: len(made)], produced[len(made) :]
        with tr.no_grad():
            for state, value in zip(inputs[count:], states, strict=True):
                state._rebind(value)

        def pullback(incoming: Tensors) -> list[Tensor | None]:
            tensors = [*values[:count], *states, *results, *incoming]
            return [x if x.dtype in FLOATS else None for x in _in_python(backward, tensors, given[:count])]

        taped: Tensors = tr.custom_gradient(lambda operands: (results, pullback))(list(inputs[:count]))
        return taped


def _layout(tensors: Sequence[Tensor]) -> Layout:
    return [(tuple(map(int, x.shape)), x.dtype) for x in tensors]


def _arrays(tensors: Tensors) -> list[Any]:
    from treadle.compat.mxnet.ndarray import NDArray  # which imports the operators

    return [NDArray(x.detach().copy()) for x in tensors]


def _computed(arrays: list[Any]) -> Tensors:
    tr.eval(tensors := [x._tensor.copy() for x in arrays])
    return tensors


def _in_python(function: Callable[[Tensors], Tensors], inputs: Tensors, layout: Layout) -> Tensors:
    """Call it now, or in a trace as a step of the plan. A step has one result, so they are packed."""
    if not tracing.is_tracing():
        return function(inputs)
    tickets, latest = itertools.count(), deque[tuple[list[Array], Array]](maxlen=1)

    def step(*arrays: Array) -> Array:
        # A gradient computes the forward pass again, which must not repeat draws or effects.
        for seen, packed in latest:
            if all(np.array_equal(x, y, equal_nan=True) for x, y in zip(seen, arrays, strict=True)):
                return packed
        kept = [x.copy() for x in arrays]
        with tracing.untraced():
            results = function(list(map(tr.asarray, kept[1:])))
            packed = tr.concat([_packed(x) for x in results]).numpy()
        latest.append((kept, packed))
        return packed

    *cuts, total = itertools.accumulate(math.prod(shape) * (1 + (dtype in _LONG)) for shape, dtype in layout)
    ticket = tracing.feed(lambda: next(tickets), tr.int64)
    parts = tr.split(tr.host_call(step, ticket, *inputs, shape=(total,), dtype=tr.float64), cuts)
    return [_unpacked(x, dtype).reshape(shape) for x, (shape, dtype) in zip(parts, layout, strict=True)]


def _packed(x: Tensor) -> Tensor:
    """A row of float64. An integer of 64 bits has too many digits for one, and goes as two halves."""
    return tr.astype(tr.stack([x >> 32, x & 0xFFFFFFFF]) if x.dtype in _LONG else x, tr.float64).ravel()


def _unpacked(row: Tensor, dtype: DType) -> Tensor:
    if dtype not in _LONG:
        return tr.astype(row, dtype)
    high, low = tr.split(tr.astype(row, dtype), 2)
    return high << 32 | low
