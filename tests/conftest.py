import os
import signal
from contextvars import ContextVar

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import pytest

import treadle as tr
from tests.compiler import checker
from treadle._backends.codegen import targets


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


@pytest.fixture(autouse=True)
def compiled(request):
    """Every test reaches the kernels, unless it asks for `compile="auto"` itself."""
    if on_cuda := request.config.getoption("cuda"):
        request.getfixturevalue("card")
    with tr.settings(compile="always", device="cuda" if on_cuda else None):
        yield
