"""Keeping a command from writing over what it reads."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from onnx import ModelProto, TensorProto

from treadle._errors import ArgumentError
from treadle.cli._inputs import holds_proto, split_input
from treadle.onnx._files import external_files
from treadle.onnx._model import Graph


def check_target(option: str, target: Path | None, sources: Iterable[Path]) -> None:
    """Refuse a target that is one of `sources`, under any name."""
    # A save resolves the path in this way, and so gets through "missing/../model.onnx".
    if target is None or not os.path.exists(real := os.path.realpath(target)):
        return
    for source in sources:
        if os.path.exists(source) and os.path.samefile(source, real):
            raise ArgumentError(
                f"{option}: writing {target} would replace {source}, which this command reads; "
                "save to another file"
            )


def files_read(model: Path, graph: Graph, inputs: Sequence[str]) -> Iterator[Path]:
    """All the files behind a command's model and input arguments."""
    yield model
    yield from external_files(model, ModelProto)
    for argument in inputs:
        yield Path(path := split_input(graph, argument)[1])
        if holds_proto(path):
            yield from external_files(Path(path), TensorProto)
