"""`treadle quantize`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from onnx import ModelProto

from treadle import random
from treadle._errors import ArgumentError
from treadle._tensor.files.paths import check_target
from treadle.cli._bench import Feeds, latency
from treadle.cli._check import relative_error
from treadle.cli._inputs import complete_inputs, read_inputs
from treadle.cli._output import Report, Table, lines
from treadle.cli._targets import files_read
from treadle.onnx import Runner
from treadle.onnx import quantize as save_quantized
from treadle.onnx._export.files import data_path_of
from treadle.onnx._files import external_files
from treadle.onnx._interpreter import cut
from treadle.onnx._loading import load_outline


def quantize(
    path: Path,
    inputs: Sequence[str],
    target: Path,
    weights: str,
    calibration: Sequence[str],
    shapes: Sequence[str],
    runs: int | None,
) -> Report:
    graph = cut(load_outline(path).graph)
    files = [file for argument in calibration for file in _files_in(argument)]
    sources = list(files_read(path, graph, [*inputs, *files]))
    for written in target, data_path_of(target):
        check_target("--save", written, sources)
    given = inputs or ([] if shapes else files[:1])
    feeds = complete_inputs(graph, given, shapes)
    original, expected = _measure(path, feeds, runs)  # first, so that bad inputs leave the target as it was
    save_quantized(path, target, weights, (read_inputs(graph, [file]) for file in files) if files else None)
    quantized, results = _measure(target, feeds, runs)
    models = {"original": original, "quantized": quantized}
    errors = {name: relative_error(value, expected[name]) for name, value in results.items()}
    rows = [(name, f"{x['bytes'] / 1e6:,.2f}", f"{x['latency_ms']:,.3f}") for name, x in models.items()]
    notes = [] if given else ["The inputs were made up. Give real ones for errors that you can trust."]
    return Report(
        models
        | {"outputs": {name: {"relative_error": x} for name, x in errors.items()}, "saved": str(target)},
        [
            Table(["model", ">size MB", ">median ms"], rows),
            Table(["output", ">relative error"], [(name, f"{x:.3g}") for name, x in errors.items()]),
            lines(*notes, f"Saved to {target}"),
        ],
    )


def _files_in(argument: str) -> list[str]:
    if not (folder := Path(argument).expanduser()).is_dir():
        return [argument]
    if files := sorted(map(str, folder.glob("*.npz"))):
        return files
    raise ArgumentError(f"--calibration: the folder {argument!r} holds no .npz file")


def _measure(path: Path, feeds: Feeds, runs: int | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """A model's size and speed, and its outputs. Random operators draw the same for each model."""
    size = sum(file.stat().st_size for file in {path, *external_files(path, ModelProto)} if file.exists())
    state = random.get_state()
    with Runner(path) as runner:
        results = runner.run(feeds)
        median = latency(lambda: runner.run(feeds), runs, warmup=1)["latency_ms"]["p50"]
    random.set_state(state)
    return {"bytes": size, "latency_ms": median}, results
