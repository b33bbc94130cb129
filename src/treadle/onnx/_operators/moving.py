"""The operators that only move elements. They serve strings and narrow types by moving the codes."""

from collections.abc import Mapping, Sequence
from typing import Any

from treadle._errors import DTypeError
from treadle._graph.dtypes import DType
from treadle._tensor import trees
from treadle.onnx._values import Coded, Value, codes_of, type_name

_FIRST = """
    CenterCropPad Compress ConcatFromSequence DepthToSpace Expand Flatten Gather GatherElements GatherND
    Reshape ReverseSequence Slice SpaceToDepth Split SplitToSequence Squeeze Tile Transpose Trilu Unsqueeze
    ai.onnx.ml.ArrayFeatureExtractor
"""
_MOVED: dict[str, slice] = {
    **dict.fromkeys(_FIRST.split(), slice(1)),
    **dict.fromkeys(["Pad", "Scatter", "ScatterElements", "ScatterND"], slice(0, 3, 2)),
    "Concat": slice(None),
    "OneHot": slice(2, 3),
    "TensorScatter": slice(2),
    "Where": slice(1, 3),
}
"""The inputs whose elements end up in the results."""


def as_codes(
    operator: str, inputs: Sequence[Value], attributes: Mapping[str, Any]
) -> tuple[list[Any], DType | None]:
    """The inputs to apply an operator to, and the coded type that its results then stand for, if any."""
    inputs = list(inputs)
    if (places := _MOVED.get(operator)) is None or attributes.get("reduction", "none") != "none":
        return inputs, None
    moved = [x for x in trees.flatten(inputs[places])[0] if hasattr(x, "dtype")]
    if not any(isinstance(x, Coded) for x in moved):
        return inputs, None
    if len(types := {x.dtype for x in moved}) > 1:
        raise DTypeError(f"its inputs must have one type, not {' and '.join(sorted(map(type_name, types)))}")
    inputs[places] = trees.map_leaves(codes_of, inputs[places])
    return inputs, moved[0].dtype
