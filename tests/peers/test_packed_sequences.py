"""Padding and packing against PyTorch, alone and through the recurrent layers."""

import numpy as np
import pytest
import torch

import treadle as tr
from tests.peers.test_nn_layers import assert_close, compare, floats

LENGTHS = [([5, 3, 3, 1], True), ([2, 4, 1, 4], False)]


def assert_alike(ours, theirs):
    for got, want in zip(ours, theirs, strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("options", [(), (True, -1.5), (False, 7, "left"), (True, 0, "left")])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_padding(options, dtype):
    arrays = [(floats(length, 2) * 9).astype(dtype) for length in (2, 0, 5, 1)]
    want = torch.nn.utils.rnn.pad_sequence([*map(torch.asarray, arrays)], *options)
    for pad in (tr.nn.utils.rnn.pad_sequence, tr.jit(tr.nn.utils.rnn.pad_sequence)):
        assert_close(pad([*map(tr.asarray, arrays)], *options), want)


def test_gradients_flow_back_through_padding():
    def call(xp, layer, *inputs):
        return xp.nn.utils.rnn.pad_sequence([layer(x) for x in inputs], padding_side="left")

    compare(lambda xp: xp.nn.Linear(2, 3), [floats(2, 2), floats(4, 2)], call)


@pytest.mark.parametrize(("lengths", "ordered"), LENGTHS)
def test_every_way_in_and_out(lengths, ordered):
    array = floats(4, 6, 2)

    def results(xp):
        rnn, x = xp.nn.utils.rnn, xp.asarray(array)
        packed = rnn.pack_padded_sequence(x, lengths, True, ordered)
        yield from packed
        yield from rnn.pack_sequence(rnn.unpad_sequence(x, xp.asarray(lengths), True), ordered)
        yield from rnn.pad_packed_sequence(packed)
        yield from rnn.pad_packed_sequence(packed._replace(data=packed.data[:, 0] * 2), True, -1.0, 7)
        yield from rnn.unpack_sequence(rnn.PackedSequence(packed[0] + 1, *list(packed)[1:]))

    assert_alike(results(tr), results(torch))


@pytest.mark.parametrize(("lengths", "ordered"), LENGTHS)
@pytest.mark.parametrize(("name", "jitted"), [("RNN", "the layer"), ("GRU", "all"), ("LSTM", "nothing")])
def test_recurrent_layers(name, lengths, ordered, jitted):
    def call(xp, layer, *inputs):
        def run(x, state, lengths):
            packed = xp.nn.utils.rnn.pack_padded_sequence(x, lengths, True, ordered)
            inner = tr.jit(layer) if xp is tr and jitted == "the layer" else layer
            packed, last = inner(packed, (state, state * 2) if name == "LSTM" else state)
            padded, _ = xp.nn.utils.rnn.pad_packed_sequence(packed, True, 9.0, total_length=6)
            return padded, *(last if name == "LSTM" else [last]), None if jitted == "all" else packed.data

        return (tr.jit(run) if xp is tr and jitted == "all" else run)(*inputs)

    compare(
        lambda xp: getattr(xp.nn, name)(2, 3, 2, batch_first=True, bidirectional=True),
        [floats(4, 5, 2), floats(4, 4, 3), np.array(lengths)],
        call,
    )
