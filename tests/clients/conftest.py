import importlib.metadata
from pathlib import Path

import pytest

HEADINGS = ["Client", "Work", "Error", "First, ms", "onnxruntime's", "Later, ms", "onnxruntime's"]
ROWS = pytest.StashKey[list]()


def pytest_addoption(parser):
    parser.addoption("--clients", default=".clients", help="the folder that holds models/ and results/")


@pytest.fixture
def folder(request):
    return Path(request.config.getoption("clients")).absolute()


@pytest.fixture
def table(request):
    """Its rows are printed at the end, in Markdown."""
    return request.config.stash.setdefault(ROWS, [])


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("clients")
    for row in HEADINGS, ["---"] * len(HEADINGS), *config.stash.get(ROWS, []):
        terminalreporter.line(f"| {' | '.join(row)} |")
    try:
        terminalreporter.line(f"onnxruntime {importlib.metadata.version('onnxruntime')}")
    except importlib.metadata.PackageNotFoundError:
        terminalreporter.line("onnxruntime is not installed: its results and times are the saved ones")
