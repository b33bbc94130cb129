import multiprocessing
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

import treadle as tr
from tests.onnx.building import MLP

SOURCE = str(Path(tr.__file__).parents[1])


def python(folder, *arguments, **variables):
    command, variables = [sys.executable, *arguments], os.environ | variables
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


def before(folder):
    return os.pathsep.join([str(folder), SOURCE])


REPORT = """
import atexit, pickle, sys
import neighbour

class Thing: ...

print(__name__, __file__, __spec__, __package__, sys.argv, sys.path, neighbour.word)
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Thing())))))
"""


@pytest.mark.parametrize(
    "source",
    [
        REPORT.encode(),
        b"import sys; sys.exit(7)",
        b"raise SystemExit('it went wrong')",
        b"def fail():\n    raise KeyError(1) from OSError(2)\nfail()",
        b"x = (1,\ny = 2\n",
        "\ufeffprint('é')\r\n".encode(),
        "# coding: latin-1\nprint('é')".encode("latin-1"),
    ],
    ids=["surroundings", "code", "message", "traceback", "syntax", "mark", "coding"],
)
def test_a_script_runs_as_under_plain_python(tmp_path, source):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "script.py").write_bytes(source)
    (tmp_path / "old" / "neighbour.py").write_text("word = 'near'")
    arguments = "old/script.py", "--help", "two words"
    assert python(tmp_path, "-m", "treadle.compat", *arguments) == python(tmp_path, *arguments)


def test_a_script_gets_our_modules_each_once_and_only_on_demand(tmp_path):
    (tmp_path / "script.py").write_text("""
import sys
assert not any("mxnet" in name or "caffe2" in name for name in sys.modules)
import mxnet.gluon.nn
from caffe2.python.workspace import FeedBlob
from interface import *
from treadle.compat import caffe2, layers
assert mxnet.gluon.nn is sys.modules["treadle.compat.mxnet.gluon.nn"]
assert mxnet.gluon.__spec__.name == "treadle.compat.mxnet.gluon"
assert FeedBlob is caffe2.python.workspace.FeedBlob
assert Layer is layers.Layer and np.ndarray and os.environ
from mxnet.gluon.data import dataset
from mxnet.gluon.nn.basic_layers import Dense
from mxnet.symbol.symbol import Symbol
assert (dataset.Dataset, Dense, Symbol) == (mxnet.gluon.data.Dataset, mxnet.gluon.nn.Dense, mxnet.sym.Symbol)
assert mxnet.nd.ndarray.NDArray is mxnet.nd.NDArray
import mxnet.absent
""")
    code, _, error = python(tmp_path, "-m", "treadle.compat", "script.py")
    assert code == 1
    assert error.endswith("MissingModuleError: mxnet.absent is not implemented by Treadle\n")


def test_a_module_named_interface_is_replaced_only_on_request(tmp_path):
    (tmp_path / "interface.py").write_text("")
    (tmp_path / "script.py").write_text("""
import interface, treadle
print(interface.__name__)
treadle.compat.install("interface")
import interface
print(interface.__name__)
""")
    printed = python(tmp_path, "-m", "treadle.compat", "script.py")[1]
    assert printed.split() == ["interface", "treadle.compat.layers.interface"]


@pytest.mark.parametrize(("arguments", "message"), [([], "usage"), (["absent.py"], "cannot open absent.py")])
def test_no_script_gets_code_2(tmp_path, arguments, message):
    code, _, error = python(tmp_path, "-m", "treadle.compat", *arguments)
    assert code == 2
    assert message in error


SHOW = "import sys; print(__name__, sys.argv, sys.path, __spec__ and __spec__.name); 1 / 0"
WHICH = "import onnxruntime; print(onnxruntime.__name__)"
OURS = "treadle.compat.onnxruntime"


@pytest.mark.parametrize(
    "arguments", [["-m", "tool"], ["-mtool.__main__"], ["-c", SHOW], ["tool"], ["-m", "absent"]]
)
def test_a_module_or_code_runs_as_under_plain_python(tmp_path, arguments):
    (tmp_path / "tool").mkdir()
    (tmp_path / "tool" / "__main__.py").write_text(SHOW)
    assert python(tmp_path, "-m", "treadle.compat", *arguments, "-x") == python(tmp_path, *arguments, "-x")


def test_a_console_script_is_run(tmp_path):
    (tmp_path / "client.py").write_text(
        f"import sys\ndef main():\n    {WHICH}; print(sys.argv[1:]); return 3"
    )
    (info := tmp_path / "client-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: client\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[console_scripts]\nserve-it = client:main\n")
    done = python(tmp_path, "-m", "treadle.compat", "serve-it", "-m", PYTHONPATH=before(tmp_path))
    assert done == (3, f"{OURS}\n['-m']\n", "")


@pytest.mark.skipif(os.name != "posix", reason="it needs #!")
@pytest.mark.parametrize("text", [f"#!/no/python\n{WHICH}", f"#!/bin/sh\n'{sys.executable}' -c '{WHICH}'"])
def test_a_command_on_the_path_is_run(tmp_path, text):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin" / "serve-it").write_text(text)
    (tmp_path / "bin" / "serve-it").chmod(0o755)
    assert python(tmp_path, "-m", "treadle.compat", "serve-it", PATH=str(tmp_path / "bin")) == (
        0,
        f"{OURS}\n",
        "",
    )


