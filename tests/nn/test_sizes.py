"""Under `jit`, a layer is traced for its first batch and length, and once more for all others."""

import numpy as np
import pytest

import treadle as tr
from tests.tensor.resizing import traces_for, with_gradients
from treadle import nn
from treadle.nn import functional as F
from treadle.nn.utils import rnn

SIZES = [(2, 5), (3, 9), (6, 6), (5, 14), (4, 7), (9, 12)]
source = np.random.default_rng(0)


def reals(*shape):
    return source.normal(size=shape).astype(np.float32)


def sequences(batch, length):
    return (reals(batch, length, 4),)


def lines(batch, length):
    return (reals(batch, 4, length),)


def images(batch, length):
    return (reals(batch, 4, length, length + batch + 1),)


def tokens(batch, length):
    return (source.integers(0, 4, (batch, length)),)


def labelled(batch, length):
    return *lines(batch, length), *tokens(batch, length)


def pairs(batch, length):
    return reals(batch, length), source.uniform(size=(batch, length)).astype(np.float32)


def with_lengths(batch, length):
    return reals(length, batch, 4), source.integers(1, length, batch)


def masked(batch, length):
    query, key = reals(length + 1, batch, 4), reals(length, batch, 4)
    return query, key, key, reals(batch, length) > 1, True, reals(2 * batch, length + 1, length)


def encoder():
    layer = nn.TransformerEncoderLayer(4, 2, 8, batch_first=True)
    return lambda x: layer(x, src_key_padding_mask=x[..., 0] > 1, is_causal=True)


def transformer():
    layer = nn.Transformer(4, 2, 1, 1, 8, batch_first=True)
    mask = nn.Transformer.generate_square_subsequent_mask
    return lambda x: layer(x, x[:, 1:], tgt_mask=mask(x.shape[1] - 1), memory_key_padding_mask=x[..., 0] > 1)


def bags(batch, length):
    return source.integers(0, 4, length), np.sort(source.integers(0, length, batch)) * (np.arange(batch) > 0)


def aligned(batch, length):
    lengths = source.integers(0, 3, batch)
    return reals(length, batch, 4), source.integers(1, 4, (batch, length - 2)), lengths + 3, lengths


def end_to_end(batch, length):
    scores, targets, *lengths = aligned(batch, length)
    return scores, targets.ravel(), *lengths


def filling(batch, length):
    x, lengths = with_lengths(batch, length)
    return x, np.append(lengths[1:], length)


def listed(batch, length):
    return ([reals(length + batch, 4), reals(length, 4), reals(batch, 4)],)


def packing(pack):
    def make():
        layer = nn.RNN(4, 3)
        return lambda *inputs: rnn.pad_packed_sequence(layer(pack(*inputs))[0])

    return make


def attend(**options):
    return lambda: lambda x: F.scaled_dot_product_attention(x, x[:, 1:], x[:, 1:], **options)


def function(function, *args, **options):
    return lambda: lambda *inputs: function(*inputs, *args, **options)


