import gc
import os
import signal
import sys
from contextvars import ContextVar
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_THREAD_TIMEOUT"] = "4"  # or NumPy's idle threads spin on the other worker's core
# Container images often forbid bytecode, and then each of hundreds of child processes compiles Treadle anew.
os.environ["PYTHONDONTWRITEBYTECODE"] = ""

import pytest

import treadle as tr
from tests.compiler import checker
from treadle._backends.codegen import targets

sys.dont_write_bytecode = False

IN_BOTH_MODES = [Path(__file__).with_name(name) for name in ("nn", "tensor")]
"""Tests here also run in the default mode, unless they are marked `one_mode`."""


def pytest_addoption(parser):
    parser.addoption(
        "--cuda",
        choices=["emulated", "real"],
        help="make CUDA the default device, on this card; otherwise only its own tests use it, emulated",
    )
    parser.addoption(
        "--target",
        choices=list(targets.TARGETS),
        help="plan and emit kernels as for this kind of processor; child processes still use the real one",
    )


def pytest_configure(config):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it for a job in the background
    if name := config.getoption("target"):
        # A default reaches every thread, which a value that is set would not.
        targets.FORCED = ContextVar(targets.FORCED.name, default=targets.TARGETS[name])


@pytest.fixture
def card(request, monkeypatch):
    """Makes `device="cuda"` work. It is the emulator's card, or None for a real one."""
    from tests.backends.cuda import emulator

    return None if request.config.getoption("cuda") == "real" else emulator.plug_in(monkeypatch)


@pytest.fixture(autouse=True, scope="session")
def checked_passes():
    with pytest.MonkeyPatch.context() as monkeypatch:
        checker.plug_in(monkeypatch)
        yield


def pytest_runtest_logstart():
    """Hide all that came before a test, such as cached plans, or a full collection takes half a second."""
    if gc.get_count()[2]:  # some thousands of objects are new
        gc.collect()
        gc.freeze()


def pytest_generate_tests(metafunc):
    test = metafunc.definition
    if any(map(test.path.is_relative_to, IN_BOTH_MODES)) and not test.get_closest_marker("one_mode"):
        metafunc.parametrize("compile_mode", ["always", "auto"])


@pytest.fixture
def compile_mode():
    """The setting `compile`. Small operations reach the kernels only under "always"."""
    return "always"


@pytest.fixture(autouse=True)
def compiled(request, compile_mode):
    if on_cuda := request.config.getoption("cuda"):
        request.getfixturevalue("card")
    with tr.settings(compile=compile_mode, device="cuda" if on_cuda else None):
        yield
