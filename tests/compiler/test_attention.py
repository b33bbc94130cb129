import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import treadle as tr
from treadle._compiler import masks
from treadle.nn import functional

LOWEST = np.finfo(np.float32).min


@pytest.fixture(autouse=True)
def chains_on_any_machine(compiled):
    with tr.settings(threads=2, device="cpu"):
        yield


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def operands(rows, columns, groups=6):
    return (
        normal(2, 6, rows, 32),
        normal(2, groups, columns, 32, seed=1),
        normal(2, groups, columns, 32, seed=2),
    )


def spelled(q, k, v, bias):
    weights = functional.softmax(q @ k.mT / 4 + bias, -1)
    return tr.where(tr.isnan(weights), 0, weights) @ v


def twice_masked(q, k, v, bias):
    """As in GPT-2, where a padded key can tie with a later one."""
    return functional.softmax(tr.where(np.tri(*bias.shape[-2:], dtype=bool), q @ k.mT, LOWEST) + bias, -1) @ v


def causal(q, k, v, bias):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=True)


def biases(size):
    column, row = np.arange(size), np.arange(size)[:, None]
    seen = {
        "causal": column <= row,
        "padded": (column < np.reshape([70, size - 3], (2, 1, 1, 1))) & (row >= 0),
        "padded first": (column >= 150) & (column <= row),
        "window": abs(column - row) < 40,
    }
    return {
        f"{name} {fill}": np.where(x, 0, fill).astype("f")
        for name, x in seen.items()
        for fill in (LOWEST, -np.inf, -20)
    }


@pytest.mark.parametrize("function", [spelled, twice_masked, causal, functional.scaled_dot_product_attention])
def test_leaving_out_hidden_columns_changes_no_bit(function, monkeypatch):
    cases, skipping = (
        [(*operands(n, n), bias) for n in (333, 200, 401) for bias in biases(n).values()],
        tr.jit(function),
    )
    results = [skipping(*case).numpy() for case in cases]
    assert any(
        "limited" in step.operations for step in tr.explain(skipping, *cases[0]).steps if step.kind == "chain"
    )
    monkeypatch.setattr(masks, "_limited", lambda node: node)
    plain = tr.jit(function)
    for case, result in zip(cases, results, strict=True):
        assert_array_equal(result, plain(*case).numpy())


def test_hidden_columns_are_not_read():
    q, k, v = operands(20, 400)
    k[..., 256:, :] = np.nan
    bias = np.where(np.arange(400) < 100, 0, LOWEST).astype("f")
    wanted = spelled(*map(tr.asarray, (q, k[..., :100, :], v[..., :100, :], bias[:100])))
    assert_allclose(tr.jit(spelled)(q, k, v, bias).numpy(), wanted.numpy(), atol=1e-5)


@pytest.mark.parametrize("rows", [1, 2, 50])
def test_grouped_heads_are_not_repeated_in_memory(rows):
    def grouped(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, enable_gqa=True)

    q, k, v = operands(rows, 500, groups=2)
    copies = [step.bytes_written for step in tr.explain(grouped, q, k, v).steps if step.kind == "map"]
    assert sum(copies) < (1.1 * (k.nbytes + v.nbytes) if rows > 2 else q.nbytes + 1)
    with tr.settings(device="reference"):
        wanted = functional.scaled_dot_product_attention(q, k.repeat(3, 1), v.repeat(3, 1)).numpy()
    assert_allclose(tr.jit(grouped)(q, k, v).numpy(), wanted, atol=1e-5)
