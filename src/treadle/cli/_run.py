"""`treadle run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treadle._errors import ArgumentError
from treadle._storage import Array
from treadle._tensor.files import save
from treadle._tensor.files.paths import check_target
from treadle.cli._inputs import read_inputs
from treadle.cli._output import Report, Table, lines, shape_text
from treadle.cli._targets import files_read
from treadle.onnx import Runner
from treadle.onnx._loading import load_model

VALUES_SHOWN = 6


def run(
    path: Path, inputs: Sequence[str], outputs: Sequence[str] | None, target: Path | None, with_values: bool
) -> Report:
    model = load_model(path)
    check_target("--save", target, files_read(path, model.graph, inputs))
    results = _arrays_in(Runner._of(model, outputs=outputs).run(read_inputs(model.graph, inputs)))
    summaries = {name: _summary(array, with_values) for name, array in results.items()}
    rows = [
        (
            name,
            x["dtype"],
            shape_text(x["shape"]),
            *map(_number, (x["min"], x["max"], x["mean"])),
            _start(results[name]),
        )
        for name, x in summaries.items()
    ]
    blocks: list[str | Table] = [Table(["output", "dtype", "shape", ">min", ">max", ">mean", "values"], rows)]
    if target:
        _save(target, results)
        blocks.append(lines(f"Saved to {target}"))
    return Report({"outputs": summaries, "saved": target and str(target)}, blocks)


def _arrays_in(results: Mapping[str, Any]) -> dict[str, Array]:
    """A sequence's items are numbered, with names that no output has. An empty optional is left out."""
    arrays: dict[str, Array] = {}
    for name, result in results.items():
        if isinstance(result, list):
            for number, item in enumerate(result):
                key = f"{name}[{number}]"
                while key in results:
                    key += "_"
                arrays[key] = item
        elif result is not None:
            arrays[name] = result
    return arrays


def _save(target: Path, results: Mapping[str, Array]) -> None:
    if target.suffix.lower() != ".npy":
        save(target, results)
    elif len(results) == 1:
        save(target, *results.values())
    else:
        raise ArgumentError(f"an .npy file holds one array, but the outputs are {list(results)}; use .npz")


def _summary(array: Array, with_values: bool) -> dict[str, Any]:
    summary: dict[str, Any] = {"dtype": array.dtype.name, "shape": array.shape}
    wide = array.astype(np.float64)
    with np.errstate(all="ignore"):
        summary |= {
            name: float(getattr(wide, name)()) if wide.size else None for name in ("min", "max", "mean")
        }
    if array.size and array.dtype.kind in "iu":  # float64 would round the large ones
        summary |= {"min": int(array.min()), "max": int(array.max())}
    return summary | {"values": array.tolist()} if with_values else summary


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)


def _start(array: Array) -> str:
    return " ".join(
        [*map(_number, array.flat[:VALUES_SHOWN].tolist()), *["..."] * (array.size > VALUES_SHOWN)]
    )
