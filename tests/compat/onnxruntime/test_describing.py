import onnxruntime
import pytest

from tests.compat.onnxruntime.situations import load
from treadle.compat import onnxruntime as ours

X = "float[N, 2] x"


@pytest.mark.parametrize(
    ("inputs", "output", "nodes"),
    [
        *[(X, f"float{shape} y", "y = Relu(x)") for shape in ("[]", "[A, B]", "[?, ?]", "[5, 2]")],
        *[(X, f"float{wrong} y", "y = Relu(x)") for wrong in ("[N, 3]", "[N]", "")],
        ("float[-1, 2] x", "float[-1, -1] y", "y = Relu(x)"),
        ("float[unk__1, 2] x", "y", "y = Relu(x)"),
        ("float[] x", "float[A, 2] y", "y = Relu(x)"),
        (X, "float[A, B] x", ""),
        (X, "y", "y = Concat<axis = 0>(x, x)"),
        (X, "y", "y = NonZero(x)"),
        (X, "y", "s = Shape(x) y = Reshape(x, s)"),
        (X, "y", "s = Constant<value_ints = [-1, 1, 2]>() y = Reshape(x, s)"),
        ("float[3, 2] x", "y", "s = Shape(x) t = Add(s, s) y = ConstantOfShape(t)"),
        (X, "y", "z = com.microsoft.Gelu(x) y = Transpose(z)"),
        (X, "y", "y = SequenceConstruct(x)"),
        ("optional(float[N, 2]) x", "y", "y = Identity(x)"),
        ("seq(int64[2]) x", "y", "y = ConcatFromSequence<axis = 0, new_axis = 1>(x)"),
        (
            f"{X}, bool c",
            "y",
            "y = If(c) <then_branch = a () => (float[N, 2] p) { p = Neg(x) }, "
            "else_branch = b () => (float[N, 2] q) { q = Abs(x) }>",
        ),
    ],
)
def test_inputs_and_outputs_are_described_as_by_the_original(inputs, output, nodes):
    def described(ort):
        session = load(ort, f"g ({inputs}) => ({output}) {{ {nodes} }}")
        return [str(x) for x in session.get_inputs() + session.get_outputs()]

    assert described(ours) == described(onnxruntime)


def test_the_metadata_is_the_originals():
    theirs, metadata = (load(ort).get_modelmeta() for ort in (onnxruntime, ours))
    names = [name for name in dir(theirs) if name[0] != "_"]
    assert [getattr(metadata, name) for name in names] == [getattr(theirs, name) for name in names]


def test_a_client_may_change_what_it_is_told(ort):
    session = load(ort)
    session.get_inputs()[0].shape[0] = session.get_outputs()[0].shape[0] = 1
    session.get_modelmeta().custom_metadata_map["names"] = ["cat"]
    assert session.get_inputs()[0].shape == session.get_outputs()[0].shape == ["N", 2]
    assert session.get_modelmeta().custom_metadata_map == {}
