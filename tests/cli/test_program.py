import subprocess
import sys

import pytest

import treadle as tr
from treadle._backends.codegen import cache


@pytest.mark.parametrize("command", ["run", "inspect", "bench", "check", "convert", "quantize", "cache"])
def test_each_command_has_examples(treadle, command):
    assert f"treadle {command}" in treadle(command, "--help").out.split("Examples:")[1]


def test_a_wrong_option_gets_code_2(treadle):
    outcome = treadle("run", "model.onnx", "--quickly")
    assert outcome.code == 2
    assert "--quickly" in outcome.err


def test_help_loads_neither_onnx_nor_llvm():
    command = [sys.executable, "-X", "importtime", "-m", "treadle", "--help"]
    outcome = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "Exit codes" in outcome.stdout
    assert "onnx" not in outcome.stderr
    assert "llvmlite" not in outcome.stderr


def test_the_cache_is_shown_and_cleared(treadle, tmp_path):
    with tr.settings(cache_dir=tmp_path):
        cache.write("a1", b"code")
        (notes := cache.folder() / "notes.txt").write_text("mine")
        facts = treadle("cache", "--json").json
        assert facts == {
            "folder": str(cache.folder()),
            "kernels": 1,
            "bytes": cache.entries()[0].stat().st_size,
        }
        assert treadle("cache", "clear").out.split()[:2] == ["Removed", "1"]
        assert list(cache.folder().iterdir()) == [notes]
