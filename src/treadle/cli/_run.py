"""`treadle run`."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from treadle._errors import ArgumentError
from treadle._storage import Array
from treadle._tensor.files import save
from treadle._tensor.files.atomic import replacing
from treadle._tensor.files.paths import check_target
from treadle.cli._inputs import read_inputs
from treadle.cli._output import Report, Table, lines, shape_text
from treadle.cli._targets import files_read
from treadle.onnx import Runner
from treadle.onnx._loading import load_model
from treadle.onnx._values import NARROW

VALUES_SHOWN = 6
LETTERS_SHOWN = 40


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
    """The parts of a container get names that no output has. An empty optional is left out."""
    arrays: dict[str, Array] = {}
    for name, result in results.items():
        for suffix, array in _parts(result):
            key = name + suffix
            while suffix and (key in results or key in arrays):
                key += "_"
            arrays[key] = array
    return arrays


def _parts(result: Any) -> list[tuple[str, Array]]:
    """A sequence's items are numbered. Maps that share their keys, as a classifier's do, give columns."""
    if (
        isinstance(result, list)
        and result
        and all(isinstance(x, dict) and x.keys() == result[0].keys() for x in result)
    ):
        result = {key: [x[key] for x in result] for key in result[0]}
    if isinstance(result, list | dict):
        items = (
            enumerate(result) if isinstance(result, list) else ((k, np.array(x)) for k, x in result.items())
        )
        return [(f"[{key}]{suffix}", x) for key, item in items for suffix, x in _parts(item)]
    return [] if result is None else [("", result)]


def _save(target: Path, results: Mapping[str, Array]) -> None:
    """Narrow types are widened, since the formats lack most of them."""
    results = {name: x.astype(np.float32) if x.dtype in NARROW else x for name, x in results.items()}
    single = target.suffix.lower() == ".npy"
    if single and len(results) != 1:
        raise ArgumentError(f"an .npy file holds one array, but the outputs are {list(results)}; use .npz")
    if not any(map(_is_text, results.values())):
        save(target, next(iter(results.values())) if single else results)
    elif single or target.suffix.lower() == ".npz":
        with replacing(target) as draft, draft.open("wb") as file:
            _write_with_strings(
                file, {name: x.astype(str) if _is_text(x) else x for name, x in results.items()}, single
            )
    else:
        raise ArgumentError("of the formats, only .npz and .npy can hold the outputs' strings")


def _write_with_strings(file: BinaryIO, arrays: Mapping[str, Array], single: bool) -> None:
    if single:
        np.save(file, next(iter(arrays.values())))
        return
    with zipfile.ZipFile(file, "w") as archive:  # `np.savez` cannot take every name
        for name, x in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, x)


def _is_text(array: Array) -> bool:
    return array.dtype.kind in "OU"


def _summary(array: Array, with_values: bool) -> dict[str, Any]:
    summary: dict[str, Any] = {
        "dtype": "string" if _is_text(array) else array.dtype.name,
        "shape": array.shape,
    }
    wide = np.empty(0) if _is_text(array) else array.astype(np.float64)
    with np.errstate(all="ignore"):
        summary |= {
            name: float(getattr(wide, name)()) if wide.size else None for name in ("min", "max", "mean")
        }
    if array.size and array.dtype.kind in "iu":  # float64 would round the large ones
        summary |= {"min": int(array.min()), "max": int(array.max())}
    return summary | {"values": array.tolist()} if with_values else summary


def _number(value: float | str | None) -> str:
    return (
        "" if value is None else f"{value:.5g}" if isinstance(value, float) else repr(value)[:LETTERS_SHOWN]
    )


def _start(array: Array) -> str:
    return " ".join(
        [*map(_number, array.flat[:VALUES_SHOWN].tolist()), *["..."] * (array.size > VALUES_SHOWN)]
    )
