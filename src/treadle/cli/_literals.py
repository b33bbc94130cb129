"""Inputs that are written on the command line, as in `sr=16000` and `scales=[0.667,1,0.8]`."""

import json
from contextlib import suppress

import numpy as np

from treadle._errors import ArgumentError
from treadle._graph import dtypes
from treadle._storage import Array
from treadle.onnx._feeds import describe
from treadle.onnx._model import Declaration


def read_literal(declared: Declaration, text: str) -> Array | None:
    """The value in the input's dtype, or None if the text is neither a number, a bool nor a list."""
    try:
        if (value := _parse(text)) is None:
            return None
        written = np.asarray(value)
    except (ValueError, RecursionError):
        raise ArgumentError(
            f"input {describe(declared)}: {text!r} is not a list like [[1,2],[3,4]]"
        ) from None
    dtype = dtypes.float32 if declared.dtype is None else declared.dtype
    if written.dtype.kind in "biuf":
        with np.errstate(all="ignore"):
            array = written.astype(dtype)
        # A float may be rounded, but may not overflow.
        kept = np.isfinite(array) == np.isfinite(written) if dtypes.is_float(dtype) else array == written
        if kept.all():
            return array
    raise ArgumentError(f"input {describe(declared)} cannot hold {text}")


def _parse(text: str) -> object:
    if text.startswith("[") and text.endswith("]"):
        return json.loads(text)
    for number in int, float:
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text.lower())
