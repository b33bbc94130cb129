"""Open MPI's binding. `OPEN_MPIEXEC=/path/to/mpiexec` tries the real one, whose library mpi4py must load."""

import os
import subprocess
import sys

import pytest

from tests.distributed.launching import launch
from treadle._system import allowed_cores, usable_cores

CORES = sorted(allowed_cores())
pytestmark = pytest.mark.skipif(sys.platform != "linux" or len(CORES) < 2, reason="needs cores to bind to")

REPORT = """
import os, treadle.distributed
with treadle.settings() as settings:
    [cores] = {frozenset(os.sched_getaffinity(int(thread))) for thread in os.listdir("/proc/self/task")}
    os.write(1, f"{len(cores)} {settings.threads}\\n".encode())
"""
WHOLE_HOST, ONE_CORE = f"{len(CORES)} {usable_cores()}\n", "1 1\n"
IMITATION = f"""
import os, subprocess, sys
subprocess.run(
    ["sh", "-c", '"$@"; true', "wrapper", sys.executable, "-c", os.environ["REPORT"]],
    env=os.environ | dict(OMPI_COMM_WORLD_RANK="0", OMPI_COMM_WORLD_SIZE="1"),
    preexec_fn=lambda: os.sched_setaffinity(0, {CORES[:1]}),
)
"""


def output(*command, **variables):
    inherited = {name: text for name, text in os.environ.items() if name != "TREADLE_THREADS"}
    return subprocess.check_output(command, env=inherited | variables, stdin=subprocess.DEVNULL, text=True)


@pytest.mark.parametrize(
    ("arguments", "variables", "wanted"),
    [
        ("", {}, WHOLE_HOST),
        ("--map-by ppr:1:node bin/python train.py --cpu-list 3", {"OMPI_COMMAND": "python"}, WHOLE_HOST),
        ("--bind-to core", {}, ONE_CORE),
        ("", {"OMPI_MCA_rmaps_base_mapping_policy": "slot:PE=1"}, ONE_CORE),
    ],
)
def test_a_rank_takes_the_whole_host_unless_its_binding_was_requested(arguments, variables, wanted):
    assert output(sys.executable, "-c", IMITATION, *arguments.split(), REPORT=REPORT, **variables) == wanted


def test_a_rank_takes_no_core_that_its_launcher_lacks():
    assert output("taskset", "-c", str(CORES[0]), sys.executable, "-c", IMITATION, REPORT=REPORT) == ONE_CORE


def test_ranks_share_the_cores_that_they_take():
    crowded = ["-bind-to", f"user:{CORES[0]},{CORES[0]}"]
    assert launch(2, "-c", REPORT, options=crowded).stdout == ONE_CORE * 2  # MPICH binds only when asked
    result = launch(2, "-c", REPORT, options=[*crowded, "-genv", "OMPI_COMM_WORLD_RANK", "0"])
    assert result.stdout == f"{len(CORES)} {max(usable_cores() // 2, 1)}\n" * 2


@pytest.mark.skipif("OPEN_MPIEXEC" not in os.environ, reason="needs Open MPI")
@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("-n 1", WHOLE_HOST),
        ("--map-by ppr:1:node", WHOLE_HOST),
        ("-n 1 --bind-to none", WHOLE_HOST),
        ("-n 1 --bind-to hwthread", ONE_CORE),
        ("-n 1 --map-by hwthread:PE=1 --use-hwthread-cpus", ONE_CORE),
        (f"-n 1 taskset -c {CORES[-1]}", ONE_CORE),
    ],
)
def test_open_mpi_itself(options, wanted):
    assert output(os.environ["OPEN_MPIEXEC"], *options.split(), sys.executable, "-c", REPORT) == wanted
