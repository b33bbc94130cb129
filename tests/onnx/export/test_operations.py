import numpy as np
import onnx
import pytest

import treadle as tr
from treadle._backends.reference.elementwise import FUNCTIONS
from treadle._graph import dtypes
from treadle._graph.convolution import Conv, ConvTranspose, ConvWeightGradient
from treadle._graph.elementwise import TABLE, Bitcast
from treadle._graph.indexing import CheckIndex, Scatter
from treadle._graph.windows import Pool, PoolArgMax, Window
from treadle._tensor.dispatch import apply
from treadle.nn import functional as F

INEXPRESSIBLE = {"nextafter", "random_bits"}
BINARY = {row.name for row, function in FUNCTIONS.items() if getattr(function, "nin", 1) == 2}
BINARY |= {"maximum", "minimum", "at_least", "at_most", "pow"}


def operands(name, dtype):
    if dtypes.is_float(dtype):
        a = b = np.array([-7.25, -2.5, -1, -0.3, -1e-6, -0.0, 0, 1e-6, 0.1, 0.5, 1, 1.5, 3, 20], dtype)
    else:
        a = np.array([-100, -7, -2, -1, 0, 1, 2, 3, 100]).astype(dtype)
        b = {"pow": [0, 1, 2], "left_shift": [0, 1, 7, 70], "right_shift": [0, 1, 7, 70]}.get(name)
        b = (
            a[a != 0]
            if name in ("floor_divide", "remainder", "fmod")
            else a
            if b is None
            else np.array(b, dtype)
        )
        a = np.abs(a) % 100 if name == "pow" else a
    return (a[:, None], b) if name in BINARY else (a,)


@pytest.mark.parametrize("name", sorted(TABLE.keys() - INEXPRESSIBLE))
def test_every_row_of_the_elementwise_table_gives_our_values(export, name):
    operation = TABLE[name]
    for dtype in (
        dtypes.float32,
        dtypes.float16,
        dtypes.int64,
        dtypes.int32,
        dtypes.int8,
        dtypes.uint8,
        dtypes.bool_,
    ):
        if dtype in operation.accepts:
            arrays = operands(name, dtype)
            if name == "floor_divide" and dtype == dtypes.float16:
                arrays = [x[np.abs(x) > 1e-3][:, None] for x in arrays[:1]] + [np.array([-2, 0.5, 3], dtype)]
            model = export(lambda *xs: apply(operation, *xs), *arrays)
            model.check(*arrays, tolerance=2e-3 if dtype == dtypes.float16 else 2e-6, floor=0.1)


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_every_dtype_gives_a_valid_model(tmp_path, dtype):
    def everything(x):
        rows = [(TABLE[name], 1 + (name in BINARY)) for name in TABLE.keys() - INEXPRESSIBLE]
        results = [apply(row, *[x] * count) for row, count in rows if dtype in row.accepts]
        return (
            results,
            x.sum(),
            x.max(),
            x.argmin(),
            tr.sort(x),
            tr.cumsum(x),
            x @ x,
            tr.pad(x, 1),
            x[x.argmax()],
        )

    tr.onnx.export(everything, tr.ones((2, 2), dtype=dtype), tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)


@pytest.mark.parametrize("function", [tr.expm1, tr.log1p])
def test_functions_for_small_arguments_keep_their_accuracy(export, function):
    x = np.array([1e-30, -1e-10, 1e-5, 80, np.inf], np.float32)
    export(function, x).check(x, tolerance=1e-6, floor=0)


def assigned(x, key, value):
    x = x + 0
    x[key] = value
    return x


def scattered(kind):
    index = tr.asarray([2, -1, 0] if kind == "set" else [2, 2, -1])
    return lambda x: apply(
        Scatter(kind), x.mT.swapaxes(0, 1), x.mT.swapaxes(0, 1)[:3] * 2, apply(CheckIndex(6), index)
    )


