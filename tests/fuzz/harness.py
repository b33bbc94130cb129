"""Feed damaged files to every reader, in child processes under caps on memory and time.

    python -m tests.fuzz.harness [--cases 120000] [--seed 0] [--reader NAME]
    python -m tests.fuzz.harness --reader onnx --only 1234   # one case, with its traceback

A case depends only on the seed, the reader and its number. It must give a result or a TreadleError.
"""

import argparse
import faulthandler
import json
import os
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from random import Random

import treadle as tr
from tests.fuzz import graphs, stores

# Each makes a damaged file, and gives the function that reads it. The number is its share of the cases.
READERS = {
    "onnx": (graphs.onnx_model, 40),
    "symbol": (graphs.symbol, 15),
    "netdef": (graphs.net, 15),
    "params": (stores.params, 5),
    "recordio": (stores.recordio, 5),
    "checkpoint": (stores.checkpoint, 5),
    "safetensors": (stores.safetensors, 5),
    "npy": (stores.npy, 5),
    "npz": (stores.npz, 5),
    "pytorch": (stores.pytorch, 15),
    "index": (stores.index, 5),
}
COMPILED = 20
"""One case in this many runs on compiled kernels. The rest use the reference device, which starts at once."""
CPU_SECONDS = 30
WALL_SECONDS = 300
ADDRESS_SPACE = 3 << 30
RESIDENT = 2 << 30
"""An allocation that the cap refuses is an OutOfMemoryError. Touching this much on the way is a runaway."""
MEMORY_LIMIT = FILE_SIZE = 1 << 26
GOOD = ("result", "refused", "translated", "too large")
"""All but the first are TreadleErrors. A translated one began as Python's, where no check came first."""


def attempt(reader, seed, number, folder):
    """The outcome, and where a fault was raised."""
    compiled = number % COMPILED == 0
    with tr.settings(device="reference"):
        read = READERS[reader][0](Random(f"{seed} {reader} {number}"), folder)
    try:
        with tr.settings(
            device="cpu" if compiled else "reference",
            compile="always" if compiled else "auto",
            threads=1,
            memory_limit=MEMORY_LIMIT,
            spill_dir=folder,
        ):
            read()
    except tr.TreadleError as error:
        if isinstance(error, MemoryError):
            return "too large", ""
        while isinstance(error, tr.TreadleError):
            error = error.__cause__
        return ("translated", _place(error)) if error else ("refused", "")
    except Exception as error:
        return _place(error), "".join(traceback.format_exception(error))
    return "result", ""


def _place(error):
    frames = [x for x in traceback.extract_tb(error.__traceback__) if "/treadle/" in x.filename]
    place = frames and f"{frames[-1].filename.rpartition('/treadle/')[2]}:{frames[-1].lineno}"
    return f"{type(error).__name__} at {place}"


def work(reader, seed, numbers, folder, pipe):
    """In a child: write a line for each case."""
    resource.setrlimit(resource.RLIMIT_AS, (ADDRESS_SPACE, ADDRESS_SPACE))
    resource.setrlimit(resource.RLIMIT_FSIZE, (FILE_SIZE, FILE_SIZE))
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    warnings.simplefilter("ignore")
    for number in numbers:
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        signal.alarm(WALL_SECONDS)
        outcome = attempt(reader, seed, number, folder)
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss > RESIDENT >> 10:
            print(json.dumps(["runaway allocation", ""]), file=pipe, flush=True)
            return
        print(json.dumps(outcome), file=pipe, flush=True)


def outcomes(reader, seed, numbers, folder):
    """Those of each case in turn. A child that dies is replaced."""
    while numbers:
        reading, writing = os.pipe()
        if not (child := os.fork()):
            try:
                work(reader, seed, numbers, folder, os.fdopen(writing, "w"))
                os._exit(0)
            finally:
                traceback.print_exc()
                os._exit(1)
        os.close(writing)
        with open(reading) as pipe:
            for line in pipe:
                yield numbers[0], *json.loads(line)
                numbers = numbers[1:]
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            yield numbers[0], "hang" if -code in (signal.SIGPROF, signal.SIGALRM) else f"crash ({code})", ""
            numbers = numbers[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--cases", type=int, default=120_000, help="for all readers together")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--reader", choices=READERS, action="append")
    parser.add_argument("--only", type=int, nargs="+", help="the numbers of the cases to run")
    parser.add_argument("--translated", action="store_true", help="list those that no check refused")
    options = parser.parse_args()
    graphs.onnx_seeds(), graphs.symbol_seeds(), graphs.net_seeds()  # once, for all children
    faults, shares = 0, sum(share for _, share in READERS.values())
    for reader in options.reader or READERS:
        numbers = options.only or range(options.cases * READERS[reader][1] // shares)
        counts, found = Counter(), defaultdict(list)
        with tempfile.TemporaryDirectory() as folder:
            for number, outcome, details in outcomes(reader, options.seed, numbers, Path(folder)):
                counts[outcome if outcome in GOOD else "faults"] += 1
                if outcome == "translated" and options.translated:
                    print(f"  {reader} {number}: translated {details}", flush=True)
                if outcome not in GOOD:
                    found[outcome].append(number)
                    if options.only or len(found[outcome]) == 1 or not details:
                        cause = details if options.only else details[-160:].strip().rpartition("\n")[2]
                        print(f"  {reader} {number}: {outcome}: {cause}", flush=True)
        print(reader, json.dumps({name: counts[name] for name in (*GOOD, "faults")}), flush=True)
        faults += counts["faults"]
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
