"""The quick part of installing. `make test-install` does the real thing."""

import subprocess
import sys

from tools import check_install


def test_importing_leaves_slow_modules_for_later():
    program = "import sys, treadle; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"llvmlite", "onnx", "platformdirs", "rich", "treadle.nn", "typer"}.isdisjoint(loaded)
    assert {"argparse", "decimal", "difflib", "logging", "shutil", "tempfile"}.isdisjoint(loaded)
    assert {"treadle._tensor.loops", "treadle._tensor.recording"}.isdisjoint(loaded)


def test_every_dependency_declares_a_lowest_version():
    assert all("==" in pin for pin in check_install.lowest_versions())
