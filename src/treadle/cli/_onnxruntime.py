"""The real onnxruntime, for the commands that compare with it."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import onnx

from treadle import _settings
from treadle._errors import ArgumentError
from treadle.onnx._model import Graph


def original() -> ModuleType:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    try:
        import onnxruntime
    except ImportError:
        raise ArgumentError("--against onnxruntime needs that package: pip install onnxruntime") from None
    if onnxruntime is sys.modules.get("treadle.compat.onnxruntime"):
        raise ArgumentError("--against onnxruntime needs the original, but treadle.compat has replaced it")
    return sys.modules["onnxruntime"]


class Session:
    """Computes `names` on the CPU, with as many threads as Treadle. `graph` is the part that makes them."""

    def __init__(self, path: Path, graph: Graph, names: Sequence[str]) -> None:
        onnxruntime = original()
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4  # its errors come back as exceptions anyway
        options.intra_op_num_threads = _settings.current().threads
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(path.absolute().parent)
        )
        model = _part(path, graph, names)
        self._names = list(names)
        self._unread = {x.name for x in graph.inputs} - {x.name for x in model.graph.input}
        with _explaining():
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"]
            )

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        feeds = {name: value for name, value in feeds.items() if name not in self._unread}
        with _explaining():
            return dict(zip(self._names, self._session.run(self._names, feeds), strict=True))


def _part(path: Path, graph: Graph, names: Sequence[str]) -> onnx.ModelProto:
    """onnxruntime runs every node that it is given, whichever outputs are asked for."""
    model = onnx.ModelProto.FromString(path.read_bytes())
    proto, read = model.graph, graph.reads
    for index in reversed(range(len(proto.node))):
        if read.isdisjoint(proto.node[index].output):
            del proto.node[index]
    declared = {output.name: output for output in proto.output}
    outputs = [declared.get(name) or onnx.ValueInfoProto(name=name) for name in names]
    inputs = [x for x in proto.input if x.name in read or x.name in graph.weights]
    proto.ClearField("input")
    proto.ClearField("output")
    proto.input.extend(inputs)
    proto.output.extend(outputs)
    return model


@contextmanager
def _explaining() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # its exceptions share no narrower base
        raise ArgumentError(f"onnxruntime cannot run this model: {error}") from None
