"""Run the tests that `subset.txt` lists for a platform, and fail unless they reach every kind of kernel."""

import os
import sys
import tempfile
from pathlib import Path
from typing import get_args

import pytest

from treadle._backends.cpu.executable import NativePlan
from treadle._compiler.encodings import Encoding
from treadle._compiler.steps import Kind

ENCODINGS = {encoding.__name__ for encoding in get_args(Encoding)}
ONLY_ON_A_GPU = {"blas", "merge"}
EVERYTHING = {*get_args(Kind), *ENCODINGS, "symbolic sizes"} - ONLY_ON_A_GPU
WANTED = {"arm": EVERYTHING, "windows": EVERYTHING, "quantized": ENCODINGS}


def listed(platform: str) -> list[str]:
    lines = Path(__file__).with_name("subset.txt").read_text("utf-8").splitlines()
    rows = [line.split(maxsplit=1) for line in lines if line and not line.startswith("#")]
    return [f"tests/{test}" for letters, test in rows if platform[0] in letters]


def features(plan: NativePlan) -> set[str]:
    """Of the steps that have work to do. A loop counts only if native code takes its turns."""
    found = {"symbolic sizes"} if plan._plan.symbols else set()
    for step, kernel in zip(plan._steps, plan._kernels, strict=True):
        if step.size and (kernel or step.kind == "host"):
            found |= {step.kind, type(getattr(step.operation, "encoding", None)).__name__}
    return found


def main(platform: str, *options: str) -> int:
    reached, run = set(), NativePlan.run

    def recorded(plan, *arguments, **keywords):
        outputs = run(plan, *arguments, **keywords)
        reached.update(features(plan))
        return outputs

    NativePlan.run = recorded
    with tempfile.TemporaryDirectory() as os.environ["TREADLE_CACHE_DIR"]:  # so that LLVM does its work here
        status = pytest.main(["-q", "-p", "no:cacheprovider", *options, *listed(platform)])
    print("Reached:", ", ".join(sorted(WANTED[platform] & reached)))
    if missing := WANTED[platform] - reached:
        print("No test in subset.txt reached:", ", ".join(sorted(missing)))
    return status or bool(missing)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
