"""Finding the ranges that a model's values take on typical inputs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import helper

from treadle._errors import ArgumentError, ArgumentTypeError
from treadle._storage import Array
from treadle.onnx._quantize.draft import Draft
from treadle.onnx._runner import Runner


def ranges(draft: Draft, names: Sequence[str], data: Iterable[Mapping[str, Any]]) -> dict[str, Array]:
    """The least and greatest of each value, and of 0. The model reduces them itself, to keep none whole."""
    probes = [
        helper.make_node(operator, [name], [draft.fresh(f"{name}@{operator}")], keepdims=0)
        for name in names
        for operator in ("ReduceMin", "ReduceMax")
    ]
    low = high = np.zeros(len(names))
    count = 0
    with Runner._of(draft.loaded(probes), outputs=[x.output[0] for x in probes]) as runner:
        for count, feeds in enumerate(data, 1):
            if not isinstance(feeds, Mapping):
                raise ArgumentTypeError(
                    f"quantize: calibration must give dicts from names to arrays, not {type(feeds).__name__}"
                )
            found = np.array([float(x) for x in runner.run(feeds).values()])
            low, high = np.minimum(low, found[::2]), np.maximum(high, found[1::2])
            if not (finite := np.isfinite(high - low)).all():
                raise ArgumentError(
                    f"quantize: calibration input number {count} makes {names[finite.argmin()]!r} "
                    "NaN or infinite, so it has no range"
                )
    if not count:
        raise ArgumentError("quantize: calibration is empty; give typical inputs, or None for weights alone")
    return dict(zip(names, np.stack([low, high], axis=1), strict=True))
