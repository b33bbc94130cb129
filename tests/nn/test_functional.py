"""What needs no PyTorch. Values and gradients are compared with PyTorch's in tests/peers."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr
from treadle.nn import functional as F


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


IMAGE, LOGITS = normal(2, 4, 5, 6), normal(3, 5)
STEPS, LENGTHS = np.arange(6).reshape(3, 2), [2, 3]


def test_sequences_end_at_their_lengths():
    assert F.sequence_mask(STEPS, LENGTHS, -1).tolist() == [[0, 1], [2, 3], [-1, 5]]
    assert F.sequence_reverse(STEPS, LENGTHS).tolist() == [[2, 5], [0, 3], [4, 1]]
    assert F.sequence_last(STEPS, LENGTHS).tolist() == [2, 5]


def test_sequences_may_be_batch_first_and_empty():
    assert F.sequence_mask(STEPS.T, [0, 1], batch_first=True).tolist() == [[0, 0, 0], [1, 0, 0]]
    assert F.sequence_reverse(STEPS.T, [0, 2], batch_first=True).tolist() == [[0, 2, 4], [3, 1, 5]]
    assert F.sequence_last(STEPS.T, [1, 2], batch_first=True).tolist() == [0, 3]


def test_dropout_keeps_the_mean_and_shares_its_mask_with_the_gradient():
    tr.random.seed(0)
    x = tr.ones(10_000)
    x.requires_grad = True
    y = F.dropout(x, 0.75)
    y.sum().backward()
    assert set(y.tolist()) == {0, 4}
    assert 0.93 < y.numpy().mean() < 1.07
    assert_array_equal(x.grad, y)
    assert not np.array_equal(y, F.dropout(x, 0.75))


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        (F.dropout1d, (64, 6)),
        (F.dropout2d, (8, 8, 2, 3)),
        (F.dropout2d, (8, 8, 6)),
        (F.dropout3d, (64, 1, 2, 3)),
    ],
)
def test_channel_dropout_drops_whole_channels(function, shape):
    tr.random.seed(0)
    y = function(tr.ones(shape)).numpy().reshape(64, 6)
    assert {tuple(channel) for channel in y} == {(0,) * 6, (2,) * 6}


def test_attention_dropout_drops_some_weights_and_scales_the_others():
    tr.random.seed(0)
    query, value, seen = normal(8, 4), np.eye(8, dtype=np.float32), normal(8, 8) > -1
    whole = F.scaled_dot_product_attention(query, query, value, seen, is_causal=True).numpy()
    thinned = F.scaled_dot_product_attention(query, query, value, seen, 0.5, is_causal=True).numpy()
    assert 0 < np.count_nonzero(thinned) < np.count_nonzero(whole)
    assert_allclose(thinned, whole * 2 * (thinned != 0), rtol=1e-5)


def test_running_statistics_move_alike_under_jit_and_stay_off_the_tape():
    def statistics(wrap):
        mean, variance, x = tr.zeros(4), tr.ones(4), tr.asarray(IMAGE)
        x.requires_grad = True
        step = wrap(lambda x: F.batch_norm(x, mean, variance, training=True, momentum=0.5))
        step(x), step(x)
        assert not mean.requires_grad
        return mean.numpy(), variance.numpy()

    expected = IMAGE.mean((0, 2, 3)) * 0.75, IMAGE.var((0, 2, 3), ddof=1) * 0.75 + 0.25
    assert_allclose(statistics(lambda step: step), expected, rtol=1e-4)
    assert_allclose(statistics(tr.jit), expected, rtol=1e-4)


def test_inplace_rebinds_the_input():
    x = tr.asarray([-1.0, 2.0])
    assert F.relu(x, inplace=True) is x
    assert x.tolist() == [0, 2]


@pytest.mark.parametrize(
    "unchanged",
    [
        lambda x: F.dropout(x, training=False),
        lambda x: F.dropout2d(x, 0),
        lambda x: F.pad(x, (0, 0)),
        lambda x: F.pixel_shuffle(x, 1),
        *(
            lambda x, mode=mode: F.interpolate(x, (5, 6), mode=mode)
            for mode in ("nearest", "bicubic", "area")
        ),
    ],
)
def test_a_result_is_never_the_argument(unchanged):
    x = tr.asarray(IMAGE)
    y = unchanged(x)
    assert y is not x
    assert_array_equal(y, IMAGE)


@pytest.mark.parametrize(
    "function",
    [
        F.mish,
        lambda x: F.layer_norm(x, 6),
        lambda x: F.normalize(x),
        lambda x: F.avg_pool2d(x, 3, padding=1, count_include_pad=False),
        lambda x: F.interpolate(x, 7, mode="bilinear"),
        lambda x: F.cross_entropy(x.reshape(-1, 6), np.arange(40) % 6),
        lambda x: F.mse_loss(x / 100, x * 0),
    ],
)
def test_half_precision_stays_half_without_overflowing_on_the_way(function):
    x = (IMAGE * 4000).astype(np.float16)
    y = function(tr.asarray(x))
    assert y.dtype == tr.float16
    assert_allclose(y, function(tr.asarray(x, tr.float32)), rtol=2e-3, atol=1e-4)


def test_saturated_probabilities_give_finite_losses_and_gradients():
    p = tr.asarray([0.0, 0.0, 1.0, 1.0])
    p.requires_grad = True
    losses = F.binary_cross_entropy(p, [0, 1, 0, 1], reduction="none")
    losses.sum().backward()
    assert losses.tolist() == [0, 100, 100, 0]
    assert np.isfinite(p.grad).all()


def test_masked_classes_and_ignored_rows_do_not_reach_the_loss():
    logits = np.float32([[0, -np.inf, 0], [np.nan, 0, 0]])
    assert F.cross_entropy(logits, [2, -100]).item() == pytest.approx(np.log(2))


def test_points_that_are_not_finite_are_never_read():
    grid = np.float32([np.inf, 0, -np.inf, 0, 1e30, 0, 0, np.nan]).reshape(1, 1, 4, 2)
    y = F.grid_sample(IMAGE[:1], grid).numpy()
    assert not y[..., :3].any()


def test_an_empty_batch_passes_through():
    x = F.conv2d(IMAGE[:0], normal(3, 4, 2, 2))
    x = F.batch_norm(x, tr.zeros(3), tr.ones(3), training=True)
    assert F.adaptive_max_pool2d(F.interpolate(x, 7, mode="bilinear"), 2).numpy().shape == (0, 3, 2, 2)


def test_shapes_that_broadcast_in_a_loss_warn():
    with pytest.warns(UserWarning, match=r"\(3, 1\) but the target \(3,\)") as caught:
        F.mse_loss(normal(3, 1), normal(3))
    assert caught[0].filename == __file__


def test_functions_pickle_by_name():
    functions = [getattr(F, name) for name in F.__all__]
    assert pickle.loads(pickle.dumps(functions)) == functions


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: F.cross_entropy(LOGITS, [0, 5, 1]), IndexError, "index 5 "),
        (lambda: F.cross_entropy(LOGITS, [0, -1, 1]), IndexError, "index -1 "),
        (lambda: F.cross_entropy(LOGITS, [0.0, 1.0, 1.0]), TypeError, "must be integers"),
        (lambda: F.cross_entropy(LOGITS, [[0], [1], [1]]), ValueError, r"labels of \[batch, ...\]"),
        (lambda: F.cross_entropy(LOGITS, [0, 1, 1], reduction="avg"), ValueError, "reduction"),
        (lambda: F.embedding(tr.asarray([-1]), LOGITS), IndexError, "index -1 "),
        (lambda: F.embedding([3], LOGITS), IndexError, "index 3 "),
        (lambda: F.one_hot([3], 3), IndexError, "index 3 "),
        (lambda: F.sequence_reverse(STEPS, [1, 4]), IndexError, "index 4 "),
        (lambda: F.sequence_last(STEPS, [0, 1]), IndexError, "index -1 "),
        (lambda: F.sequence_mask(STEPS, [1, 1, 1]), ValueError, "each sequence"),
        (lambda: F.linear(normal(2, 5, dtype=float), LOGITS), TypeError, r"astype\(tr.float32\)"),
        (lambda: F.layer_norm(normal(5, dtype=float), 5, LOGITS[0]), TypeError, r"astype\(tr.float32\)"),
        (lambda: F.linear(normal(2, 3), LOGITS), ValueError, r"input \(2, 3\) does not fit weight \(3, 5\)"),
        (lambda: F.conv2d(IMAGE, normal(2, 3, 1, 1)), ValueError, "expected 3 channels, got 4"),
        (lambda: F.conv2d(LOGITS, normal(2, 3, 1, 1)), ValueError, r"conv2d.*\(3, 5\)"),
        (lambda: F.conv2d(IMAGE, normal(2, 4, 1, 1), stride=2, padding="same"), ValueError, "stride of 1"),
        (lambda: F.max_pool2d(IMAGE, 9), ValueError, "does not fit"),
        (lambda: F.max_pool2d(IMAGE, 2.0), TypeError, "kernel_size"),
        (lambda: F.avg_pool2d(IMAGE, 2, padding=2), ValueError, "more than half"),
        (lambda: F.avg_pool2d(IMAGE, 2, divisor_override=0), ValueError, "must not be 0"),
        (lambda: F.local_response_norm(IMAGE, 0), ValueError, "size must be positive"),
        (lambda: F.softmax(LOGITS, axis=1), TypeError, "use dim="),
        (lambda: F.batch_norm(LOGITS[:1], None, None, training=True), ValueError, "more than one value"),
        (lambda: F.batch_norm(IMAGE, None, None), ValueError, "running_mean"),
        (lambda: F.layer_norm(IMAGE, 5), ValueError, "must end with"),
        (lambda: F.dropout(IMAGE, 1.5), ValueError, "between 0 and 1"),
        (lambda: F.softmax(LOGITS, 2), IndexError, "axis 2"),
        (lambda: F.interpolate(IMAGE, 3, 2.0), ValueError, "either size or scale_factor"),
        (lambda: F.interpolate(IMAGE, 3, mode="linear"), ValueError, "1 spatial axes"),
        (lambda: F.pad(IMAGE, (1, 1, 1)), ValueError, "two widths"),
        (lambda: F.binary_cross_entropy(normal(3, 1), normal(3)), ValueError, "reshape one"),
    ],
)
def test_bad_input_is_named(call, kind, message):
    with pytest.raises(kind, match=message) as caught:
        call().numpy()
    assert isinstance(caught.value, tr.TreadleError)


def test_a_hard_gumbel_draw_follows_the_softmax_and_has_the_soft_ones_gradient():
    logits = tr.log(tr.broadcast_to(tr.asarray([0.2, 0.7, 0.1]), (20_000, 3)))

    def draw(x, hard):
        tr.random.seed(0)
        return tr.nn.functional.gumbel_softmax(x, 0.5, hard)

    assert set(draw(logits, True).ravel().tolist()) == {0, 1}
    np.testing.assert_allclose(draw(logits, True).mean(axis=0), [0.2, 0.7, 0.1], atol=0.01)
    hard, soft = (tr.grad(lambda x, hard: draw(x, hard)[:, 0].sum())(logits, x) for x in (True, False))
    np.testing.assert_array_equal(hard, soft)


@pytest.mark.parametrize(
    "call",
    [
        lambda z: tr.nn.functional.mse_loss(z, z * 2),
        lambda z: tr.nn.functional.layer_norm(z, (2,)),
        lambda z: tr.nn.Linear(2, 2)(z),
    ],
)
def test_an_imaginary_part_is_never_dropped(call):
    with pytest.raises(tr.TreadleError, match="complex64"):
        call(tr.asarray([[1j, 2]]))
