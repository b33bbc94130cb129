import inspect
import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import treadle as tr
from tests.backends.codegen import maths_harness, test_elements, test_maths
from tests.backends.random_graphs import UNARY, RandomGraph
from treadle._backends import cuda, reference
from treadle._backends.codegen import elements, maths
from treadle._backends.cuda import driver, launch
from treadle._backends.cuda.launch import ptx
from treadle._compiler import convolutions
from treadle._graph import dtypes, elementwise
from treadle._graph.graph import Graph
from treadle._graph.node import placeholder
from treadle._storage import Buffer
from treadle.nn import functional

GRAPHS = int(os.environ.get("GRAPHS", 400))


@pytest.mark.parametrize("seed", range(GRAPHS // 2))
def test_kernels_match_the_reference_and_a_replay_changes_no_bit(card, seed):
    case = RandomGraph(seed)
    plan, inputs = cuda.build(case.graph).bind(()), [cuda.DeviceBuffer.like(x) for x in case.buffers]
    runs = [plan.run(case.buffers), *(plan.run(inputs) for _ in range(2))]
    case.compare(runs[0], reference.build(case.graph).bind(()).run(case.buffers))
    assert len({tuple(x.array.tobytes() for x in outputs) for outputs in runs}) == 1


@pytest.mark.parametrize("dtype", dtypes.ALL, ids=str)
def test_exact_operations_and_casts_hold_at_the_edges(card, dtype, monkeypatch):
    monkeypatch.setattr(test_elements, "cpu", cuda)
    test_elements.test_exact_operations_match_numpy(dtype)
    test_elements.test_casts_round_and_saturate(dtype)


@pytest.mark.skipif(np.finfo(np.longdouble).nmant < 63, reason="the reference needs a wide long double")
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", maths.FUNCTIONS)
def test_maths_is_as_accurate_as_on_the_cpu(card, name, dtype):
    regions = maths_harness.sample(name, dtype, 100), test_maths.special_values(name, dtype)
    operands = list(map(np.concatenate, zip(*regions, strict=True)))
    inputs = [placeholder(x.shape, x.dtype) for x in operands]
    [result] = (
        cuda.build(Graph(inputs, [elementwise.TABLE[name](*inputs)]))
        .bind(())
        .run(list(map(Buffer, operands)))
    )
    error = maths_harness.errors(name, operands, result.array, maths_harness.reference(name, *operands))
    assert error.max() <= test_maths.bound(name, dtype, fused=card is None)  # the host may lack FMA


@pytest.fixture
def sources(card, monkeypatch):
    """The IR of each kernel that a plan asks for."""
    found = {}
    monkeypatch.setattr(driver.Driver, "load", lambda *_: None)
    monkeypatch.setattr(driver.Driver, "launch", lambda *_: None)
    monkeypatch.setattr(launch, "ptx", lambda text: found.setdefault(text))
    launch.code.cache_clear()
    yield found
    launch.code.cache_clear()


def is_unary(row):
    code = elements._FLOATS.get(row.name) or elements._INTEGERS.get(row.name)
    return row.name in UNARY or (not row.exact and len(inspect.signature(code).parameters) == 1)


def every_operation(dtype):
    x, y = placeholder((5, 7), dtype), placeholder((5, 7), dtype)
    rows = [row for row in elementwise.TABLE.values() if dtype in row.accepts]
    results = [row(x) if is_unary(row) else row(x, y) for row in rows]
    return Graph([x, y], results + [elementwise.cast(x, other) for other in dtypes.ALL])


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs ptxas, from the CUDA toolkit")
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_template_and_operation_assembles(sources, architecture, tmp_path):
    for dtype in dtypes.ALL:
        cuda.build(every_operation(dtype))
    for seed in range(GRAPHS // 8):
        cuda.build(RandomGraph(seed).graph)
    # One module, as starting the assembler takes longer than a kernel does.
    kernels = [ptx(text).decode().split(".address_size 64") for text in sources]
    renamed = [
        re.sub(r"\b(entry|table\d+)(?=[_(\[;]|\b[^ ])", rf"k{n}_\1", x[1]) for n, x in enumerate(kernels)
    ]
    module = kernels[0][0] + ".address_size 64" + "".join(renamed)
    assert ".extern" not in module and "shfl.sync" in module and "atom." in module
    (tmp_path / "all.ptx").write_text(module)
    subprocess.run(["ptxas", "-O0", "-arch", architecture, "all.ptx"], cwd=tmp_path, check=True)


def test_arithmetic_is_rounded_as_written(sources):
    x, y = (placeholder((9,), dtypes.float32) for _ in range(2))
    cuda.build(Graph([x, y], [elementwise.TABLE["sqrt"](x * y + x) / y]))
    [text] = [ptx(text).decode() for text in sources]
    # Without `.rn`, the assembler would be free to fuse the product and the sum.
    assert sorted(re.findall(r"\t((?:mul|add|fma|div|sqrt)\S*)\.f32", text)) == [
        "add.rn",
        "div.rn",
        "mul.rn",
        "sqrt.rn",
    ]
    assert "ld.global" in text and "st.global" in text


def test_another_shape_compiles_nothing(card):
    def work(rows):
        x = tr.asarray(np.ones((rows, 40), np.float32), device="cuda")
        return functional.softmax(x * rows + 1, -1).numpy()

    work(3)
    before = launch.code.cache_info().misses
    np.testing.assert_allclose(work(77), 1 / 40, rtol=1e-6)
    assert launch.code.cache_info().misses == before


@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint64", "bool"])
@pytest.mark.parametrize("length", [1, 2, 3, 64, 1000])
def test_sorting_is_stable_and_stays_on_the_device(card, dtype, length):
    values = np.random.default_rng(length).integers(0, 9, (3, length)).astype(dtype)
    if values.dtype.kind == "f":
        values[values == 4] = np.nan
    x = tr.asarray(values, device="cuda")
    np.testing.assert_array_equal(tr.argsort(x).numpy(), np.argsort(values, kind="stable"))
    np.testing.assert_array_equal(tr.sort(x, axis=0).numpy(), np.sort(values, axis=0))
    assert "host" not in [step.kind for step in tr.explain(tr.sort, x).steps]


def test_a_convolution_gathers_a_few_images_at_a_time(card, monkeypatch):
    monkeypatch.setattr(convolutions, "MOST_PATCH_BYTES", 2 * 6 * 6 * 9 * 8 * 4)
    rng = np.random.default_rng(0)
    image, weight = (rng.normal(size=shape).astype(np.float32) for shape in [(5, 8, 6, 6), (4, 8, 3, 3)])
    gradients = tr.grad(lambda x, w: (functional.conv2d(x, w, padding=1) ** 2).sum(), (0, 1))
    on_gpu = [tr.asarray(x, device="cuda") for x in (image, weight)]
    for got, want in zip(gradients(*on_gpu), gradients(image, weight), strict=True):
        np.testing.assert_allclose(got.numpy(), want.numpy(), atol=2e-3)
    assert [step.kind for step in tr.explain(functional.conv2d, *on_gpu, padding=1).steps].count("blas") == 3
