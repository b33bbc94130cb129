"""Times the spans that a program marks. Operators are fused, so `tr.explain` is what describes those."""

from __future__ import annotations

import json
import os
import threading
import time
from collections import defaultdict
from typing import Any, Self

from treadle.compat._engine import ArgumentError, as_path, replacing
from treadle.compat._gaps import Partial, explain_module

# fmt: off
__all__ = [
    "Domain", "Event", "Frame", "Task", "dump", "dump_profile", "dumps", "pause", "profiler_set_config",
    "profiler_set_state", "resume", "set_config", "set_state",
]
# fmt: on

_settings: dict[str, Any] = {"filename": "profile.json", "state": "stop"}
_events: list[dict[str, Any]] = []


def set_config(**kwargs: Any) -> None:
    """Only `filename` matters."""
    _settings["filename"] = kwargs.get("filename", _settings["filename"])


def profiler_set_config(mode: str = "symbolic", filename: str = "profile.json") -> None:
    set_config(filename=filename)


def set_state(state: str = "stop", profile_process: str = "worker") -> None:
    if state not in ("run", "stop"):
        raise ArgumentError(f"set_state: the state is 'run' or 'stop', not {state!r}")
    _settings["state"] = state


def pause(profile_process: str = "worker") -> None:
    set_state("stop")


def resume(profile_process: str = "worker") -> None:
    set_state("run")


def dump(finished: bool = True, profile_process: str = "worker") -> None:
    """Write the spans in Chrome's format for traces."""
    with replacing(as_path("dump", _settings["filename"])) as draft:
        draft.write_text(json.dumps({"traceEvents": _events, "displayTimeUnit": "ms"}), encoding="utf-8")


def dumps(reset: bool = False, format: str = "table", sort_by: str = "total", ascending: bool = False) -> str:
    """The count of each kind of span, and its times in milliseconds."""
    times = defaultdict(list)
    for event in _events:
        times[event["name"]].append(event["dur"] / 1000)
    rows = {
        name: {"Count": len(x), "Total": sum(x), "Min": min(x), "Max": max(x), "Avg": sum(x) / len(x)}
        for name, x in times.items()
    }
    rows = dict(sorted(rows.items(), key=lambda row: row[1][sort_by.capitalize()], reverse=not ascending))
    if reset:
        _events.clear()
    if format == "json":
        return json.dumps({"Time": rows, "Unit": {"Time": "ms"}})
    return "".join(
        f"{name}: {', '.join(f'{k} {x:.4g}' for k, x in row.items())}\n" for name, row in rows.items()
    )


profiler_set_state, dump_profile = set_state, dump


class Event(Partial):
    """A span, from `start` to `stop` or over a `with` block."""

    def __init__(self, name: str) -> None:
        self.name, self._category, self._start = name, "", time.perf_counter()

    def start(self) -> None:
        self._start = time.perf_counter()

    def stop(self) -> None:
        if _settings["state"] == "run":
            times = {"ts": self._start * 1e6, "dur": (time.perf_counter() - self._start) * 1e6}
            place = {"pid": os.getpid(), "tid": threading.get_ident()}
            _events.append({"name": self.name, "cat": self._category, "ph": "X", **times, **place})

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()


class Task(Event):
    def __init__(self, domain: Domain, name: str) -> None:
        super().__init__(name)
        self._category = domain.name


Frame = Task


class Domain(Partial):
    def __init__(self, name: str) -> None:
        self.name = name

    def new_task(self, name: str) -> Task:
        return Task(self, name)

    new_frame = new_task


explain_module(__name__)
