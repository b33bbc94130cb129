"""Named blobs, the nets that run on them, and the predictor."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentTypeError, Array, budgeted_copy, printable
from treadle.compat._gaps import Partial
from treadle.compat.caffe2._differentiation import SAVED
from treadle.compat.caffe2._errors import EnforceError, NetFormatError
from treadle.compat.caffe2._execution import CompiledNet, run_once, value_of
from treadle.compat.caffe2._messages import as_net, blob_name, read_tensor
from treadle.compat.caffe2.proto import caffe2_pb2


def _as_blob(name: str, value: Any) -> Array | bytes:
    """A private copy."""
    if isinstance(value, str | bytes):
        return value.encode() if isinstance(value, str) else value
    if isinstance(value, caffe2_pb2.TensorProto):
        return read_tensor(value)
    if not isinstance(value, np.generic) and not hasattr(value, "__array__"):
        raise ArgumentTypeError(f"blob {name!r} takes a NumPy array or a string, not {type(value).__name__}")
    array = np.asarray(value)
    if array.dtype.kind in "USO":
        return (
            np.char.encode(array, "utf-8").astype(object) if array.dtype.kind == "U" else array.astype(object)
        )
    return budgeted_copy(array)


def _fetch(blobs: Mapping[str, Any], name: str) -> Any:
    value = value_of(blobs, name)
    return value if isinstance(value, bytes) else np.array(value)


@dataclass(frozen=True)
class Blob:
    workspace: Workspace
    name: str

    def feed(self, value: Any, device_option: caffe2_pb2.DeviceOption | None = None) -> None:
        self.workspace.feed_blob(self.name, value)

    def fetch(self) -> Any:
        return self.workspace.fetch_blob(self.name)


@dataclass(frozen=True)
class CreatedNet:
    workspace: Workspace
    name: str

    def run(self) -> None:
        self.workspace._run_net(self.name)


class Workspace(Partial):
    """A run that fails changes no blob."""

    def __init__(self) -> None:
        self._values: dict[str, Any] = {}
        self._fed: set[str] = set()
        self._nets: dict[str, CompiledNet] = {}

    @property
    def blobs(self) -> dict[str, Blob]:
        return {name: Blob(self, name) for name in sorted(self._values) if SAVED not in name}

    @property
    def nets(self) -> dict[str, CreatedNet]:
        return {name: CreatedNet(self, name) for name in sorted(self._nets)}

    def has_blob(self, name: Any) -> bool:
        return blob_name(name) in self._values

    def create_blob(self, name: Any) -> Blob:
        self._values.setdefault(blob_name(name), None)
        return Blob(self, blob_name(name))

    def feed_blob(self, name: Any, value: Any) -> None:
        name = blob_name(name)
        self._values[name] = _as_blob(name, value)
        self._fed.add(name)

    def fetch_blob(self, name: Any) -> Any:
        return _fetch(self._values, blob_name(name))

    def run(self, work: Any) -> None:
        """Run an operator or a net, once."""
        is_operator = isinstance(work, caffe2_pb2.OperatorDef)
        net = caffe2_pb2.NetDef(op=[work]) if is_operator else as_net("the net", work)
        written = run_once(net, self._values)
        self._values.update(written)
        self._fed.difference_update(written)

    def create_net(self, net: Any, overwrite: bool = False) -> CreatedNet:
        net = as_net("the net", net)
        if net.name in self._nets and not overwrite:
            raise EnforceError(f"a net named {net.name!r} exists; pass overwrite=True to replace it")
        compiled = CompiledNet(net)
        if missing := [blob for blob in compiled.program.reads if blob not in self._values]:
            raise EnforceError(
                f"net {net.name!r} reads blobs that do not exist: {printable(', '.join(missing))}"
            )
        for blob in compiled.program.writes:
            self.create_blob(blob)
        self._nets[net.name] = compiled
        return CreatedNet(self, net.name)

    def _run_net(self, name: str) -> None:
        if name not in self._nets:
            raise EnforceError(f"there is no net {name!r} among {sorted(self._nets)}; call CreateNet first")
        self._values.update(self._nets[name].run(self._values, self._fed))


class Predictor:
    """Runs the init net once, and the predict net as one plan. It reads `parent`, but never writes to it."""

    def __init__(self, init_net: Any, predict_net: Any, parent: Workspace) -> None:
        net = predicting_net("the predict net", predict_net)
        self._inputs, self._outputs = list(net.external_input), list(net.external_output)
        self._declared = set(self._inputs)
        self._net = CompiledNet(net)
        own = run_once(as_net("the init net", init_net), parent._values)
        self._blobs = ChainMap[str, Any](own, parent._values)
        program = self._net.program
        self._state = [blob for blob in program.reads if blob in program.writes]
        if missing := [
            blob for blob in program.reads if blob not in self._blobs and blob not in self._declared
        ]:
            raise EnforceError(
                f"the predict net reads blobs that nothing fills: {printable(', '.join(missing))}"
            )

    def run(self, inputs: Mapping[Any, Any] | Sequence[Any] | Array) -> list[Array]:
        """Inputs go by name, or in the order of `external_input`. Outputs follow `external_output`."""
        if not isinstance(inputs, Mapping | Sequence | np.ndarray):
            raise ArgumentTypeError(f"run takes a dict or a list of arrays, not {type(inputs).__name__}")
        if not isinstance(inputs, Mapping):
            if len(inputs) > len(self._inputs):
                raise EnforceError(f"got {len(inputs)} inputs, but the net has {len(self._inputs)}")
            inputs = dict(zip(self._inputs, inputs, strict=False))
        fed = {blob_name(name): _as_blob(name, value) for name, value in inputs.items()}
        if unknown := [x for x in fed if x not in self._net.program.reads and x not in self._declared]:
            raise EnforceError(
                f"{unknown[0]!r} is not an input of the net, whose first is {self._inputs[:1]}"
            )
        blobs = self._blobs.new_child(fed)
        written = self._net.run(blobs, fed)
        self._blobs.update({blob: written[blob] for blob in self._state if blob not in fed})
        return [_fetch(blobs.new_child(written), name) for name in self._outputs]


def predicting_net(subject: str, net: Any) -> caffe2_pb2.NetDef:
    """The outputs come last in a file, so one that was cut between two fields has lost them."""
    net = as_net(subject, net)
    if not net.external_output:
        raise NetFormatError(f"{subject} names no external_output: it is cut off, or is an init net")
    return net
