"""Models of one node, to run here and in another runtime."""

import numpy as np
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import treadle as tr


class Fixed:
    """An input that the model holds as a weight, so that it is known while planning."""

    def __init__(self, value, dtype=None):
        self.array = np.asarray(value, dtype)


class Node:
    def __init__(self, operator, *inputs, opset=21, outputs=1, **attributes):
        self.label = "-".join([operator, str(opset), *(f"{k}={v}"[:30] for k, v in attributes.items())])[:100]
        names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
        given = {name: x for name, x in zip(names, inputs, strict=True) if name}
        self.feeds = {name: np.asarray(x) for name, x in given.items() if not isinstance(x, Fixed)}
        results = [f"y{n}" for n in range(outputs)]
        domain, _, operator = operator.rpartition(".")
        graph = helper.make_graph(
            [helper.make_node(operator, names, results, name="subject", domain=domain, **attributes)],
            "one node",
            [
                helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), None)
                for name, x in self.feeds.items()
            ],
            [helper.make_empty_tensor_value_info(name) for name in results],
            [numpy_helper.from_array(x.array, name) for name, x in given.items() if isinstance(x, Fixed)],
        )
        opsets = [helper.make_opsetid("", opset), *([helper.make_opsetid(domain, 1)] if domain else [])]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def run(self):
        with tr.Runner(self.model) as runner:
            return list(runner.run(self.feeds).values())

    def check(self, *expected, tolerance=1e-5):
        for got, want in zip(self.run(), expected, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape)
            if want.dtype.kind == "f":
                scale = np.abs(want[np.isfinite(want)]).max(initial=0)
                np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale / 10)
            else:
                np.testing.assert_array_equal(got, want)

    def check_against_onnxruntime(self, tolerance=1e-5):
        import onnxruntime  # here, since the emulated platforms go without it

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        session = onnxruntime.InferenceSession(self.model.SerializeToString(), options)
        self.check(*session.run(None, self.feeds), tolerance=tolerance)

    def check_against_reference(self):
        """For what is newer than onnxruntime."""
        self.check(*ReferenceEvaluator(self.model).run(None, self.feeds))

    def check_refused(self, message):
        with pytest.raises(tr.TreadleError, match=message):
            self.run()


def microsoft(operator, *inputs, **keywords):
    return Node(f"com.microsoft.{operator}", *inputs, **keywords)


def ml(operator, *inputs, version=1, **keywords):
    node = Node(f"ai.onnx.ml.{operator}", *inputs, **keywords)
    node.model.opset_import[1].version = version
    return node


def each(*nodes):
    return pytest.mark.parametrize("node", nodes, ids=lambda node: node.label)


def each_refusal(*pairs):
    return pytest.mark.parametrize(("node", "message"), pairs, ids=lambda x: getattr(x, "label", ""))


def normal(*shape, dtype=np.float32):
    return np.random.default_rng([len(shape), *shape]).standard_normal(shape).astype(dtype)


def between(low, high, *shape, dtype=np.int64):
    return np.random.default_rng([high - low, *shape]).integers(low, high, shape).astype(dtype)


def floats(values):
    return np.array(values, np.float32)


def strings(values):
    return np.array(values, object)


def ints(values):
    return np.array(values, np.int64)
