"""Caffe2's own gradient operators, as in a training net that it saved.

Most are handed their forward operator's inputs, and so can run that under autograd, as ours do.
"""

from collections.abc import Callable
from dataclasses import replace

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import ArgumentError, UnsupportedError
from treadle.compat.caffe2._differentiation import pull_back
from treadle.compat.caffe2._operators.common import integers, matrix_at
from treadle.compat.caffe2._operators.registry import DEFINITIONS, NONE, Call, operator
from treadle.compat.caffe2.proto.caffe2_pb2 import Argument

# The inputs of each: a digit is that forward input, g the gradient, and a dash is not needed. If there
# are several forms, the number of inputs chooses. After > come the inputs whose gradients go out.
_GROUPS = {
    # Clip and the Relus get their output instead, which takes the same branch.
    "0g>0": """Abs Acos Asin Atan AveragedLoss Cos Erf Logit LpNorm Normalize Sin Softsign
        SumElements Tan Clip LeakyRelu Relu ReluN ThresholdedRelu""",
    "0g>0 012g>0": "Slice",
    "g0>0": "Cosh Cube Gelu Sinh",
    "g0>0 g01>0": """ReduceBackMean ReduceBackSum ReduceFrontMean ReduceFrontSum ResizeNearest
        UpsampleBilinear""",
    "g0->0 g0-1>0": "ReduceBackMax ReduceFrontMax ReduceL1 ReduceL2 ReduceMax ReduceMean ReduceMin ReduceSum",
    "0-g>0": """AveragePool AveragePool1D AveragePool2D AveragePool3D ColwiseMax LRN LpPool MaxPool MaxPool1D
        MaxPool2D MaxPool3D Mish RowwiseMax Swish""",
    "01g>0": "BatchGather CrossEntropy LabelCrossEntropy RoIAlign",
    "01-g>0 012-g>0": "RoIPool SoftmaxWithLoss SpatialSoftmaxWithLoss",
    "g01>0 g012>0": "SigmoidCrossEntropyWithLogits WeightedSigmoidCrossEntropyWithLogits",
    "01g>01": "CosineSimilarity DotProduct L1Distance SquaredL2Distance",
    "g01>01": "Add Mul Sub",
    "g01->01": "Div",
    "-g01>01": "PRelu",
    "01g>120": "Conv Conv1D Conv2D Conv3D ConvTranspose FC FCTransposed",
    "g01>012": "ElementwiseLinear",
    "01g34>012": "SpatialBN",
    "012g>012 012g->012 012g-->012": "InstanceNorm",
    "g012-->012": "GroupNorm",
    "g---0>0 g---01>012": "LayerNorm",
    "g-0>0": "TopK",
}
_LAYOUTS = {name: forms.split() for forms, names in _GROUPS.items() for name in names.split()}


def _softmax(y: Tensor, g: Tensor, *, axis: int = 1) -> Tensor:
    rows, seeds = matrix_at(y, axis), matrix_at(g, axis)
    return (rows * (seeds - tr.sum(rows * seeds, axis=1, keepdims=True))).reshape(y.shape)


def _elu(y: Tensor, g: Tensor, *, alpha: float = 1.0) -> Tensor:
    return tr.where(y < 0, g * (y + alpha), g)


def _selu(
    y: Tensor, g: Tensor, *, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805
) -> Tensor:
    return g * tr.where(y > 0, scale, y + scale * alpha)


def _hard_sigmoid(y: Tensor, g: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return tr.where((y > 0) & (y < 1), g * alpha, 0)


_FROM_OUTPUTS: dict[str, Callable[..., Tensor | list[Tensor]]] = {
    "Softmax": _softmax,
    "Elu": _elu,
    "Selu": _selu,
    "HardSigmoid": _hard_sigmoid,
    **dict.fromkeys(["Max", "Min"], lambda y, g, *inputs: [tr.where(x == y, g, 0) for x in inputs]),
    "Tanh": lambda y, g: g * (1 - y * y),
    "Sigmoid": lambda y, g: g * y * (1 - y),
    "Softplus": lambda y, g: g * -tr.expm1(-y),
    "Reciprocal": lambda y, g: -g * y * y,
    "Rsqrt": lambda g, y: g * y * y * y / -2,
    "Cbrt": lambda g, y: g / (3 * y * y),
}


@operator("DropoutGrad", gradient=NONE)
def _dropout(g: Tensor, mask: Tensor | None = None, *, is_test: int, ratio: float = 0.5) -> Tensor:
    return g if is_test or mask is None else tr.where(mask, g / (1 - ratio), 0)


def bind_foreign(name: str, given: dict[str, Argument], call: Call) -> Callable[..., list[Tensor]]:
    if name in _FROM_OUTPUTS:
        return replace(DEFINITIONS[name], function=_FROM_OUTPUTS[name]).bind(given, call)
    forms = [form.split(">") for form in _LAYOUTS.get(name, ()) if form.index(">") == len(call.inputs)]
    if not forms:
        raise UnsupportedError(
            "this gradient operator of Caffe2's is not implemented; "
            "get ours from Net.AddGradientOperators or GradientRegistry.GetGradientForOp"
        )
    [(roles, order)] = forms
    unbiased = "no_bias" in given and given["no_bias"].i
    wanted = [int(n) for n in order if not (unbiased and n == "2")][: len(call.outputs)]
    if len(wanted) < len(call.outputs):
        raise ArgumentError(f"it has {len(wanted)} outputs here, not {len(call.outputs)}")
    count = 1 + max([*wanted, *map(int, filter(str.isdigit, roles)), 2 * name.startswith("FC")])
    seeded = int(name.endswith("WithLoss"))
    forward = DEFINITIONS[name].bind(
        given, Call([*map(str, range(count))], [""] * (seeded + 1), call.generator)
    )
    channels = 1 if name.startswith("Conv") and ("order" not in given or given["order"].s != b"NHWC") else -1

    def gradients(*tensors: Tensor) -> list[Tensor]:
        known = dict(zip(roles, tensors, strict=True))
        if name.startswith("Reduce") and known["0"].dtype == tr.int64 != known["g"].dtype:  # an older form
            known["0"] = tr.zeros(integers("the shape", known["0"]), dtype=known["g"].dtype)
        if count > 2 and "2" not in known:  # a bias, whose value no gradient depends on
            known["2"] = tr.zeros(
                known["g"].shape[channels] if order == "120" else known["1"].shape, dtype=known["g"].dtype
            )
        return pull_back(forward, [known[str(n)] for n in range(count)], {seeded: known["g"]}, wanted)

    return gradients
