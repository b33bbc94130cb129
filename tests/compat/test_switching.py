import subprocess
import sys

import pytest


def python(folder, *arguments):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    return done.returncode, done.stdout, done.stderr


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
