"""The operators of a backward pass, and the names of their blobs."""

import bisect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from treadle.compat._engine import UnsupportedError
from treadle.compat.caffe2._differentiation import (
    differentiable,
    draws,
    forward_type,
    gradient_operator,
    row_indices,
    saved_name,
    set_apart,
)
from treadle.compat.caffe2._errors import EnforceError
from treadle.compat.caffe2._messages import make_argument
from treadle.compat.caffe2.proto import caffe2_pb2


class GradientSlice(NamedTuple):
    """A sparse gradient: the blob of some row numbers, and the blob of those rows."""

    indices: Any
    values: Any


Gradient = str | GradientSlice


class Backward:
    """Walks the forward operators from last to first, keeping the gradient of each blob's current value."""

    def __init__(
        self, forward: Sequence[caffe2_pb2.OperatorDef], seeds: Mapping[str, Gradient | None]
    ) -> None:
        """A seed of None stands for ones."""
        self.operators: list[caffe2_pb2.OperatorDef] = []
        self.gradients: dict[str, Gradient] = {}
        """Of the earliest value that each blob held."""
        self._forward = forward
        self._seeds = set(seeds.values())  # the caller's blobs: a sum in one would grow with every run
        self._pending: dict[str, Gradient] = {}
        self._writers: dict[str, list[int]] = defaultdict(list)
        hidden: set[str] = set()
        for position, op in enumerate(forward):
            saved = {saved_name(op, blob) for blob in op.input if blob in op.output}
            if saved & hidden:
                set_apart(op, position)
            hidden |= saved
            for blob in op.output:
                self._writers[blob].append(position)
        for blob, seed in seeds.items():
            ones = f"{blob}_autogen_grad"
            self._pending[blob] = self.gradients[blob] = seed or self._emit(
                "ConstantFill", [blob], ones, value=1.0
            )
        for position in reversed(range(len(forward))):
            self._step(position, forward[position])

    def _emit(self, kind: str, inputs: Sequence[str], output: str, **arguments: Any) -> str:
        arg = [make_argument(*item) for item in arguments.items()]
        self.operators.append(caffe2_pb2.OperatorDef(type=kind, input=inputs, output=[output], arg=arg))
        return output

    def _value(self, blob: str, position: int) -> str:
        """Where the value that `blob` had before the operator at `position` is found, after the last one."""
        writers = self._writers[blob]
        later = [self._forward[n] for n in writers[bisect.bisect_left(writers, position) :]]
        if not later:
            return blob
        if blob not in later[0].input or not differentiable(later[0]):
            raise EnforceError(
                f"a gradient needs the value of blob {blob!r} that {later[0].type} overwrites; "
                "give that operator's output a name of its own"
            )
        return saved_name(later[0], blob)

    def _step(self, position: int, op: caffe2_pb2.OperatorDef) -> None:
        arriving = {n: self._pending.pop(blob) for n, blob in enumerate(op.output) if blob in self._pending}
        if arriving and forward_type(op):
            raise EnforceError(f"{op.type} is a gradient operator, and has no gradient of its own")
        if arriving and op.type in ("If", "While"):
            raise UnsupportedError(f"{op.type} has no gradient here; train without it, or use StopGradient")
        if arriving and op.type == "Python":
            self._call_back(op, arriving, position)
        if not arriving or not (wanted := differentiable(op)):
            return
        seeds = {n: self._dense(op.output[n], found, position + 1) for n, found in arriving.items()}
        inputs = [self._value(blob, position) for blob in op.input]
        if draws(op):
            inputs += [self._value(mask, position + 1) for mask in op.output[1:]]
        results = {n: self._name(op, n, position) for n in wanted}
        self.operators.append(gradient_operator(op, inputs, seeds, results))
        rows = row_indices(op)
        for n, name in results.items():
            part = GradientSlice(inputs[rows], name) if n == 0 and rows is not None else name
            self._add(op.input[n], part, position)

    def _name(self, op: caffe2_pb2.OperatorDef, n: int, position: int) -> str:
        blob = op.input[n]
        shared = blob in self._pending or list(op.input).count(blob) > 1
        return f"_{blob}_grad_autosplit_{position}_{n}" if shared else f"{blob}_grad"

    def _call_back(self, op: caffe2_pb2.OperatorDef, arriving: Mapping[int, Gradient], position: int) -> None:
        if len(arriving) < len(op.output):
            raise EnforceError("the gradient of a Python operator needs that of each of its outputs")
        inputs = [self._value(blob, position) for blob in op.input]
        inputs += [self._value(blob, position + 1) for blob in op.output]
        inputs += [self._dense(op.output[n], found, position + 1) for n, found in arriving.items()]
        results = [self._name(op, n, position) for n in range(len(op.input))]
        arg = [*op.arg, make_argument("backward", 1)]
        self.operators.append(caffe2_pb2.OperatorDef(type=op.type, input=inputs, output=results, arg=arg))
        for blob, name in zip(op.input, results, strict=True):
            self._add(blob, name, position)

    def _dense(self, blob: str, gradient: Gradient, position: int) -> str:
        if isinstance(gradient, str):
            return gradient
        inputs = [*gradient, self._value(blob, position)]
        return self._emit("SparseToDense", inputs, f"{gradient.values}_dense")

    def _add(self, blob: str, part: Gradient, position: int) -> None:
        total = self._pending.get(blob)
        if isinstance(total, GradientSlice) and isinstance(part, GradientSlice):
            indices = self._emit("Concat", [total.indices, part.indices], f"{blob}_grad_indices", axis=0)
            values = self._emit("Concat", [total.values, part.values], f"{blob}_grad_values", axis=0)
            part = GradientSlice(indices, values)
        elif total is not None:
            name = f"{blob}_grad"
            parts = [self._dense(blob, x, position) for x in (total, part)]
            part = self._emit("Sum", parts, f"{name}_total" if name in self._seeds else name)
        self._pending[blob] = self.gradients[blob] = part
