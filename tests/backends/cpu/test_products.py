"""Products and convolutions that are large enough for panels, blocks, parts and Winograd tiles."""

import re

import llvmlite.binding as llvm
import numpy as np
import pytest

import treadle as tr
from treadle._backends.codegen import compiling, targets
from treadle._backends.cpu import launch
from treadle._backends.cpu.kernels import multiply
from treadle._tensor.modes import changed
from treadle._tensor.staging import Staged
from treadle.nn import functional


@pytest.fixture(params=targets.TARGETS)
def target(request):
    with changed(targets.FORCED, targets.TARGETS[request.param]):
        yield


def check(function, *shapes, limit=1e-5):
    """The last operand is tried both as an input and as a constant."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in shapes]
    want = Staged(function, "reference")(*arrays)
    constant = tr.asarray(arrays[-1])
    for staged, inputs in (function, arrays), (lambda *x: function(*x, constant), arrays[:-1]):
        results = []
        for threads in 1, 5:
            with tr.settings(threads=threads):
                results.append(Staged(staged, "cpu")(*inputs))
        assert np.linalg.norm(results[0] - want) <= limit * np.linalg.norm(want)
        assert results[0].tobytes() == results[1].tobytes()


@pytest.mark.parametrize(
    ("rows", "depth", "columns"),
    [
        (1, 700, 130),
        (7, 1100, 65),
        (301, 50, 197),
        (9, 70_001, 20),
        (130, 520, 256),
        (50, 300, 1),
        (20, 385, 97),
    ],
)
def test_matmul(target, rows, depth, columns):
    check(lambda a, b: tr.tanh(a @ b / depth), (rows, depth), (depth, columns))
    check(lambda a, b: a.T @ b.T, (depth, rows), (columns, depth))


def test_an_infinity_times_constant_weights_stays_in_its_row(target):
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((48, 768), np.float32), rng.standard_normal((768, 250), np.float32)
    x[3, 5] = -np.inf
    y = Staged(lambda x: x @ weight, "cpu")(x)
    np.testing.assert_array_equal(y[3], -np.inf * weight[5])
    assert np.isfinite(np.delete(y, 3, 0)).all()


@pytest.mark.parametrize(
    ("image", "outputs", "options"),
    [
        ((2, 24, 30, 19), 70, {"padding": 1}),
        ((1, 70, 7, 7), 130, {"padding": 1}),
        ((3, 17, 13, 14), 33, {"padding": (0, 2)}),
        ((2, 21, 17, 15), 100, {"padding": 1, "stride": 2}),
        ((1, 20, 9, 9), 194, {"stride": 2, "groups": 2}),
        ((2, 3, 33, 35), 20, {"padding": 1, "stride": 2}),
        ((2, 40, 15, 15), 40, {"padding": 1, "stride": 2, "groups": 40}),
        ((2, 32, 12, 12), 48, {"dilation": 2, "groups": 2}),
    ],
    ids=str,
)
def test_convolution_and_its_gradients(target, image, outputs, options):
    def convolve(x, weight):
        return functional.conv2d(x, weight, **options)

    shapes = image, (outputs, image[1] // options.get("groups", 1), 3, 3)
    check(lambda x, weight: functional.relu(convolve(x, weight) + 1), *shapes)
    for operand in 0, 1:
        check(tr.grad(lambda x, weight: (convolve(x, weight) ** 2).sum(), operand), *shapes)


@pytest.mark.parametrize(
    ("name", "processor"),
    [
        ("avx512", ("x86_64-unknown-linux-gnu", "skylake-avx512", "")),
        ("avx2", ("x86_64-unknown-linux-gnu", "haswell", "")),
        ("avx2", ("x86_64-unknown-linux-gnu", "alderlake", "")),
        ("avx2", ("x86_64-unknown-linux-gnu", "znver2", "")),
        ("avx2", ("x86_64-unknown-linux-gnu", "znver3", "")),
        ("neon", ("aarch64-unknown-linux-gnu", "neoverse-n1", "")),
    ],
)
@pytest.mark.parametrize("last", [1, 2], ids=["whole", "half"])
def test_inner_loops_keep_their_sums_in_registers(name, processor, last):
    target = targets.TARGETS[name]
    for vectors, rows in enumerate(target.tile_rows, 1):
        lanes = target.vector_bytes // 4
        source = launch.source(multiply.emit, target, tr.float32, (lanes,) * (vectors - 1) + (lanes // last,))
        assembly = compiling.translated(source, processor, llvm.TargetMachine.emit_assembly)
        blocks = re.split(r"^\.LBB.*:", assembly, flags=re.M)
        loops = [re.split(r"^\t(?:j\w+|b\.\w+|cbn?z)\t", block, flags=re.M)[0] for block in blocks]
        tallest = max(loops, key=lambda loop: len(re.findall("fmadd|fmla", loop)))
        terms = target.unrolled_terms if (vectors, last) == (len(target.tile_rows), 1) else 1
        assert len(re.findall("fmadd|fmla", tallest)) == rows * vectors * terms
        assert not re.search(r"%rsp|\[sp", tallest), tallest
