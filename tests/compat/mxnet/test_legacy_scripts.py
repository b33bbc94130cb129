"""What scripts that are built on symbols and Modules usually do."""

import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import treadle as tr
from treadle.compat import mxnet as mx


def test_hints_on_an_operator_are_saved_and_change_no_result():
    graph = mx.sym.relu(mx.sym.var("x"), lr_mult=2, attr={"wd_mult": 0, "note": "a"})
    graph = mx.sym.load_json(graph.tojson())
    assert [graph.attr(key) for key in ("lr_mult", "wd_mult", "note")] == ["2", "0", "a"]
    assert graph.eval(x=mx.nd.array([-1, 2]))[0].asnumpy().tolist() == [0, 2]


def test_calling_a_symbol_replaces_its_inputs_in_a_copy():
    graph = mx.sym.var("x") - mx.sym.var("y")
    composed = graph(x=mx.sym.var("z") * 3)
    assert (graph.list_arguments(), composed.list_arguments()) == (["x", "y"], ["z", "y"])
    assert composed.eval(z=mx.nd.array([2]), y=mx.nd.array([1]))[0].asscalar() == 5
    with pytest.raises(tr.TreadleError, match=r"names such as \['x', 'y'\]"):
        graph(w=graph)


def test_a_module_loads_a_file_and_scores_an_iterator_by_a_function(tmp_path):
    class Batches(mx.io.DataIter):
        def reset(self):
            self.left = 2

        def next(self):
            if not self.left:
                raise StopIteration
            self.left -= 1
            return mx.io.DataBatch([mx.nd.full((1, 1), self.left)], [mx.nd.ones(1)])

    def gap(label, pred):
        return np.abs(label - pred).mean()

    mx.nd.save(tmp_path / "m.params", {"arg:w": mx.nd.array([[5]])})
    module = mx.mod.Module(mx.sym.var("data") * mx.sym.var("w"))
    module.bind([("data", (1, 1))], for_training=False)
    module.load_params(tmp_path / "m.params")
    assert module.score(Batches(), gap) == [("gap", 2.5)]
    assert module.score(Batches(), lambda label, pred: (pred.sum(), 5)) == [("custom(<lambda>)", 0.5)]


def test_a_metric_passes_its_options_to_its_base():
    assert mx.metric.EvalMetric("acc", axis=1, output_names=None, label_names=None).name == "acc"


@pytest.mark.parametrize(
    "command",
    ["mxnet_module.py --images 40 --batch-size 8", "mxnet_bucketing.py --sentences 60 --batch-size 4"],
)
def test_an_example_runs_to_its_score(command):
    script, *options = command.split()
    path = Path(__file__).parents[3] / "examples" / script
    words = [sys.executable, "-m", "treadle.compat", path, "--epochs", "1", *options]
    ended = subprocess.run(words, capture_output=True, text=True, check=True)
    assert "Epoch[0] Train-" in ended.stderr
    assert math.isfinite(float(ended.stdout.split()[2]))


def test_the_modules_that_training_scripts_import_are_there():
    names = ["contrib.amp", "module.executor_group", "rnn.rnn_cell", "kvstore", "symbol.contrib", "profiler"]
    code = "; ".join(f"import mxnet.{name}" for name in names)
    subprocess.run(
        [sys.executable, "-c", f"from treadle import compat; compat.install('mxnet'); {code}"], check=True
    )