CASES = {
    "reshape": lambda x: x.reshape(x.shape[0] * 2, -1, 3),
    "ravel": lambda x: x.reshape(-1),
    "squeeze": lambda x: tr.squeeze(x[:, None, :1, :, None], axis=2),
    "transpose": lambda x: tr.permute_dims(x, (2, 0, 1)),
    "broadcast": lambda x: tr.broadcast_to(x[:, :1], (2, x.shape[0], 7, 6)),
    "slice": lambda x: x[1:, -3:, 1:5:2],
    "reverse": lambda x: x[::-1, 3:0:-2, -2::-3],
    "reverse_twice": lambda x: x[::-1][-1::-2],
    "last": lambda x: x[-1, 0],
    "empty": lambda x: x[:, 2:2].reshape(0, 3),
    "concat": lambda x: tr.concat([x, x * 2, x[:1]]),
    "stack": lambda x: tr.stack([x, -x], axis=-1),
    "tile": lambda x: tr.tile(x, (2, 1, 2)),
    "repeat": lambda x: tr.repeat(x, 3, axis=0),
    "roll": lambda x: tr.roll(x, 1, axis=0),
    "pad": lambda x: tr.pad(x, ((1, 0), (0, 2), (3, 1)), constant_values=7),
    "reflect": lambda x: F.pad(x, (2, 1), mode="reflect"),
    "assign": lambda x: assigned(x, np.s_[:, 1:4, ::2], x[:, :3, :3]),
    "assign_nothing": lambda x: assigned(x, np.s_[:, 3:2], 1.0),
    "assign_row": lambda x: assigned(x, -1, 5.0),
    "assign_mask": lambda x: assigned(x, x > 0, 0.5),
    "tril": lambda x: tr.tril(x.reshape(x.shape[0], -1), k=1),
    "eye": lambda x: tr.eye(x.shape[0]) @ x[:, 0],
    "arange": lambda x: x + tr.arange(x.shape[0], dtype=tr.float32)[:, None, None],
    "linspace": lambda x: x[:, 0, 0] * tr.linspace(0, 1, x.shape[0]),
    "cast": lambda x: (tr.astype(x * 9, tr.int32), tr.astype(x, tr.bool), tr.astype(x, tr.float64)),
    "bitcast": lambda x: apply(Bitcast(dtypes.int32), x),
    "where": lambda x: (tr.where(x > 0, x, -1), tr.where(x > 0, x > 1, x < -1)),
    "tests": lambda x: (tr.isnan(tr.log(x)), tr.isfinite(tr.log(x)), tr.signbit(x)),
    "take": lambda x: tr.take(x, tr.asarray([[4, -1], [0, 2]]), axis=1),
    "take_along": lambda x: tr.take_along_axis(x, tr.argsort(x, axis=1)[:, :2], axis=1),
    "pairs": lambda x: x[tr.arange(x.shape[0]), x[:, :, 0].argmax(axis=1) - 5],
    "one_hot": lambda x: tr.one_hot(x.argmax(axis=-1), 6),
    **{f"scatter_{kind}": scattered(kind) for kind in ("set", "add", "multiply", "maximum", "minimum")},
    "reduce": lambda x: (x.sum(), x.prod(axis=1), x.max(axis=(0, 2), keepdims=True), x.min(axis=0)),
    "moments": lambda x: (x.mean(), x.mean(axis=0), x.var(axis=0), tr.std(x, correction=1)),
    "any": lambda x: (tr.any(x > 1, axis=1), tr.all(x < 2), (x > 0).sum(axis=0)),
    "arg": lambda x: (x.argmax(), x.argmin(axis=0), (x > 0).argmax(axis=1)),
    "logsumexp": lambda x: tr.logsumexp(x, axis=0),
    "scan": lambda x: (tr.cumsum(x, axis=0), tr.cumprod(x, axis=1)),
    "sort": lambda x: (tr.sort(x, axis=0), tr.argsort(tr.round(x), axis=1, descending=True)),
    "matmul": lambda x: (x @ x.mT, x[0, 0] @ x.mT, tr.einsum("bij,bkj->ik", x, x)),
    "softmax": lambda x: (F.softmax(x, dim=0), F.log_softmax(x, dim=1)),
    "attention": lambda x: F.scaled_dot_product_attention(x, x, x, is_causal=True),
    "masked_attention": lambda x: F.scaled_dot_product_attention(x, x, x, attn_mask=x[..., :5] > 1),
    "batch_statistics": lambda x: F.batch_norm(x, None, None, training=True),
    "cross_entropy": lambda x: F.cross_entropy(x[:, 0], x[:, 1].argmax(axis=1)),
    "gradient": tr.grad(lambda x: (F.gelu(x) @ x.mT).max(axis=1).sum()),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("example_batch", [1, 4])
def test_an_operation_serves_another_batch_size(export, noise, name, example_batch):
    model = export(CASES[name], noise(example_batch, 5, 6), axes={"x": {0: "batch"}})
    for batch in 2, 23:
        model.check(noise(batch, 5, 6))


WINDOWS = [
    Window((3, 2), (2, 1), (1, 1), ((1, 0), (0, 1))),
    Window((2, 2), (3, 2), (2, 1), ((3, 1), (-1, 2))),
]


@pytest.mark.parametrize("window", WINDOWS)
def test_sliding_windows_take_any_padding(export, noise, window):
    conv = Conv(window, groups=2)

    def everything(x, weight):
        y = apply(conv, x, weight)
        adjoints = apply(ConvTranspose(conv, x.shape[2:]), y, weight), apply(ConvWeightGradient(conv), x, y)
        pools = [apply(x_, x) for x_ in (Pool("add", window), PoolArgMax(window))]
        return y, adjoints, pools, tr.maximum(apply(Pool("maximum", window), x), -9)

    weight = noise(6, 2, *window.size)
    model = export(everything, noise(2, 4, 9, 8), weight, axes={"x": [0]})
    model.check(noise(5, 4, 9, 8), weight)


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x: tr.nextafter(x, x + 1), "nextafter"),
        (lambda x: x + tr.random.normal(shape=x.shape), "random"),
        (lambda x: tr.host_call(np.sin, x, shape=x.shape, dtype=x.dtype), "host_call"),
        (lambda x: tr.linalg.solve(tr.diag(x), x), "solve cannot be exported"),
        (lambda x: abs(tr.fft.fft(x)), "fft cannot be exported"),
        (lambda x: x * 1j, "an input or an output is complex"),
    ],
)
def test_what_onnx_lacks_is_refused_by_name(export, noise, function, name):
    with pytest.raises(NotImplementedError, match=name):
        export(function, noise(3))


def test_complex_values_within_a_module_are_spelled_in_reals(export, noise):
    def rotate(x):
        return (tr.complex(x[:, ::2], x[:, 1::2]) * tr.polar(1, tr.arange(3.0))).imag

    export(rotate, noise(2, 6), axes={"x": {0: "batch"}}).check(noise(5, 6))
