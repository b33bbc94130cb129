import importlib
import importlib.util
import pkgutil
import sys

import pytest

import treadle as tr
from treadle import compat
from treadle.compat import mxnet as mx
from treadle.compat._redirect import Redirect
from treadle.compat.caffe2.python import workspace


@pytest.mark.parametrize("library", ["caffe2", "mxnet", "onnxruntime"])
def test_every_module_names_what_it_lacks(library):
    root = getattr(compat, library)
    names = [x.name for x in pkgutil.walk_packages(root.__path__, f"{root.__name__}.") if "._" not in x.name]
    for name in [root.__name__, *names]:
        module = importlib.import_module(name)
        assert not hasattr(module, "Absent")
        with pytest.raises(tr.TreadleError, match=f"^{name.removeprefix('treadle.compat.')}.Absent is not"):
            _ = module.Absent


@pytest.mark.parametrize(
    ("use", "builtin", "named"),
    [
        (lambda: mx.sym.contrib.Proposal, AttributeError, "symbol.contrib.Proposal is not implemented"),
        (lambda: workspace.C.Blob, AttributeError, "workspace.C.Blob is not implemented"),
        (lambda: mx.nd.ones(2).as_np_ndarray, AttributeError, "'as_np_ndarray'.* not implemented"),
        (lambda: mx.sym.var("x", stype="csr"), NotImplementedError, "stype 'csr' is not implemented"),
        (lambda: mx.nd.arange(2, name="x"), TypeError, "arange: name= is not"),
    ],
)
def test_a_missing_member_or_argument_is_named(use, builtin, named):
    with pytest.raises(tr.TreadleError, match=named) as caught:
        use()
    assert isinstance(caught.value, builtin)


def test_the_errors_of_a_subclass_stay_its_own():
    class Net(mx.gluon.Block):
        @property
        def width(self):
            return "text".width

        def forward(self, x):
            return len(x, x)

    with pytest.raises(AttributeError, match="'str' object has no attribute 'width'"):
        _ = Net().width
    with pytest.raises(TypeError, match=r"^len\(\) takes"):
        Net()(1)


def test_a_missing_module_is_named_but_onnxruntime_can_be_probed(monkeypatch):
    monkeypatch.setattr(sys, "meta_path", [Redirect("caffe2"), Redirect("onnxruntime"), *sys.meta_path])
    monkeypatch.setitem(sys.modules, "caffe2", compat.caffe2)
    monkeypatch.setitem(sys.modules, "onnxruntime", compat.onnxruntime)
    assert importlib.util.find_spec("onnxruntime.absent") is None
    with pytest.raises(tr.TreadleError, match=r"caffe2\.absent is not implemented") as caught:
        importlib.import_module("caffe2.absent")
    assert isinstance(caught.value, ModuleNotFoundError)


def test_a_warning_points_at_the_caller():
    with pytest.warns(UserWarning, match="the norm is nan") as caught:
        mx.gluon.utils.clip_global_norm([mx.nd.array([float("nan")])], 1)
    assert caught[0].filename == __file__
