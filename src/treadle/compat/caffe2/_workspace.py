"""Named blobs, the nets that run on them, and the predictor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from treadle.compat._engine import ArgumentTypeError, Array, budgeted_copy, printable
from treadle.compat._gaps import Partial
from treadle.compat.caffe2._differentiation import SAVED
from treadle.compat.caffe2._errors import EnforceError, NetFormatError
from treadle.compat.caffe2._execution import value_of
from treadle.compat.caffe2._messages import as_net, blob_name, parse, read_tensor
from treadle.compat.caffe2._plans import run_plan
from treadle.compat.caffe2._running import Aliases, Run, Schedule, refuse_writers
from treadle.compat.caffe2._storing import Handle, deserialize, serialize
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
        texts = [x.encode() if isinstance(x, str) else x for x in array.ravel().tolist()]
        if not all(isinstance(x, bytes) for x in texts):
            raise ArgumentTypeError(f"blob {name!r} takes an array of objects only if all are strings")
        return np.array(texts, object).reshape(array.shape)
    return budgeted_copy(array)


def _fetch(blobs: Mapping[str, Any], name: str) -> Any:
    value = value_of(blobs, name)
    if isinstance(value, Handle):
        return f"{name}, a C++ native class of type {value.kind}.".encode()
    return value if isinstance(value, bytes) else np.array(value)


@dataclass(frozen=True)
class Blob(Partial):
    workspace: Workspace
    name: str

    def feed(self, value: Any, device_option: caffe2_pb2.DeviceOption | None = None) -> bool:
        self.workspace.feed_blob(self.name, value)
        return True

    def fetch(self) -> Any:
        return self.workspace.fetch_blob(self.name)

    def serialize(self, name: Any) -> bytes:
        [(_, data)] = serialize(blob_name(name), value_of(self.workspace._values, self.name), chunk_size=0)
        return data

    def deserialize(self, serialized: bytes) -> None:
        self.workspace._store(self.name, deserialize([parse("the blob", caffe2_pb2.BlobProto, serialized)]))


@dataclass(frozen=True)
class CreatedNet:
    workspace: Workspace
    name: str

    def run(self) -> None:
        self.workspace._run_net(self.name)


class Workspace(Partial):
    """A run that fails changes no blob."""

    current: ClassVar[Workspace]

    def __init__(self, *, folder: str = ".") -> None:
        self._folder, self._aliases = folder, Aliases()
        self._values: dict[str, Any] = {}
        self._fed: set[str] = set()
        self._nets: dict[str, Schedule] = {}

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
        self._store(name := blob_name(name), _as_blob(name, value))

    def _store(self, name: str, value: Any) -> None:
        run = self._begin()
        run.store({name: value})
        self._commit(run)
        self._fed.add(name)

    def fetch_blob(self, name: Any) -> Any:
        return _fetch(self._values, blob_name(name))

    def run(self, work: Any) -> None:
        """Run an operator, a net or a plan, once."""
        work = work.Proto() if hasattr(work, "Proto") else work
        if isinstance(work, caffe2_pb2.PlanDef):
            run_plan(work, self)
            return
        is_operator = isinstance(work, caffe2_pb2.OperatorDef)
        net = caffe2_pb2.NetDef(op=[work]) if is_operator else as_net("the net", work)
        run = self._begin()
        run.once(net)
        self._commit(run)
        self._fed.difference_update(run.written)

    def _begin(self) -> Run:
        return Run(self._values, self._fed, self._aliases, self._folder)

    def _commit(self, run: Run) -> None:
        self._values.update(run.written)
        self._aliases = run.aliases

    def create_net(self, net: Any, overwrite: bool = False) -> CreatedNet:
        net = as_net("the net", net)
        if net.name in self._nets and not overwrite:
            raise EnforceError(f"a net named {net.name!r} exists; pass overwrite=True to replace it")
        compiled = Schedule(net)
        if missing := [blob for blob in compiled.reads if blob not in self._values]:
            raise EnforceError(
                f"net {net.name!r} reads blobs that do not exist: {printable(', '.join(missing))}"
            )
        for blob in compiled.writes:
            self.create_blob(blob)
        self._nets[net.name] = compiled
        return CreatedNet(self, net.name)

    def _run_net(self, name: str) -> None:
        if name not in self._nets:
            raise EnforceError(f"there is no net {name!r} among {sorted(self._nets)}; call CreateNet first")
        run = self._begin()
        self._nets[name].run(run)
        self._commit(run)


class Predictor:
    """Runs the init net once, and the predict net as one plan. It reads `parent`, but never writes to it."""

    def __init__(self, init_net: Any, predict_net: Any, parent: Workspace) -> None:
        net = predicting_net("the predict net", predict_net)
        self._inputs, self._outputs = list(net.external_input), list(net.external_output)
        self._declared = set(self._inputs)
        init_net = as_net("the init net", init_net)
        refuse_writers(init_net, net)
        self._net, start = Schedule(net), parent._begin()
        start.once(init_net)
        self._blobs, self._aliases, self._folder = start.blobs, start.aliases, start.folder
        self._state = [blob for blob in self._net.reads if blob in self._net.writes]
        if missing := [x for x in self._net.reads if x not in self._blobs and x not in self._declared]:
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
        if unknown := [x for x in fed if x not in self._net.reads and x not in self._declared]:
            raise EnforceError(
                f"{unknown[0]!r} is not an input of the net, whose first is {self._inputs[:1]}"
            )
        run = Run(self._blobs, fed, self._aliases, self._folder)
        run.store(fed)
        self._net.run(run)
        self._blobs.update({blob: run.written[blob] for blob in self._state if blob not in fed})
        return [_fetch(run.blobs, name) for name in self._outputs]


def predicting_net(subject: str, net: Any) -> caffe2_pb2.NetDef:
    """The outputs come last in a file, so one that was cut between two fields has lost them."""
    net = as_net(subject, net)
    if not net.external_output:
        raise NetFormatError(f"{subject} names no external_output: it is cut off, or is an init net")
    return net
