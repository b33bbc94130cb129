"""`treadle bench`."""

import itertools
import json
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from treadle import _settings
from treadle._storage import Array
from treadle._tensor.files.atomic import replacing
from treadle._tensor.files.paths import check_target
from treadle.cli import _onnxruntime
from treadle.cli._check import relative_error
from treadle.cli._inputs import complete_inputs
from treadle.cli._output import Report, Table, lines, shape_text, some
from treadle.cli._targets import files_read
from treadle.onnx import Runner
from treadle.onnx._interpreter import cut
from treadle.onnx._loading import load_model
from treadle.onnx._model import Graph

BUDGET_SECONDS = 2.0
FEWEST_RUNS = 5
PROFILE_RUNS = 3
PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
COLUMNS = [">runs", *(f">{name} ms" for name in [*PERCENTILES, "mean"])]

Feeds = Mapping[str, Array]
Timing = dict[str, Any]


def bench(
    path: Path,
    inputs: Sequence[str],
    outputs: Sequence[str] | None,
    shapes: Sequence[str],
    *,
    runs: int | None,
    warmup: int,
    compared: bool,
    top: int | None,
    trace: Path | None,
) -> Report:
    """If `compared`, onnxruntime is timed too. With `top`, the steps are."""
    if compared:
        _onnxruntime.original()  # if it is missing, say so before the wait
    model = load_model(path)
    graph = cut(model.graph, outputs)
    check_target("--trace", trace, files_read(path, graph, inputs))
    runner, feeds = Runner._of(model, outputs=outputs), complete_inputs(graph, inputs, shapes)
    chosen, ours = _settings.current(), latency(lambda: runner.run(feeds), runs, warmup)
    given = {name: np.shape(x) for name, x in feeds.items()}
    heading = lines(
        f"Inputs     {', '.join(f'{name} {shape_text(x)}' for name, x in given.items()) or 'none'}",
        f"Device     {chosen.device}, threads: {chosen.threads}",
        f"First run  {ours['first_run_ms']:,.1f} ms, with planning and compiling",
    )
    report = Report({"inputs": given, "device": chosen.device, "threads": chosen.threads} | ours, [heading])
    if compared:
        report += _beside(path, graph, feeds, runner.run(feeds), ours, runs, warmup)
    else:
        report += Report({}, [Table(COLUMNS, [_cells(ours)])])
    return report + profile(runner, feeds, top, trace) if top else report


def latency(run: Callable[[], object], runs: int | None, warmup: int) -> Timing:
    def milliseconds() -> float:
        start = time.perf_counter()
        run()
        return (time.perf_counter() - start) * 1e3

    first, *_ = [milliseconds() for _ in range(1 + warmup)]
    times = [milliseconds() for _ in range(runs or FEWEST_RUNS)]
    deadline = time.perf_counter() + BUDGET_SECONDS - sum(times) / 1e3
    while not runs and time.perf_counter() < deadline:
        times.append(milliseconds())
    summary = {name: float(np.percentile(times, rank)) for name, rank in PERCENTILES.items()}
    summary["mean"] = statistics.fmean(times)
    return {"first_run_ms": first, "runs": len(times), "latency_ms": summary}


def _cells(timing: Timing) -> list[str]:
    return [f"{timing['runs']:,}", *(f"{value:,.3f}" for value in timing["latency_ms"].values())]


def _beside(
    path: Path,
    graph: Graph,
    feeds: Feeds,
    results: Mapping[str, Any],
    ours: Timing,
    runs: int | None,
    warmup: int,
) -> Report:
    """The session lives only here, since its threads spin after a run and would slow Treadle's."""
    session = _onnxruntime.Session(path, graph, list(results))
    theirs, expected = latency(lambda: session.run(feeds), runs, warmup), session.run(feeds)
    errors = {name: relative_error(value, expected[name]) for name, value in results.items()}
    speedup = theirs["latency_ms"]["p50"] / ours["latency_ms"]["p50"]
    verdict = f"is {speedup:.2f} times as fast" if speedup >= 1 else f"takes {1 / speedup:.2f} times as long"
    version = _onnxruntime.original().__version__
    data = {
        "onnxruntime": {"version": version} | theirs,
        "speedup": speedup,
        "outputs": {name: {"relative_error": error} for name, error in errors.items()},
    }
    rows = [["Treadle", *_cells(ours)], [f"onnxruntime {version}, cpu", *_cells(theirs)]]
    findings = lines(
        f"By the medians, Treadle {verdict}.",
        f"The outputs differ by a relative error of at most {max(errors.values(), default=0):.2g}.",
    )
    return Report(data, [Table(["runtime", *COLUMNS], rows), findings])


def profile(runner: Runner, feeds: Feeds, top: int, trace: Path | None) -> Report:
    steps: list[dict[str, Any]] = []
    for repeats in zip(*[runner.profile(feeds) for _ in range(PROFILE_RUNS)], strict=False):
        step, seconds = repeats[0], statistics.median(x.seconds or 0.0 for x in repeats)
        steps.append(
            {
                "step": len(steps),
                "kind": step.kind,
                "shape": step.shape,
                "nodes": step.labels,
                "operations": step.operations,
                "ms": seconds * 1e3,
                "flops": step.flops,
                "gflops_per_second": step.flops / seconds / 1e9 if seconds else 0.0,
                "bytes": step.bytes_read + step.bytes_written,
            }
        )
    ranked = sorted(steps, key=lambda step: step["ms"], reverse=True)
    total = sum(step["ms"] for step in ranked)
    blocks: list[str | Table] = [
        Table(
            [">ms", ">share", ">GFLOP/s", "kind", "shape", "nodes"], [_row(x, total) for x in ranked[:top]]
        ),
        f"{min(top, len(steps))} of {len(steps)} steps, which take {total:,.3f} ms when timed one by one",
    ]
    if trace:
        _write_trace(trace, steps)
        blocks.append(lines(f"Saved the trace to {trace}; open it in Perfetto or chrome://tracing"))
    return Report({"steps": ranked}, blocks)


def _row(step: Mapping[str, Any], total: float) -> list[str]:
    rate = f"{step['gflops_per_second']:.1f}" if step["flops"] else ""
    share = f"{step['ms'] / total:.1%}" if total else ""
    return [f"{step['ms']:.3f}", share, rate, step["kind"], "x".join(map(str, step["shape"])), _title(step)]


def _title(step: Mapping[str, Any]) -> str:
    return some(step["nodes"] or step["operations"] or ["copy"])


def _write_trace(path: Path, steps: Sequence[Mapping[str, Any]]) -> None:
    """Chrome's trace events, which count microseconds, laid end to end in the plan's order."""
    durations = [step["ms"] * 1e3 for step in steps]
    events = [
        {
            "name": _title(step),
            "cat": step["kind"],
            "ph": "X",
            "ts": start,
            "dur": duration,
            "pid": 0,
            "tid": 0,
            "args": step,
        }
        for step, start, duration in zip(
            steps, itertools.accumulate(durations, initial=0), durations, strict=False
        )
    ]
    with replacing(path) as draft:
        draft.write_text(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))
