"""What a command reads, and so must not write over."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from onnx import ModelProto, TensorProto

from treadle.cli._inputs import holds_proto, split_input
from treadle.onnx._files import external_files
from treadle.onnx._model import Graph


def files_read(model: Path, graph: Graph, inputs: Sequence[str]) -> Iterator[Path]:
    """All the files behind a command's model and input arguments."""
    yield model
    yield from external_files(model, ModelProto)
    for argument in inputs:
        yield Path(path := split_input(graph, argument)[1])
        if holds_proto(path):
            yield from external_files(Path(path), TensorProto)
