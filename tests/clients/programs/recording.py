"""What the programs share. None of them knows which runtime it has.

    python PROGRAM CASE MODELS RESULTS.npz

A case is a function that loads its model, and returns the work: a function that gives results by name.
"""

import json
import multiprocessing
import random
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

REPEATS = 2
LIBRARIES = {"onnxruntime": "onnxruntime_pybind11_state", "treadle": "libllvmlite"}
"""The native code without which each runtime computes nothing."""

WORDS = (
    "the a river engine quietly under seven bright letters music winter carries old market and never Paris"
)


def sentences(count):
    """Of 3 to 40 words, so that batches differ in shape."""
    source = random.Random(0)
    return [" ".join(source.choices(WORDS.split(), k=source.randint(3, 40))) for _ in range(count)]


def record(*cases):
    name, models, target = sys.argv[1:]
    work = {case.__name__: case for case in cases}[name](Path(models))
    first, results = _timed(work)
    later = min(_timed(work)[0] for _ in range(REPEATS))
    again, workers = _watching_workers(work)
    facts = {"first": first, "later": later, "runtimes": _runtimes(psutil.Process()), "workers": workers}
    arrays = {f"first/{key}": x for key, x in results.items()} | {
        f"last/{key}": x for key, x in again.items()
    }
    np.savez(target, facts=json.dumps(facts), **arrays)


def _timed(work):
    start = time.perf_counter()
    results = work()
    return time.perf_counter() - start, results


def _runtimes(process):
    paths = [region.path for region in process.memory_maps()]
    return [name for name, library in LIBRARIES.items() if any(library in path for path in paths)]


def _watching_workers(work):
    """The results, and the runtimes that each worker process loaded, as seen from outside it."""
    found, done = {}, threading.Event()

    def watch():
        while not done.wait(0.05):
            for child in multiprocessing.active_children():
                with suppress(psutil.Error):  # it has just ended
                    found.setdefault(child.pid, set()).update(_runtimes(psutil.Process(child.pid)))

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    results = work()
    done.set()
    watcher.join()
    return results, [sorted(names) for names in found.values()]
