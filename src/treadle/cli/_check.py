"""`treadle check`."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treadle import random
from treadle._graph import dtypes
from treadle._storage import Array
from treadle.cli._inputs import complete_inputs
from treadle.cli._onnxruntime import Session
from treadle.cli._output import Exit, Report, Table, lines
from treadle.onnx import Runner
from treadle.onnx._interpreter import cut
from treadle.onnx._loading import load_model
from treadle.onnx._model import Graph, Node

TOLERANCE = 1e-4
HALF_TOLERANCE = 2e-2

Values = Mapping[str, Any]
"""By name: an array, a dict, a list of those, or None."""


def check(
    path: Path,
    inputs: Sequence[str],
    outputs: Sequence[str] | None,
    shapes: Sequence[str],
    against: str,
    tolerance: float | None,
) -> Report:
    model = load_model(path)
    graph = cut(model.graph, outputs)
    runner = Runner._of(model, outputs=outputs)
    feeds = complete_inputs(graph, inputs, shapes)
    # The outputs are computed as `run` computes them. Asking for inner values too would undo the fusion.
    results = _run(runner, feeds)
    names = list(dict.fromkeys([*(name for _, name in _values_made(graph)), *results]))
    if against == "reference":
        expected = _run(Runner._of(model, outputs=names, device="reference"), feeds)
    else:
        expected = Session(path, graph, names).run(feeds)
    if tolerance is None:
        halves = any(x.dtype in dtypes.HALVES for value in expected.values() for x in _arrays(value))
        tolerance = HALF_TOLERANCE if halves else TOLERANCE
    errors = {name: relative_error(value, expected[name]) for name, value in results.items()}
    diverging = [name for name, error in errors.items() if error > tolerance]
    with_nan = [name for name, value in results.items() if _has_nan(value)]
    values = _run(Runner._of(model, outputs=names), feeds) | results if diverging or with_nan else expected
    divergence = _first_divergence(cut(graph, diverging), values, expected, tolerance)
    nan = _first_nan(cut(graph, with_nan or None), {**values, **feeds})

    passed = not diverging and not with_nan
    verdicts = {x: "diverges" if x in diverging else "NaN" if x in with_nan else "ok" for x in results}
    findings = [
        f"{'Passed' if passed else 'Failed'} against {against}, at a relative error of {tolerance:g}."
    ]
    if divergence:
        findings.append(f"First to diverge: {_place(divergence)}, by {divergence['relative_error']:.3g}.")
    if nan:
        findings.append(f"First NaN: {_place(nan)}{'' if with_nan else ', but it reaches no output'}.")
    data = {
        "passed": passed,
        "against": against,
        "tolerance": tolerance,
        "outputs": {name: {"relative_error": errors[name], "verdict": verdicts[name]} for name in results},
        "first_divergence": divergence,
        "first_nan": nan,
    }
    rows = [(name, f"{errors[name]:.3g}", verdicts[name]) for name in results]
    table = Table(["output", ">relative error", "verdict"], rows)
    return Report(data, [table, lines(*findings)], Exit.SUCCESS if passed else Exit.DIFFERENCE)


def _run(runner: Runner, feeds: Values) -> dict[str, Any]:
    """Leaves the generator where it was, so that random operators draw the same in every run."""
    state = random.get_state()
    try:
        return runner.run(feeds)
    finally:
        random.set_state(state)


def _values_made(graph: Graph) -> Iterator[tuple[Node, str]]:
    """In order, the values that nodes make and that something reads."""
    read = {name for node in graph.nodes for name in node.reads} | {x.name for x in graph.outputs}
    return ((node, name) for node in graph.nodes for name in node.outputs if name in read)


def _first_divergence(
    graph: Graph, values: Values, expected: Values, tolerance: float
) -> dict[str, Any] | None:
    for node, name in _values_made(graph):
        if (error := relative_error(values[name], expected[name])) > tolerance:
            return {"node": node.name, "operator": node.operator, "value": name, "relative_error": error}
    return None


def _first_nan(graph: Graph, values: Values) -> dict[str, Any] | None:
    """An input or a weight is at fault only if the NaN of the first node to have one comes from it."""
    values = {name: weight.array for name, weight in graph.weights.items()} | dict(values)
    for node, name in _values_made(graph):
        if _has_nan(values[name]):
            source = next((x for x in node.reads if _has_nan(values.get(x))), None)
            return {"node": node.name, "operator": node.operator, "value": name, "source": source}
    return None


def _place(finding: Mapping[str, Any]) -> str:
    source = f", which reads it from {finding['source']!r}" if finding.get("source") else ""
    return f"value {finding['value']!r} of node {finding['node']!r} ({finding['operator']}){source}"


def _arrays(value: Any) -> list[Array]:
    """The keys of a map are compared as text, so that they do not dilute the error in its values."""
    if isinstance(value, list):
        return [array for item in value for array in _arrays(item)]
    if isinstance(value, dict):
        keys = sorted(value)
        return [np.array(keys, str), np.array([value[key] for key in keys])]
    return [] if value is None else [value]


def _split(value: Any) -> tuple[list[Any], Array]:
    """The shapes and the strings, which must be equal, and the numbers."""
    arrays = _arrays(value)
    exact = [(x.shape, x.tolist() if x.dtype.kind in "OU" else None) for x in arrays]
    return exact, np.concatenate(
        [[], *(x.astype(np.float64).ravel() for x in arrays if x.dtype.kind not in "OU")]
    )


def _has_nan(value: Any) -> bool:
    return any((array != array).any() for array in _arrays(value))


def relative_error(got: Any, expected: Any) -> float:
    """`norm(got - expected) / norm(expected)`. Infinite if shapes, strings, NaNs or infinities differ."""
    (outline, got), (expected_outline, expected) = _split(got), _split(expected)
    if outline != expected_outline:
        return math.inf
    finite = np.isfinite(got) & np.isfinite(expected)
    if not np.array_equal(got[~finite], expected[~finite], equal_nan=True):
        return math.inf
    if np.array_equal(got := got[finite], expected := expected[finite]):
        return 0.0
    scale = max(np.abs(got).max(), np.abs(expected).max())  # so that the squares stay in range
    size = np.linalg.norm(expected / scale)
    return float(np.linalg.norm(got / scale - expected / scale) / size) if size else math.inf
