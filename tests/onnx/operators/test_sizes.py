"""One runner serves many sizes from a few plans, with the bits that it gives at fixed shapes."""

import re

import numpy as np
import onnxruntime
import pytest

import treadle as tr
from tests.onnx import building
from tests.onnx.operators.nodes import floats, ints, normal

# A case may read an image x of [N, 4, H, W], another image z of [N, 4, P, Q], and any of these.
WEIGHTS = {
    "kernel": normal(4, 4, 3, 3),
    "twice": floats([1, 1, 2, 2]),
    "uneven": floats([1, 1, 0.7, 1.5]),
    "shrink": floats([1, 1, 0.5, 0.3]),
    "region": floats([0, 0, -0.125, 0.25, 1, 1, 0.75, 1.125]),
    "halves": floats([1, 1, 1.5, 0.5]),
    "gains": normal(4),
    "gates": normal(1, 6, 2),
    "half": floats(0.5),
    "seven": floats(7),
    "zero": ints(0),
    "one": ints(1),
    "two": ints(2),
    "twenty": ints(20),
    "leading": ints([0, 1, 3]),
    "spatial": ints([2, 3]),
    "borders": ints([0, 0, 1, 2, 0, 0, 3, -1]),
    "backward": ints([-2, -3]),
    "ends": ints([-(2**63), 1]),
    "lines": ints([0, 4, -1]),
    "steps": ints([-1, 2, 2]),
}
LIKE_Z = 'size = Shape(z)  y = Resize<{}>(x, "", "", size)'
CONVENTION = "coordinate_transformation_mode"
WINDOW = "kernel_shape=[3,2], strides=[2,3]"
HEIGHT = "s = Shape(x)  h = Gather(s, two)  "
ROWS = "m = ReduceMax<keepdims=0>(x, leading)  "

