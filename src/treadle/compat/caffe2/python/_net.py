"""A NetDef under construction."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

import numpy as np

from treadle.compat._engine import ArgumentError, SpellingError, UnsupportedError
from treadle.compat._gaps import Partial
from treadle.compat.caffe2._errors import MissingBlobError
from treadle.compat.caffe2._messages import as_net, blob_name, data_type_of
from treadle.compat.caffe2._operators.registry import lookup
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python._building import (
    BlobReference,
    CreateOperator,
    GradientRegistry,
    ScopedBlobReference,
    ScopedName,
    references,
)


def _unused(name: str, separator: str, taken: Callable[[str], bool], first: int) -> str:
    candidates = itertools.chain([name], (f"{name}{separator}{n}" for n in itertools.count(first)))
    return next(candidate for candidate in candidates if not taken(candidate))


class Net(Partial):
    """Each operator is a method: `net.Relu(inputs, outputs, **arguments)` returns its output blobs."""

    _names: ClassVar[set[str]] = set()

    def __init__(self, name_or_proto: str | caffe2_pb2.NetDef, inplace: bool = False) -> None:
        if isinstance(name_or_proto, str):
            self._net = caffe2_pb2.NetDef(name=name_or_proto)
        elif inplace:
            self._net = as_net("Net: the argument", name_or_proto)
        else:
            self._net = caffe2_pb2.NetDef()
            self._net.CopyFrom(as_net("Net: the argument", name_or_proto))
        self._net.name = _unused(self._net.name, "_", self._names.__contains__, 1)
        self._names.add(self._net.name)
        self._issued: set[str] = set()
        self._known: set[str] | None = None

    def __str__(self) -> str:
        return self.Name()

    def Name(self) -> str:
        return str(self._net.name)

    def Proto(self) -> caffe2_pb2.NetDef:
        self._known = None  # the caller may edit it
        return self._net

    def _defined(self) -> set[str]:
        if self._known is None:
            self._known = {*self._net.external_input, *[blob for op in self._net.op for blob in op.output]}
        return self._known

    def BlobIsDefined(self, blob: Any) -> bool:
        return blob_name(blob) in self._defined()

    def UsesBlob(self, blob: Any) -> bool:
        name = blob_name(blob)
        return name in self._net.external_input or any(name in op.input for op in self._net.op)

    def GetBlobRef(self, blob_name: Any) -> BlobReference:
        if not self.BlobIsDefined(blob_name):
            raise MissingBlobError(f"net {self.Name()!r} does not define blob {blob_name!r}")
        return BlobReference(blob_name, self)

    def NextName(self, prefix: str | None = None, output_id: int | None = None) -> str:
        """A name that no blob of this net has."""
        base = f"{self.Name()}/{prefix or 'blob'}" + ("" if output_id is None else f":{output_id}")
        return self._issue(base)

    def NextScopedBlob(self, prefix: str = "unnamed") -> BlobReference:
        return ScopedBlobReference(self._issue(prefix), self)

    def _issue(self, base: str) -> str:
        def taken(name: str) -> bool:
            return ScopedName(name) in self._issued or ScopedName(name) in self._defined()

        name = _unused(base, "_", taken, 2)
        self._issued.add(ScopedName(name))
        return name

    def AddExternalInput(self, *inputs: Any) -> Any:
        names = [blob_name(blob) for blob in inputs]
        self._net.external_input.extend(x for x in dict.fromkeys(names) if x not in self._net.external_input)
        self._defined().update(names)
        found = [BlobReference(name, self) for name in names]
        return found[0] if len(found) == 1 else found

    def AddExternalInputs(self, *inputs: Any) -> Any:
        return self.AddExternalInput(*inputs)

    def AddExternalOutput(self, *outputs: Any) -> None:
        if missing := [blob_name(blob) for blob in outputs if not self.BlobIsDefined(blob)]:
            raise ArgumentError(f"AddExternalOutput: net {self.Name()!r} does not define {missing}")
        self._net.external_output.extend(map(blob_name, outputs))

    def AddExternalOutputs(self, *outputs: Any) -> None:
        self.AddExternalOutput(*outputs)

    @property
    def external_inputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._net.external_input]

    @property
    def external_outputs(self) -> list[BlobReference]:
        return [BlobReference(name, self) for name in self._net.external_output]

    def Const(self, array: Any, blob_out: Any = None, dtype: Any = None) -> Any:
        """A blob that holds `array`. Unless `dtype` says otherwise, floats become float32."""
        values = np.asarray(array, dtype)
        if dtype is None and values.dtype.kind == "f":
            values = values.astype(np.float32)
        kind = data_type_of(values.dtype)
        return self._add("GivenTensorFill", [], blob_out, shape=values.shape, values=values, dtype=kind)

    def Clone(self, name: str, blob_remap: Mapping[Any, Any] | None = None) -> Net:
        """A copy, in which blobs may have other names."""
        remap = {blob_name(old): blob_name(new) for old, new in (blob_remap or {}).items()}
        copy = caffe2_pb2.NetDef()
        copy.CopyFrom(self._net)
        copy.name = name
        lists = [names for op in copy.op for names in (op.input, op.output)]
        for names in (copy.external_input, copy.external_output, *lists):
            names[:] = [remap.get(blob, blob) for blob in names]
        return Net(copy, inplace=True)

    def AppendNet(self, net: Net) -> Net:
        other = net.Proto()
        self.AddExternalInput(*[blob for blob in other.external_input if not self.BlobIsDefined(blob)])
        self._net.external_output.extend([x for x in other.external_output if x not in self.external_outputs])
        self._extend(list(other.op))
        return self

    def AddGradientOperators(self, ys: Any, skip: int = 0) -> dict[BlobReference, Any]:
        """Append the backward pass of all but the first `skip` operators. Gives each blob's gradient."""
        operators, gradients = GradientRegistry.GetBackwardPass(self._net.op[skip:], ys)
        self._extend(operators)
        return gradients

    def _extend(self, operators: Iterable[caffe2_pb2.OperatorDef]) -> None:
        for op in operators:
            self._net.op.append(op)
            self._defined().update(op.output)

    def _add(self, op_type: str, inputs: Any = None, outputs: Any = None, **kwargs: Any) -> Any:
        inputs = references(inputs, self)
        if outputs is None:
            outputs = self.NextName(op_type)
        elif isinstance(outputs, int):
            outputs = [self.NextName(op_type, number) for number in range(outputs)]
        op = CreateOperator(op_type, inputs, outputs, **kwargs)
        self.AddExternalInput(*[blob for blob in inputs if not self.BlobIsDefined(blob)])
        self._extend([op])
        results = tuple(BlobReference(name, self) for name in op.output)
        return results[0] if len(results) == 1 else results or None

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        try:
            lookup(op_type)
        except UnsupportedError as error:
            raise SpellingError(f"Net has no method {op_type!r}, and {error}") from None
        return functools.partial(self._add, op_type)
