"""The time per token, by the length of the context: python decoding.py DIR/smollm2/model.onnx [LENGTH...]

The systems take turns, a few tokens at a time. The floor is one read of the weights and the cache, at the
bandwidth that table.py measures. Python's share is what Treadle spends outside its kernels.
"""

import itertools
import math
import statistics
import sys
import time
from collections.abc import Iterator
from unittest import mock

import changing
import compare
import numpy as np
import onnx
import table
from workloads import THREADS

import treadle as tr
from treadle._backends.cpu.executable import NativePlan

ROUNDS, BURST = 5, 6


def timed_tokens(decode: changing.Decode, context: int) -> Iterator[tuple[float, float]]:
    """After a prompt, the seconds of each token: in all, and outside our kernels."""
    rng, native, call = np.random.default_rng(0), [0.0], NativePlan._call

    def timed_call(*arguments: object) -> None:
        native[0] -= time.perf_counter()
        call(*arguments)
        native[0] += time.perf_counter()

    prompt = max(context - ROUNDS * BURST // 2, 2)
    decode(changing.tokens(rng, 0, prompt))
    for seen in itertools.count(prompt):
        feeds, native[0] = changing.tokens(rng, seen, 1), 0
        with mock.patch.object(NativePlan, "_call", timed_call):
            start = time.perf_counter()
            decode(feeds)
            seconds = time.perf_counter() - start
        yield seconds, seconds - native[0]


def bytes_to_read(path: str) -> tuple[int, int]:
    """Of the weights that a token needs whole, and of the cache for each token before it."""
    graph = onnx.load(path).graph
    whole = {name for node in graph.node if node.op_type != "Gather" for name in node.input}
    weights = sum(onnx.numpy_helper.to_array(x).nbytes for x in graph.initializer if x.name in whole)
    pasts = [x.type.tensor_type for x in graph.input if x.name.startswith("past_key_values")]
    sizes = [onnx.helper.tensor_dtype_to_np_dtype(x.elem_type).itemsize for x in pasts]
    counts = [math.prod(axis.dim_value or 1 for axis in x.shape.dim) for x in pasts]
    return weights, int(np.dot(sizes, counts))


def main(path: str, *contexts: str) -> None:
    (weights, cache), bandwidth = bytes_to_read(path), table.peaks()[1]
    print(f"{weights / 1e6:.0f} MB of weights, {cache / 1e3:.0f} kB a token, at {bandwidth / 1e9:.0f} GB/s\n")
    runner = tr.Runner(path, threads=THREADS, state="auto")
    starts = [changing.feeding_back(system, path) for system in ("onnxruntime", "treadle")]
    starts.append(lambda: runner.fork().run)
    print("| Context | Floor | onnxruntime | Drop-in | Of that, Python | With `state` | Of that, Python |")
    print("| --- " * 7 + "|")
    for context in map(int, contexts or (100, 1000)):
        times = {timed_tokens(start(), context): [] for start in starts}
        for _, tokens in itertools.product(range(ROUNDS), times):
            time.sleep(compare.SETTLE_SECONDS)
            times[tokens] += itertools.islice(tokens, BURST)
        theirs, drop_in, kept = ([*map(statistics.median, zip(*x, strict=True))] for x in times.values())
        cells = (weights + context * cache) / bandwidth, theirs[0], *drop_in, *kept
        print(f"| {context:,} | {' | '.join(f'{seconds * 1e3:.3g} ms' for seconds in cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
