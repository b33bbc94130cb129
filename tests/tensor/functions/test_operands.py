"""Python floats keep their digits beside float64, and become float32 elsewhere."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import treadle as tr
from treadle import nn
from treadle.nn import functional as F

DIGITS = [0.1, 0.7]
X = np.array([[0.3, 0.1], [0.7, 0.9]])
LABELS = np.array([0, 1])

CASES = {
    "clip": lambda x, given: tr.clip(given, x),
    "diff": lambda x, given: tr.diff(given, prepend=x[0]),
    "meshgrid": lambda x, given: tr.meshgrid(given, x[0])[0],
    "full_like": tr.full_like,
    "pad": lambda x, given: tr.pad(x, 1, constant_values=given),
    **{
        name: lambda x, given, name=name: getattr(tr, name)(given, dtype=x.dtype)
        for name in ("sum", "prod", "mean", "cumsum", "cumprod", "cumulative_sum", "cumulative_prod")
    },
    "broadcast_arrays": lambda x, given: tr.broadcast_arrays(given, x)[0],
    "linear's weight": lambda x, given: F.linear(x, [given, given]),
    "linear's bias": lambda x, given: F.linear(x, x, given),
    "conv's weight": lambda x, given: F.conv1d(x, [[given, given]]),
    "conv's bias": lambda x, given: F.conv1d(x, x[..., None], given),
    "conv_transpose's bias": lambda x, given: F.conv_transpose1d(x, x[..., None], given),
    "prelu's slopes": lambda x, given: F.prelu(-x, given),
    "prelu's input": lambda x, given: F.prelu(given, x[0, :1]),
    "probabilities": lambda x, given: F.cross_entropy(x[0], given),
    "logits": lambda x, given: F.cross_entropy(given, x[0]),
    "cross_entropy's weight": lambda x, given: F.cross_entropy(x, LABELS, given),
    "nll_loss's weight": lambda x, given: F.nll_loss(x, LABELS, given),
    "a target": lambda x, given: F.mse_loss(x[0], given),
    "a prediction": lambda x, given: F.mse_loss(given, x[0]),
    "a layer's weight": lambda x, given: nn.CrossEntropyLoss(given)(x, LABELS),
    "a layer's pos_weight": lambda x, given: nn.BCEWithLogitsLoss(pos_weight=given)(x, x),
    "layer_norm": lambda x, given: F.layer_norm(x, 2, given, given),
    "layer_norm's input": lambda x, given: F.layer_norm(given, 2, x[0]),
    "rms_norm": lambda x, given: F.rms_norm(x, 2, given),
    "group_norm": lambda x, given: F.group_norm(x, 1, given, given),
    "batch_norm": lambda x, given: F.batch_norm(x, given, given, given, given),
    "instance_norm": lambda x, given: F.instance_norm(x[None], given, given, use_input_stats=False),
}


@pytest.mark.parametrize("dtype", [tr.float32, tr.float64], ids=str)
@pytest.mark.parametrize("function", CASES.values(), ids=CASES)
def test_a_list_counts_as_a_tensor_of_its_neighbours_dtype(function, dtype):
    x = tr.asarray(X, dtype)
    got, wanted = function(x, DIGITS), function(x, tr.asarray(DIGITS, dtype))
    assert got.dtype == dtype
    assert_array_equal(got.numpy(), wanted.numpy())
