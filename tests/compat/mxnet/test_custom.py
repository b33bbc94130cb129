import numpy as np

from treadle.compat import mxnet as mx


class Swap(mx.operator.CustomOp):
    def forward(self, is_train, req, in_data, out_data, aux):
        for target, source in zip(out_data, in_data[::-1], strict=True):
            self.assign(target, "write", source)


@mx.operator.register("swap")
class SwapProperties(mx.operator.CustomOpProp):
    def list_arguments(self):
        return ["first", "second"]

    list_outputs = list_arguments

    def infer_shape(self, in_shape):
        return in_shape, in_shape[::-1], []

    def infer_type(self, in_type):
        return in_type, in_type[::-1], []

    def create_operator(self, ctx, in_shapes, in_dtypes):
        return Swap()


def test_a_hybridized_operator_keeps_every_digit_of_its_results():
    ids, scores = np.int64([[2**53 + 1, -1], [2**63 - 1, -(2**63)]]), np.float32([0.1, np.inf, -3])
    block = mx.gluon.nn.HybridLambda(lambda F, x, y: F.Custom(x, y, op_type="swap"))
    block.hybridize()
    results = block(mx.nd.array(scores), mx.nd.array(ids, dtype="int64"))
    for result, expected in zip(results, (ids, scores), strict=True):
        np.testing.assert_array_equal(result.asnumpy(), expected, strict=True)
