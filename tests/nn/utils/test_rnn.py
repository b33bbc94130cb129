import numpy as np
import pytest

import treadle as tr
from tests.tensor.retraces import traces
from treadle import nn
from treadle.nn.utils import rnn
from treadle.testing import assert_close

X = np.arange(12, dtype=np.float32).reshape(4, 3, 1)


def pack(lengths, x=X):
    return rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)


def test_rows_lie_step_by_step_with_the_longest_first():
    data, batch_sizes, order, back = pack([1, 3, 2])
    assert data.ravel().tolist() == [1, 2, 0, 4, 5, 7]
    assert [x.tolist() for x in (batch_sizes, order, back)] == [[3, 2, 1], [1, 2, 0], [2, 0, 1]]


def test_a_packed_argument_of_any_lengths_shares_a_trace():
    layer = nn.GRU(1, 2)

    def run(packed):
        return layer(packed._replace(data=tr.sin(packed.data)))[0].data

    jitted = tr.jit(run)
    with tr.settings(device="reference"):
        for lengths in ([1, 3, 2], [4, 4, 1], [2, 2, 1], [3, 4, 4], [1, 1, 3]):
            assert_close(jitted(pack(lengths)), run(pack(lengths)))
    assert traces(jitted) == 2


def test_jit_fails_rather_than_give_more_padding_than_plain_code():
    def unpacked(lengths, **options):
        return rnn.pad_packed_sequence(pack(lengths), **options)[0]

    jitted, full, short = tr.jit(unpacked), tr.asarray([4, 1, 2]), tr.asarray([3, 1, 2])
    assert_close(jitted(full), unpacked(full))
    with pytest.raises(tr.TreadleError, match="pass total_length"):
        jitted(short)
    assert_close(jitted(short, total_length=3), unpacked(short))
    with pytest.raises(IndexError):
        jitted(full, total_length=3)


def test_a_model_that_packs_exports(tmp_path):
    class Tagger(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.LSTM(1, 2, bidirectional=True)

        def forward(self, x, lengths):
            return rnn.pad_packed_sequence(self.layer(pack(lengths, x))[0], total_length=x.shape[0])[0]

    tr.onnx.export(model := Tagger(), (X, np.array([4, 1, 2])), tmp_path / "tagger.onnx")
    lengths = np.array([2, 3, 1])
    assert_close(tr.onnx.load(tmp_path / "tagger.onnx")(X, lengths), model(X, lengths))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rnn.pack_padded_sequence(X, [1, 2, 3]), "enforce_sorted=False"),
        (lambda: pack([1, 0, 3]), "none may be empty"),
        (lambda: pack([1, 5, 3]), "do not fit in 4 steps"),
        (lambda: pack([1, 2]), "a length for each sequence"),
        (lambda: pack([1.0, 2.0, 3.0]), "must be integers"),
        (lambda: pack([1, 2, 3]).data.fill(0), "_replace"),
        (lambda: pack([1, 2, 3])._replace(data=X), "must have 6 rows"),
        (lambda: rnn.PackedSequence(X, [1, 3]), "never rise"),
        (lambda: rnn.pad_packed_sequence(pack([1, 2, 3]), total_length=2), "less than the longest"),
        (lambda: rnn.pad_sequence([]), "no sequences"),
        (lambda: rnn.pad_sequence([X, X[:, 1:]]), r"\(4, 2, 1\)"),
        (lambda: tr.jit(lambda n: pack(n).data)(tr.asarray([1, 2, 3])), "pack it outside"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(tr.TreadleError, match=message):
        call()