LAYERS = {
    "Linear": (sequences, lambda: nn.Linear(4, 3)),
    "Embedding": (tokens, lambda: nn.Embedding(4, 3, padding_idx=0)),
    "one_hot": (tokens, function(F.one_hot, 4)),
    "activations": (
        lines,
        lambda: nn.Sequential(nn.PReLU(4), nn.GELU(), nn.GLU(1), nn.Softmax(-1), nn.LogSoftmax(0)),
    ),
    "Dropout": (images, lambda: nn.Sequential(nn.Dropout(), nn.Dropout2d())),
    "Flatten": (images, lambda: nn.Sequential(nn.Flatten(), nn.Unflatten(1, (2, -1)))),
    "LayerNorm": (sequences, lambda: nn.Sequential(nn.LayerNorm(4), nn.RMSNorm(4))),
    "layer_norm over sizes": (sequences, lambda: lambda x: F.layer_norm(x, x.shape[1:])),
    "BatchNorm": (images, lambda: nn.Sequential(nn.BatchNorm2d(4), nn.BatchNorm2d(4).eval())),
    "InstanceNorm": (lines, lambda: nn.InstanceNorm1d(4, affine=True, track_running_stats=True)),
    "GroupNorm": (images, lambda: nn.GroupNorm(2, 4)),
    "local_response_norm": (images, function(F.local_response_norm, 3)),
    "cosine_similarity": (pairs, function(F.cosine_similarity)),
    "MultiheadAttention": (masked, lambda: nn.MultiheadAttention(4, 2, 0.1, add_bias_kv=True)),
    "TransformerEncoderLayer": (sequences, encoder),
    "Transformer": (sequences, transformer),
    "EmbeddingBag": (bags, lambda: nn.EmbeddingBag(4, 3, padding_idx=0)),
    "EmbeddingBag of rows": (tokens, lambda: nn.EmbeddingBag(4, 3, mode="max")),
    "CTCLoss": (aligned, nn.CTCLoss),
    "CTCLoss of joined targets": (end_to_end, nn.CTCLoss),
    "pack_padded_sequence": (filling, packing(lambda *x: rnn.pack_padded_sequence(*x, enforce_sorted=False))),
    "pack_sequence": (listed, packing(rnn.pack_sequence)),
    "pad_sequence": (listed, function(rnn.pad_sequence, padding_side="left")),
    "weight_norm": (lines, lambda: nn.utils.weight_norm(nn.Conv1d(4, 2, 3))),
    "spectral_norm": (sequences, lambda: nn.utils.parametrizations.spectral_norm(nn.Linear(4, 3)).eval()),
    "attention": (sequences, attend(is_causal=True)),
    "attention with dropout": (sequences, attend(is_causal=True, dropout_p=0.2)),
    "Conv1d": (lines, lambda: nn.Conv1d(4, 2, 3, 2, 1, padding_mode="reflect")),
    "Conv2d": (images, lambda: nn.Conv2d(4, 4, 3, padding="same", groups=2)),
    "ConvTranspose2d": (images, lambda: nn.ConvTranspose2d(4, 2, 3, 2, 1)),
    "MaxPool2d": (images, lambda: nn.MaxPool2d(3, 2, 1, return_indices=True)),
    "AvgPool2d": (images, lambda: nn.AvgPool2d(2)),
    "Upsample": (images, lambda: nn.Sequential(nn.Upsample(None, 2), nn.Upsample(None, 1.5, "bilinear"))),
    "AdaptiveAvgPool2d": (images, lambda: nn.AdaptiveAvgPool2d(1)),
    "fold": (images, lambda: lambda x: F.fold(F.unfold(x, 2), x.shape[2:], 2)),
    "pixel_shuffle": (images, lambda: lambda x: F.pixel_unshuffle(F.pixel_shuffle(x, 2), 2)),
    "pad": (images, lambda: lambda x: F.pad(x, (1, -1, 0, -x.shape[2] % 8))),
    "cross_entropy": (labelled, function(F.cross_entropy, label_smoothing=0.1)),
    "nll_loss": (labelled, lambda: nn.NLLLoss(tr.arange(1.0, 5.0))),
    "cross_entropy of probabilities": (pairs, function(F.cross_entropy, label_smoothing=0.1)),
    "gumbel_softmax": (sequences, function(F.gumbel_softmax, 0.5, True, dim=1)),
    "Bilinear": (sequences, lambda: lambda x: F.bilinear(x, x, tr.ones((2, 4, 4)))),
    "triplet_margin_loss": (pairs, lambda: lambda x, y: F.triplet_margin_loss(x, y, x * y, swap=True)),
    "cosine_embedding_loss": (pairs, lambda: lambda x, y: F.cosine_embedding_loss(x, y, tr.sign(x[:, 0]))),
    "gaussian_nll_loss": (pairs, lambda: lambda x, y: F.gaussian_nll_loss(x, y, y[:, 0])),
    "kl_div": (pairs, function(F.kl_div, reduction="batchmean")),
    "sequence_mask": (with_lengths, function(F.sequence_mask)),
    "sequence_reverse": (with_lengths, function(F.sequence_reverse)),
    "sequence_last": (with_lengths, function(F.sequence_last)),
    **{
        name: (pairs, getattr(nn, name))
        for name in ("MSELoss", "L1Loss", "HuberLoss", "SmoothL1Loss", "BCEWithLogitsLoss")
    },
}


@pytest.mark.parametrize("name", LAYERS)
def test_each_layer(name):
    inputs, make = LAYERS[name]
    with tr.settings(device="reference"):
        layer = make()
        for parameter in layer.parameters() if isinstance(layer, nn.Module) else ():
            parameter.requires_grad = False
        assert traces_for(with_gradients(layer), [inputs(*sizes) for sizes in SIZES]) == 2


def test_a_recurrent_layer_is_traced_again_only_when_another_axis_starts_to_change():
    with tr.settings(device="reference"):
        calls = [sequences(*sizes) for sizes in [(2, 3), (5, 3), (6, 3), (7, 5), (8, 5), (9, 6)]]
        assert traces_for(nn.LSTM(4, 3, batch_first=True), calls) == 3


def test_running_statistics_count_each_batch_by_its_own_size():
    plain, layer = nn.BatchNorm1d(4), nn.BatchNorm1d(4)
    jitted = tr.jit(layer)
    for sizes in SIZES:
        [x] = lines(*sizes)
        plain(x), jitted(x)
        assert layer.running_var.tolist() == plain.running_var.tolist()


@pytest.mark.parametrize("rule", [tr.optim.SGD, tr.optim.AdamW])
def test_fit_plans_nothing_for_a_new_batch_size(rule):
    model = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 3))
    built = []

    def batches():
        for size in range(20, 40):
            built.append(tr.stats().plans_built)
            yield reals(size, 4), source.integers(0, 3, size)

    tr.training.fit(model, rule(model.parameters(), 0.01), F.cross_entropy, batches(), progress=False)
    assert built[-1] == built[5]
