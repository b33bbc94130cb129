"""A NetDef under construction."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from treadle.compat._engine import ArgumentError, SpellingError, UnsupportedError
from treadle.compat._gaps import Partial
from treadle.compat.caffe2._backward import GradientSlice
from treadle.compat.caffe2._errors import DuplicateError, MissingBlobError
from treadle.compat.caffe2._messages import as_net, blob_name, copy_of, data_type_of
from treadle.compat.caffe2._operators.callbacks import Callback, register
from treadle.compat.caffe2._operators.registry import lookup
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python._building import (
    BlobReference,
    CreateOperator,
    GradientRegistry,
    ScopedName,
    references,
)
from treadle.compat.caffe2.python._versions import get_op_ids_in_path, get_ssa, get_undefined_blobs
from treadle.compat.caffe2.python.scope import as_prefix


def _unused(name: str, separator: str, taken: Callable[[str], bool], first: int) -> str:
    candidates = itertools.chain([name], (f"{name}{separator}{n}" for n in itertools.count(first)))
    return next(candidate for candidate in candidates if not taken(candidate))


def _rename(net: caffe2_pb2.NetDef, remap: Mapping[str, str]) -> None:
    lists = [names for op in net.op for names in (op.input, op.output)]
    for names in (net.external_input, net.external_output, *lists):
        names[:] = [remap.get(blob, blob) for blob in names]
    for inner in [argument.n for op in net.op for argument in op.arg if argument.HasField("n")]:
        _rename(inner, remap)


class Net(Partial):
    """Each operator is a method: `net.Relu(inputs, outputs, **arguments)` returns its output blobs."""

    _names: ClassVar[set[str]] = set()

    def __init__(self, name_or_proto: str | caffe2_pb2.NetDef, inplace: bool = False) -> None:
        if isinstance(name_or_proto, str):
            self._net = caffe2_pb2.NetDef(name=name_or_proto)
        elif inplace:
            self._net = as_net("Net: the argument", name_or_proto)
        else:
            self._net = copy_of(as_net("Net: the argument", name_or_proto))
        self._net.name = _unused(self._net.name, "_", self._names.__contains__, 1)
        self._names.add(self._net.name)
        self._issued: set[str] = set()
        self._input_record: Any = None
        self._unnamed = itertools.count()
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

    def _CheckLookupTables(self) -> None:
        known, self._known = self._defined(), None
        assert known == self._defined()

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
        """A name that no blob of this net has, in the current scope."""
        suffix = "" if output_id is None else f":{output_id}"
        endings = (f"_blob_{n}" for n in self._unnamed)
        if prefix:
            endings = (f"/{prefix}{f'_{n}' if n > 1 else ''}{suffix}" for n in itertools.count(1))
        return next(self.Name() + x for x in endings if ScopedName(self.Name() + x) not in self._defined())

    def NextBlob(self, prefix: str = "unnamed") -> BlobReference:
        name = _unused(prefix, "_auto_", lambda x: x in self._issued or x in self._defined(), 0)
        self._issued.add(name)
        return BlobReference(name, self)

    def NextScopedBlob(self, prefix: str = "unnamed") -> BlobReference:
        return self.NextBlob(ScopedName(prefix))

    def UsedBlobNames(self) -> set[str]:
        return {*get_ssa(self._net)[1], *self._net.external_output}

    def is_external_input(self, blob: Any) -> bool:
        return blob_name(blob) in self._net.external_input

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        self._net.device_option.CopyFrom(
            caffe2_pb2.DeviceOption(device_type=caffe2_pb2.CUDA, device_id=gpu_id)
        )

    def Python(
        self, f: Callback, grad_f: Callback | None = None, *, pass_workspace: bool = False
    ) -> Callable[..., Any]:
        """An operator that calls `f(inputs, outputs)`."""
        return functools.partial(
            self._add, "Python", token=register(f, grad_f), pass_workspace=pass_workspace
        )

    def set_rand_seed(self, seed: int = 100, sequence_seed: bool = True) -> None:
        for number, op in enumerate(self._net.op):
            op.device_option.random_seed = seed + number * sequence_seed

    def DeduplicateGradientSlices(self, g: GradientSlice, aggregator: str = "sum") -> GradientSlice:
        """Each row once, with the sum or the mean of its parts."""
        if aggregator.lower() not in ("sum", "mean"):
            raise ArgumentError(f"aggregator must be 'sum' or 'mean', not {aggregator!r}")
        rows, places = self.Unique(g.indices, 2, engine="SparseHash")
        return GradientSlice(rows, self._add(f"UnsortedSegment{aggregator.title()}", [g.values, places]))

    def AddExternalInput(self, *inputs: Any) -> Any:
        names = [blob_name(blob) for blob in inputs]
        self._net.external_input.extend(x for x in dict.fromkeys(names) if x not in self._net.external_input)
        self._defined().update(names)
        found = [BlobReference(name, self) for name in names]
        return found[0] if len(found) == 1 else found

    def set_input_record(self, input_record: Any) -> Any:
        """A record that has no blobs is given some."""
        if not input_record.has_blobs():
            input_record = input_record._holding(
                self.NextBlob(f"{self}/{x}") for x in input_record.field_names()
            )
        self.AddExternalInput(*input_record.field_blobs())
        self._input_record = input_record
        return input_record

    def input_record(self) -> Any:
        return self._input_record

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

    def Clone(
        self,
        name: str,
        blob_remap: Mapping[Any, Any] | None = None,
        op_id_mask: Iterable[int] | None = None,
        *,
        keep_schema: bool = True,
        update_external_list: bool = False,
    ) -> Net:
        """A copy, in which blobs may have other names. With a mask, it has only the operators so numbered."""
        copy = copy_of(self._net)
        copy.name = name
        if op_id_mask is not None:
            del copy.op[:]
            copy.op.extend(self._net.op[number] for number in op_id_mask)
        _rename(copy, {blob_name(old): blob_name(new) for old, new in (blob_remap or {}).items()})
        if update_external_list:
            ssa, versions = get_ssa(copy)
            read = [value for inputs, _ in ssa for value in inputs]
            used = {blob for blob, version in read if version}
            copy.external_input[:] = dict.fromkeys(blob for blob, version in read if not version)
            copy.external_output[:] = [
                blob for blob, version in versions.items() if version and blob not in used
            ]
        return Net(copy, inplace=True)

    def ClonePartial(self, name: str, inputs: Any, outputs: Sequence[Any]) -> tuple[Net, list[BlobReference]]:
        """The operators between these blobs, with `name/` before their results. `inputs` may be a map."""
        pairs = (
            inputs.items()
            if isinstance(inputs, Mapping)
            else [x if isinstance(x, tuple) else (x, x) for x in inputs]
        )
        given = {blob_name(old): blob_name(new) for old, new in pairs}
        ssa, versions = get_ssa(self._net, dict.fromkeys(given, 0))
        mask = get_op_ids_in_path(ssa, versions, given, map(self.GetBlobRef, outputs))
        if set(mask) & set(get_op_ids_in_path(ssa, versions, [], given)):
            raise DuplicateError(
                f"ClonePartial: an operator that is needed also leads to one of {list(given)}"
            )
        outer = {
            blob: blob for blob in sorted(get_undefined_blobs([ssa[number] for number in mask]) - set(given))
        }
        remap = {blob: as_prefix(name) + blob for blob in versions} | outer | given
        part = self.Clone(name, remap, mask)
        part.Proto().external_input[:] = [*given.values(), *outer]
        part.Proto().external_output[:] = [remap[blob_name(blob)] for blob in outputs]
        return part, part.external_outputs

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

    extend_ops = _extend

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
