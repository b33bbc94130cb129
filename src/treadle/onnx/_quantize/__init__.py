"""Quantization: rewriting a model with narrow integers, in ONNX's standard operators."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from treadle._errors import ArgumentError, ArgumentTypeError
from treadle._tensor.files.paths import as_path, check_target
from treadle._tensor.functions.calls import explained
from treadle.onnx import _files
from treadle.onnx._export.files import data_path_of
from treadle.onnx._quantize.activations import quantize_activations
from treadle.onnx._quantize.draft import Draft
from treadle.onnx._quantize.folding import fold_batch_norms
from treadle.onnx._quantize.weights import FEWEST_ELEMENTS, quantize_weights

__all__ = ["quantize"]

_OPSETS = {"int8": 13, "int4": 21}
"""The first with a scale for each channel, and for each block."""


@explained
def quantize(
    model: _files.Source,
    path: str | os.PathLike[str],
    weights: str = "int8",
    calibration: Iterable[Mapping[str, Any]] | None = None,
) -> None:
    """Save a copy of an ONNX model with "int8" or "int4" weights.

    `model` is a path, bytes or a ModelProto. `calibration` gives typical inputs, each a dict as `Runner.run`
    takes; with it the activations become 8-bit too. If this raises, it leaves `path` as it was.
    """
    target = as_path("quantize", path)
    if not isinstance(weights, str) or weights not in _OPSETS:
        raise ArgumentError(f"quantize: weights must be 'int8' or 'int4', not {weights!r}")
    if calibration is not None:
        if isinstance(calibration, Mapping | str | bytes) or not isinstance(calibration, Iterable):
            raise ArgumentTypeError(
                "quantize: calibration must be an iterable of dicts, as in [{'x': array}], "
                f"not {type(calibration).__name__}"
            )
        if weights != "int8":
            raise ArgumentError("quantize: calibration goes with int8 weights; int4 needs none")
    proto, arrays = _files.read(model)
    if isinstance(model, str | os.PathLike):
        sources = Path(model), *_files.files_named(proto, Path(model).parent)
        for written in target, data_path_of(target):
            check_target("quantize", written, sources)
    draft = Draft(proto, arrays, _OPSETS[weights])
    if calibration is not None:
        fold_batch_norms(draft)
        quantize_activations(draft, calibration)
    quantize_weights(draft, draft.graph, blocked=weights == "int4")
    if not draft.has_levels:
        raise ArgumentError(
            "quantize: the model is quantized already, or has no product, convolution or table "
            f"with {FEWEST_ELEMENTS:,} float weights or more"
        )
    draft.save(target)
