"""Exact operations and casts, on the values where they are most easily wrong."""

import numpy as np
import pytest

import treadle as tr
from treadle._backends import cpu, reference
from treadle._graph import dtypes
from treadle._graph.elementwise import TABLE, Bitcast, Cast
from treadle._graph.graph import Graph
from treadle._graph.movement import reshape
from treadle._graph.node import placeholder
from treadle._storage import Buffer

UNARY = {"negative", "abs", "sign", "relu", "floor", "ceil", "trunc", "round", "sqrt", "bitwise_invert"}


def edges(dtype):
    if dtypes.is_float(dtype):
        sizes = [
            0,
            1e-45,
            6e-8,
            0.1,
            0.5,
            1,
            1.5,
            2.5,
            3,
            127.9,
            255.5,
            65520,
            2**31,
            2**63,
            3e38,
            np.inf,
            np.nan,
        ]
        with np.errstate(over="ignore"):
            return np.array(sizes + [-float(x) for x in sizes], float).astype(dtype)
    lowest, highest = dtypes.limits(dtype)
    values = [lowest, lowest + 1, -7, -2, -1, 0, 1, 2, 3, 7, 8, 31, 32, 64, highest - 1, highest]
    return np.array([x for x in values if lowest <= x <= highest], dtype)


@np.errstate(invalid="ignore")
def assert_devices_agree(function, array):
    x = placeholder(array.shape, array.dtype)
    graph = Graph([x], list(function(x).values()))
    results = [device.build(graph).bind(()).run([Buffer(array)]) for device in (cpu, reference)]
    for name, *pair in zip(function(x), *results, strict=True):
        got, want = (y.array.astype(float) if dtypes.is_float(y.array.dtype) else y.array for y in pair)
        np.testing.assert_array_equal(got, want, err_msg=str(name))
        np.testing.assert_array_equal(
            np.signbit(got[got == 0]), np.signbit(want[want == 0]), err_msg=str(name)
        )


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_exact_operations_match_numpy(dtype):
    rows = [x for x in TABLE.values() if dtype in x.accepts and (x.exact or not dtypes.is_float(dtype))]

    def everything(x):
        return {row: row(x) if row.name in UNARY else row(reshape(x, (x.size, 1)), x) for row in rows}

    assert_devices_agree(everything, edges(dtype))


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_casts_round_and_saturate(dtype):
    assert_devices_agree(lambda x: {target: Cast(target)(x) for target in dtypes.ALL}, edges(dtype))


@pytest.mark.parametrize("half", dtypes.HALVES, ids=str)
def test_every_half_converts_exactly_and_ties_go_to_even(half):
    bits = np.arange(1 << 16, dtype=np.uint16)
    assert_devices_agree(lambda x: {"widen": Cast(dtypes.float32)(Bitcast(half)(x))}, bits)
    with np.errstate(all="ignore"):
        values = bits.view(half).astype(float)
        ties = (values[1:] + values[:-1]) / 2
        for wide in (np.float32, np.float64):
            near = [np.nextafter(ties.astype(wide), side) for side in (ties, -np.inf, np.inf)]
            assert_devices_agree(lambda x: {"narrow": Cast(half)(x)}, np.concatenate(near).astype(wide))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["fmod", "remainder"])
def test_remainders_are_exact_across_the_whole_range(name, dtype):
    bits = np.random.default_rng(0).integers(0, 256, (2, 20_000 * np.dtype(dtype).itemsize), np.uint8)
    a, b = bits.view(dtype)
    with np.errstate(all="ignore"):
        b[::3] *= np.finfo(dtype).smallest_subnormal
        np.testing.assert_array_equal(getattr(tr, name)(a, b).numpy(), getattr(np, name)(a, b))
