"""Inputs that are written on the command line, as in `sr=16000` and `scales=[0.667,1,0.8]`."""

import json
from contextlib import suppress
from typing import Any

import numpy as np

from treadle._errors import ArgumentError
from treadle._graph import dtypes
from treadle.onnx._feeds import as_feed, describe
from treadle.onnx._model import Declaration
from treadle.onnx._strings import STRING

_FILES = ".npy", ".npz", ".pb", ".safetensors"
"""Text that ends so is the name of a file that is missing, unless it is in JSON's quotes."""


def read_literal(declared: Declaration, text: str) -> Any:
    """The value in the input's type, or None if the text is nothing of that kind."""
    if declared.key is not None or declared.dtype == STRING:
        return _read_json_or_text(declared, text)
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
        kept = np.isfinite(array) == np.isfinite(written) if "float" in dtype.name else array == written
        if kept.all():
            return array
    raise ArgumentError(f"input {describe(declared)} cannot hold {text}")


def _read_json_or_text(declared: Declaration, text: str) -> Any:
    if text.lower().endswith(_FILES):
        return None
    if text[:1] + text[-1:] not in ("[]", "{}" if declared.key is not None else '""'):
        return None if declared.containers else as_feed(declared, text)
    try:
        value = json.loads(text)
        if isinstance(value, dict) and declared.key != STRING:
            value = {int(key): item for key, item in value.items()}
    except (ValueError, RecursionError) as error:
        raise ArgumentError(
            f"input {describe(declared)}: {text!r} is not JSON of that type: {error}"
        ) from None
    return value if declared.containers else as_feed(declared, value)


def _parse(text: str) -> object:
    if text.startswith("[") and text.endswith("]"):
        return json.loads(text)
    for number in int, float:
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False}.get(text.lower())
