"""The phase of a spectrum, as PyTorch's exporters spell it.

ONNX has no atan2, so they write `atan(y / x)`, and where `x < 0` add pi if `y > 0` or else subtract it.
At `y == 0` that gives -pi where PyTorch gives pi, and NaN where it gives 0. A real signal's first and last
bins lie on that line in every frame. An inexact transform lands to one side, by its rounding, but ours lands
on it. So there, and only for the parts of a transform, the phase is the one that the model was trained with.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from treadle.onnx._model import Declaration, Graph, Node, Weight

_TRANSFORMS = {"DFT", "STFT"}
_LAYOUTS = {"Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze"}
_KEEP_ZEROS = _LAYOUTS | {"Cast", "Div", "Mul"}

Pattern = str | tuple["Pattern", ...]
"""A variable, or an operator and its inputs."""

_ARCTANGENT: Pattern = ("Atan", ("Div", "y", "x"))
_TURNED: Pattern = (
    "Where",
    ("Greater", "y", "zero"),
    ("Add", _ARCTANGENT, "pi"),
    ("Sub", _ARCTANGENT, "turn"),
)
_ATAN2: Pattern = ("Where", ("Less", "x", "origin"), _TURNED, _ARCTANGENT)
_CONSTANTS = {"zero": 0, "origin": 0, "pi": math.pi, "turn": math.pi}


def with_true_phases(nodes: Sequence[Node], weights: Mapping[str, Weight]) -> Iterator[Node]:
    """The nodes, which are in order. One that ends an atan2 of a spectrum gets a body that is right at 0."""
    makers: dict[str, Node] = {}
    spectra: set[str] = set()
    for node in nodes:
        makers.update(dict.fromkeys(node.outputs, node))
        if node.operator in _TRANSFORMS or (
            node.operator in _KEEP_ZEROS and spectra.intersection(node.inputs[:1])
        ):
            spectra.update(node.outputs)
        found: dict[str, str] = {}
        if (
            spectra
            and len(node.outputs) == 1
            and _matches(node.outputs[0], _ATAN2, makers, found)
            and found["y"] in spectra
            and all(_holds(weights.get(found[name]), value) for name, value in _CONSTANTS.items())
        ):
            inputs = (*node.inputs, found["y"], found["zero"], found["pi"])
            node = replace(node, inputs=inputs, body=_mended(node))
        yield node


def _matches(name: str, pattern: Pattern, makers: Mapping[str, Node], found: dict[str, str]) -> bool:
    if isinstance(pattern, str):
        return found.setdefault(pattern, name) == name
    node, (operator, *inputs) = makers.get(name), pattern
    if node is None or node.body or node.operator != operator or len(node.inputs) != len(inputs):
        return False
    return all(_matches(x, part, makers, found) for x, part in zip(node.inputs, inputs, strict=True))


def _holds(weight: Weight | None, value: float) -> bool:
    if weight is None or weight.array.shape or weight.array.dtype.kind != "f":
        return False
    return math.isclose(weight.array.item(), value, rel_tol=1e-3)  # as near as a half float gets


def _mended(last: Node) -> Graph:
    steps = [
        ("written", "Where", ("left", "turned", "arctangent")),
        ("real", "Equal", ("y", "zero")),
        ("flat", "Where", ("left", "pi", "zero")),
        ("phase", "Where", ("real", "flat", "written")),
    ]
    nodes = tuple(
        Node(last.name, operator, last.opset, reads, (made,), {}) for made, operator, reads in steps
    )
    inputs = tuple(map(Declaration, ["left", "turned", "arctangent", "y", "zero", "pi"]))
    return Graph(nodes, inputs, (Declaration("phase"),), {}, frozenset(), ())
