"""The start of `make fuzz`, and proof that the harness sees each kind of fault."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

PLANTED = """
import os, signal, sys
from pathlib import Path
from tests.fuzz import harness
import treadle as tr

def spin():
    while True:
        pass

def hoard():
    harness.RESIDENT = 1 << 20

def crash():
    os.kill(os.getpid(), signal.SIGSEGV)

harness.CPU_SECONDS = 1
for act in [int, lambda: tr.load("absent"), {}.popitem, spin, crash, hoard, int]:
    harness.READERS["planted"] = lambda random, folder: act, 1
    for _, outcome, _ in harness.outcomes("planted", 0, [1], Path(sys.argv[1])):
        print(outcome.split()[0], flush=True)
"""


def python(*arguments):
    root = Path(__file__).parents[2]
    return subprocess.run([sys.executable, *arguments], cwd=root, capture_output=True, text=True)


def test_damaged_files_give_a_result_or_a_treadle_error():
    ended = python("-m", "tests.fuzz.harness", "--cases", "7200")
    assert ended.returncode == 0, ended.stdout + ended.stderr
    counts = [json.loads(line.partition(" ")[2]) for line in ended.stdout.splitlines()]
    assert sum(sum(x.values()) for x in counts) == 7200
    assert all(x["result"] and x["refused"] for x in counts)


def test_the_harness_tells_faults_from_refusals(tmp_path):
    outcomes = python("-c", PLANTED, tmp_path).stdout.split()
    assert outcomes == ["result", "refused", "KeyError", "hang", "crash", "runaway", "result"]