CHILDREN = f"""
import multiprocessing, subprocess, sys

def which():
    {WHICH}
    sys.stdout.flush()

if __name__ == "__main__":
    methods = multiprocessing.get_all_start_methods()
    early = multiprocessing.get_context(methods[-1]).Process(target=int)  # this starts the fork server
    early.start(), early.join()
    sys.path.insert(0, sys.argv[1])
    import treadle
    treadle.compat.install("onnxruntime")
    for method in methods:
        child = multiprocessing.get_context(method).Process(target=which)
        child.start(), child.join()
    grandchild = [sys.executable, "-c", {WHICH!r}]
    subprocess.run([sys.executable, "-c", f"import subprocess; subprocess.run({{grandchild}})"])
"""


def test_every_kind_of_child_gets_ours_even_if_python_ignores_its_variables(tmp_path):
    (tmp_path / "script.py").write_text(CHILDREN)
    done = python(tmp_path, "-E", "script.py", SOURCE)
    assert done == (0, f"{OURS}\n" * (len(multiprocessing.get_all_start_methods()) + 1), "")


def child(folder, executable, code, **variables):
    parent = f"import subprocess; subprocess.run({[str(executable), '-c', code]})"
    return python(folder, "-m", "treadle.compat", "-c", parent, **variables)[1:]


@pytest.mark.parametrize("own", ["", "print('mine')", "raise KeyError(1)"])
def test_a_child_starts_as_it_would_have(tmp_path, own):
    if own:
        (tmp_path / "sitecustomize.py").write_text(own)
    code = "import sys; print(sys.path, sys.modules.get('sitecustomize'), 'treadle' in sys.modules)"
    plain = python(tmp_path, "-c", code, PYTHONPATH=before(tmp_path))
    printed, error = child(tmp_path, sys.executable, code, PYTHONPATH=before(tmp_path))
    assert (printed, error) == ("mine\n" * ("mine" in own) + plain[1], plain[2] * 2)


def test_another_python_keeps_its_own_onnxruntime(tmp_path):
    venv.create(tmp_path / "other")
    (tmp_path / "onnxruntime.py").write_text("")
    other = tmp_path / "other" / ("bin/python" if os.name == "posix" else "Scripts/python.exe")
    assert child(tmp_path, other, WHICH, PYTHONPATH=SOURCE) == ("onnxruntime\n", "")


def test_clients_find_an_onnxruntime_that_is_not_installed(tmp_path):
    code = """
import importlib.metadata as metadata, importlib.util, os, sys
import pytest, treadle.compat.onnxruntime
sys.path[:] = [x for x in sys.path if not os.path.exists(os.path.join(x, "onnxruntime"))]
assert importlib.util.find_spec("onnxruntime") is None
treadle.compat.install("onnxruntime")
treadle.compat.install("onnxruntime")
assert importlib.util.find_spec("onnxruntime").origin.endswith("__init__.py")
assert [x.name for x in metadata.distributions()].count("onnxruntime") == 1
assert metadata.packages_distributions()["onnxruntime"] == ["onnxruntime"]
assert not list(metadata.distributions(name="onnxruntime-gpu")) + list(metadata.distributions(path=["."]))

import onnxruntime.tools.symbolic_shape_infer
from onnxruntime import __version__, quantization
from onnxruntime.backend.backend import OnnxRuntimeBackend
from onnxruntime.capi._pybind_state import EPFail, get_available_providers
from onnxruntime.quantization import CalibraterBase, QuantType, quantize_dynamic
from onnxruntime.quantization.registry import QDQRegistry
from onnxruntime.transformers import optimizer
from onnxruntime.transformers.io_binding_helper import TypeHelper
from onnxruntime.transformers.onnx_model import OnnxModel

assert metadata.version("onnxruntime") == __version__
assert importlib.util.find_spec("onnxruntime.training") is None
assert str(QuantType.QInt8) == "QInt8" and "Conv" in QDQRegistry and CalibraterBase | None
class Mine(OnnxModel): ...
for use in quantize_dynamic, optimizer.optimize_model, Mine:
    with pytest.raises(NotImplementedError, match="tr.onnx.quantize"):
        use("model.onnx")
"""
    assert python(tmp_path, "-c", code, PYTHONPATH=SOURCE) == (0, "", "")


def test_an_installed_onnxruntime_lends_its_tools_but_not_its_runtime(tmp_path):
    code = f"""
import sys, numpy as np, onnxruntime
from onnxruntime.quantization import CalibrationDataReader, quantize_static
from onnxruntime.transformers import float16

feeds = {{"input": np.float32([[0, 1, 2]])}}
class Reader(CalibrationDataReader):
    get_next = [None, feeds].pop

quantize_static({str(MLP)!r}, "small.onnx", Reader())
assert np.allclose(onnxruntime.InferenceSession("small.onnx").run(None, feeds), [0, 0, 15, 96, 177], atol=3)
assert float16.convert_float_to_float16
print([name for name, x in sys.modules.items() if "pybind11_state" in name and x.__file__[-3:] != ".py"])
"""
    status, printed, error = python(tmp_path, "-m", "treadle.compat", "-c", code)
    assert (status, printed) == (0, "[]\n"), error
