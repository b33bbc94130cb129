"""How a model fares on a busy machine: python crowded.py MODEL.onnx ...

Each system runs with a thread for every core, first beside twice as many busy loops as there are cores,
and then as that many copies of itself. Mean times are given over its time alone on one thread, as the
median of several rounds, since the machine's own speed drifts. Treadle falls short above 3.
"""

import multiprocessing
import os
import statistics
import sys
import time
from multiprocessing.synchronize import Barrier
from pathlib import Path

import workloads

SECONDS, ROUNDS, LIMIT = 2.0, 5, 3.0
CORES = workloads.THREADS
SYSTEMS = "onnxruntime", "treadle"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
context = multiprocessing.get_context("spawn")


def spin(start: Barrier) -> None:
    start.wait()
    while True:
        pass


def serve(start: Barrier, system: str, model: str, threads: int, means: multiprocessing.SimpleQueue) -> None:
    workloads.THREADS, os.environ["TREADLE_THREADS"] = threads, str(threads)
    call = workloads.infer(system, model)
    for _ in range(3):
        call()
    start.wait()
    began, calls = time.perf_counter(), 0
    while time.perf_counter() - began < SECONDS:
        call()
        calls += 1
    means.put((time.perf_counter() - began) / calls)
    while True:  # so that the others finish in the same crowd
        call()


def measure(system: str, model: str, threads: int, copies: int = 1, loops: int = 0) -> float:
    start, means = context.Barrier(copies + loops), context.SimpleQueue()
    jobs = [(serve, (start, system, model, threads, means))] * copies + [(spin, (start,))] * loops
    processes = [context.Process(target=target, args=arguments, daemon=True) for target, arguments in jobs]
    for process in processes:
        process.start()
    try:
        return statistics.mean(means.get() for _ in range(copies))
    finally:
        for process in processes:
            process.kill()
            process.join()


def one_round(system: str, model: str) -> tuple[float, float, float]:
    beside_loops = measure(system, model, CORES, loops=2 * CORES)
    alone = measure(system, model, 1)
    return alone, beside_loops / alone, measure(system, model, CORES, copies=2 * CORES) / alone


def main(models: list[str]) -> int:
    short = []
    for model in models:
        for system in SYSTEMS:
            rounds = [one_round(system, model) for _ in range(ROUNDS)]
            alone, beside_loops, among_copies = map(statistics.median, zip(*rounds, strict=True))
            print(
                f"{Path(model).stem:16} {system:12} alone on one thread {alone * 1e3:7.3g} ms  "
                f"beside busy loops {beside_loops:.2f}x  among copies {among_copies:.2f}x",
                flush=True,
            )
            if system == "treadle" and max(beside_loops, among_copies) > LIMIT:
                short.append(Path(model).stem)
    print("short: " + ", ".join(short) if short else "no model is short")
    return bool(short)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