CASES = {
    "nearest twice": 'y = Resize(x, "", twice)',
    "nearest by fractions": f'y = Resize<{CONVENTION}="asymmetric", nearest_mode="floor">(x, "", uneven)',
    "nearest to a size": LIKE_Z.format('mode="nearest"'),
    "linear twice": 'y = Resize<mode="linear">(x, "", twice)',
    "linear to a size": LIKE_Z.format(f'mode="linear", {CONVENTION}="pytorch_half_pixel"'),
    "linear by corners": LIKE_Z.format(f'mode="linear", {CONVENTION}="align_corners"'),
    "linear and symmetric": f'y = Resize<mode="linear", {CONVENTION}="half_pixel_symmetric">(x, "", uneven)',
    "linear crop": f'y = Resize<mode="linear", {CONVENTION}="tf_crop_and_resize">(x, region, twice)',
    "cubic to a size": LIKE_Z.format('mode="cubic"'),
    "antialiased": 'y = Resize<mode="linear", antialias=1>(x, "", shrink)',
    "antialiased to a size": "size = Constant<value_ints=[5,6]>() "
    'y = Resize<mode="cubic", antialias=1, axes=[2,3]>(x, "", "", size)',
    "max pool rounding up": f"y = MaxPool<{WINDOW}, ceil_mode=1, pads=[1,1,1,1]>(x)",
    "max pool positions": f"m, y = MaxPool<{WINDOW}, ceil_mode=1>(x)",
    "max pool same": 'y = MaxPool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_LOWER">(x)',
    "average pool padded": f"y = AveragePool<{WINDOW}, pads=[1,1,1,1]>(x)",
    "average pool rounding up": f"y = AveragePool<{WINDOW}, ceil_mode=1, count_include_pad=1>(x)",
    "average pool same": 'y = AveragePool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_UPPER">(x)',
    "power pool": f"y = LpPool<{WINDOW}>(x)",
    "global pools": "a = GlobalAveragePool(x)  b = GlobalMaxPool(x)  c = GlobalLpPool(x)  y = Sum(a, b, c)",
    "convolution same": 'y = Conv<strides=[2,2], auto_pad="SAME_UPPER">(x, kernel)',
    "transposed convolution": 'y = ConvTranspose<strides=[2,2], auto_pad="SAME_UPPER">(x, kernel)',
    "grid sample": "g = Transpose<perm=[0,2,3,1]>(z)  a, b = Split<axis=3, num_outputs=2>(g) "
    'y = GridSample<padding_mode="reflection">(x, a)',
    "size through floats": "s = Shape(x)  f = Cast<to=1>(s)  g = Mul(f, halves)  r = Floor(g) "
    'size = Cast<to=7>(r)  y = Resize<mode="linear">(x, "", "", size)',
    "size through rounded floats": "s = Shape(x)  f = Cast<to=1>(s)  g = Mul(f, uneven) "
    "size = Cast<to=7>(g) "
    "y = ConstantOfShape(size)",
    "size divided as a float": HEIGHT
    + "f = Cast<to=1>(h)  q = Div(f, seven)  r = Ceil(q)  n = Cast<to=7>(r) "
    "y = Range(zero, n, one)",
    "quotient of either sign": HEIGHT + "d = Sub(h, twenty)  q = Div(d, two)  r = Mod<fmod=1>(d, two) "
    "n = Add(q, r)  y = Range(n, twenty, one)",
    "choice by parity": HEIGHT
    + "r = Mod(h, two)  even = Equal(r, zero)  odd = Not(even)  more = Add(h, one) "
    "n = Where(odd, more, h)  y = Range(zero, n, two)",
    "branch on a size": HEIGHT + "tall = Greater(h, twenty)  y = If(tall) <"
    "then_branch = a() => (float[N,4,H,W] p) { p = Neg(x) }, "
    "else_branch = b() => (float[N,4,H,W] q) { q = Abs(x) }>",
    "range of floats": HEIGHT + "f = Cast<to=1>(h)  y = Range(half, f, half)",
    "range from data": ROWS
    + "a = ReduceSum<keepdims=0>(m)  n = Cast<to=7>(a)  b = Neg(n)  y = Range(b, n, two)",
    "padding to a multiple": "s = Shape<start=2>(x)  n = Neg(s)  r = Mod(n, twenty) "
    "p = Concat<axis=0>(r, r) "
    'y = Pad(x, p, "", spatial)',
    "padding or cropping": "s = Shape<start=2>(z)  y = CenterCropPad<axes=[2,3]>(x, s)",
    "reflection": 'y = Pad<mode="reflect">(x, borders)',
    "uneven split": "a, b, y = Split<axis=2, num_outputs=3>(x)",
    "slice backward": "y = Slice(x, backward, ends, spatial, backward)",
    "nonzero": "p = Greater(x, half)  y = NonZero(p)",
    "compress": "f = Flatten<axis=4>(x)  v = Squeeze(f)  p = Greater(v, half)  y = Compress<axis=0>(f, p)",
    "unique": "a = Mul(x, seven)  r = Round(a)  u, i, j, y = Unique(r)",
    "top half": "s = Shape<start=3>(x)  k = Div(s, two)  v, y = TopK(x, k)",
    "suppression": "f = Reshape(x, lines)  b = Transpose<perm=[0,2,1]>(f) "
    "y = NonMaxSuppression(b, f, twenty, half)",
    "window": HEIGHT + "y = HannWindow(h)",
    "triangle": "y = Trilu(x)",
    "norms": "a = InstanceNormalization(x, gains, gains)  b = LRN<size=3>(a) "
    "y = MeanVarianceNormalization(b)",
    "recurrent batch": "f = Reshape(x, steps)  t = Transpose<perm=[1,0,2]>(f) "
    "a, y = GRU<hidden_size=2>(t, gates, gates)",
}


def model_of(body):
    words = set(re.findall(r"\w+", body))
    inputs = [text for text in ("float[N,4,H,W] x", "float[N,4,P,Q] z") if text[-1] in words]
    weights = {name: array for name, array in WEIGHTS.items() if name in words}
    model = building.model(f"g({', '.join(inputs)}) => (float y) {{ {body} }}", 21, **weights)
    model.graph.output[0].ClearField("type")
    return model


def feeds_for(model, count):
    """Sizes that differ in their remainders, and that are often multiples of each other."""
    for n, h, w, p, q in np.random.default_rng(0).integers(
        [2, 12, 12, 6, 6], [5, 30, 30, 60, 60], (count, 5)
    ):
        images = {"x": normal(n, 4, h, w), "z": normal(n, 4, p, q)}
        yield {declared.name: images[declared.name] for declared in model.graph.input}


@pytest.mark.parametrize("name", CASES)
def test_many_sizes_share_a_few_plans(name):
    model, options = model_of(CASES[name]), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    runner, peer = tr.Runner(model), onnxruntime.InferenceSession(model.SerializeToString(), options)
    before = tr.stats().plans_built
    for feeds in feeds_for(model, 40):
        (got,), (want,) = runner.run(feeds).values(), peer.run(None, feeds)
        np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4, strict=True)
    assert tr.stats().plans_built - before <= 6


@pytest.mark.parametrize("name", CASES)
def test_bits_are_those_of_fixed_shapes(name):
    runner = tr.Runner(model := model_of(CASES[name]))
    for feeds in feeds_for(model, 5):
        fixed = tr.Runner(model, inputs={name: x.shape for name, x in feeds.items()})
        assert runner.run(feeds)["y"].tobytes() == fixed.run(feeds)["y"].tobytes()
