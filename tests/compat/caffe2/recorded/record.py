"""Writes arguments.json.xz: further operators and arguments, as Caffe2 itself computes them.

Run it under Python 3.9 with torch==1.8.1, whose wheel holds Caffe2, and protobuf<3.20, future and six.
operators.json.xz and the random-weight nets in models.zip came from the same Caffe2.
"""

import json
import lzma
from pathlib import Path

import numpy as np
from caffe2.proto import caffe2_pb2
from caffe2.python import core, workspace

random = np.random.RandomState(0)
cases = []


def f(*shape, low=-2, high=2):
    return np.array(random.uniform(low, high, shape).round(2), np.float32)


def positive(*shape):
    return f(*shape, low=0.1, high=0.9)


def ints(values, dtype=np.int32):
    return np.array(values, dtype)


def longs(values):
    return ints(values, np.int64)


def plain(x):
    return {"dtype": x.dtype.name, "shape": x.shape, "data": x.ravel().tolist()}


def dense(blob, like):
    if not isinstance(blob, core.GradientSlice):
        return workspace.FetchBlob(blob)
    total, indices = np.zeros_like(like), workspace.FetchBlob(blob.indices).ravel()
    np.add.at(total, indices, workspace.FetchBlob(blob.values).reshape(-1, *like.shape[1:]))
    return total


def case(op, *inputs, outputs=1, seed=0, inplace=(), **kwargs):
    """`seed` is the output that is given a gradient, or None."""
    found = {
        "id": f"{op}.{sum(x['op'] == op for x in cases)}",
        "op": op,
        "kwargs": kwargs,
        "inplace": inplace,
    }
    cases.append(found)
    found["inputs"] = list(map(plain, inputs))
    sources, targets = [f"in{n}" for n in range(len(inputs))], [f"out{n}" for n in range(outputs)]
    for target, source in inplace:
        targets[target] = sources[source]
    workspace.ResetWorkspace()
    for name, x in zip(sources, inputs):  # noqa: B905
        workspace.FeedBlob(name, x)
    operator = core.CreateOperator(op, sources, targets, **kwargs)
    try:
        workspace.RunOperatorOnce(operator)
    except RuntimeError:
        found.update(error=True, num_outputs=outputs)
        return
    found["outputs"] = [plain(workspace.FetchBlob(name)) for name in targets]
    if seed is not None:
        gradient = f(*found["outputs"][seed]["shape"])
        workspace.FeedBlob("seed", gradient)
        seeds = ["seed" if n == seed else None for n in range(outputs)]
        steps, blobs = core.GradientRegistry.GetGradientForOp(operator, seeds)
        workspace.RunOperatorsOnce(steps)
        found["gradient_net"] = caffe2_pb2.NetDef(op=[operator, *steps]).SerializeToString().hex()
        found["gradient_blobs"] = [None if isinstance(x, core.GradientSlice) else x for x in blobs]
        found["out_grads"] = [name and plain(gradient) for name in seeds]
        found["in_grads"] = [blob and plain(dense(blob, x)) for blob, x in zip(blobs, inputs)]  # noqa: B905


def forward(op, *inputs, **kwargs):
    case(op, *inputs, seed=None, **kwargs)


for name in ("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Erf", "Cbrt", "Cube", "Mish", "Logit"):
    case(name, positive(2, 3))
for name in ("Relu", "Sigmoid", "Tanh", "Exp", "Elu", "Selu", "LeakyRelu", "Softplus", "HardSigmoid"):
    case(name, f(2, 3), inplace=[[0, 0]])
case("Selu", f(2, 3), alpha=1.5, scale=2.0)
case("Gelu", f(2, 3), fast_gelu=1)
case("HardSigmoid", f(2, 3), alpha=0.5, beta=0.25)
case("ThresholdedRelu", f(2, 3), alpha=0.5)
case("ReluN", f(2, 3), n=1.0)
case("Clip", f(2, 3), min=0.0)
case("PRelu", f(2, 2, 2, 3), f(3), order="NHWC")
case("Max", *[ints([1, 2, 3], np.float32), ints([1, 5, 0], np.float32)])
case("Add", f(2, 3), f(3), broadcast=1, inplace=[[0, 0]])
forward("Add", f(2, 3), f(2, 3), broadcast=1, inplace=[[0, 1]])
forward("Scale", f(2), scale=2)
forward("Relu", ints([1, -1]))
forward("Div", ints([7, -7, 7, -7]), ints([2, 2, -2, -2]))
forward("Mod", ints([7, -7]), divisor=3)
forward("Mod", ints([7, -7]), divisor=3, sign_follow_divisor=1)
forward("BitwiseXor", ints([5, 6]), ints([3]))
forward("SumReduceLike", f(2, 0, 5), f(2, 0), axis=0)
forward("Conditional", ints([1, 0], bool), f(2, 3), f(2, 3))
forward("Pow", f(2, 3), exponent=3.0)
case("ElementwiseLinear", f(2, 3, 2), f(2), f(2), axis=2)
forward("Cast", f(4), to="int64")
forward("Dropout", f(2, 3))

case("FC", f(2, 3, 4), f(5, 4), f(5), axis=2)
case("FCTransposed", f(2, 3, 2), f(3, 2, 4), f(4), axis_w=2)
forward("MatMul", f(2, 3, 4), f(4, 2), axis_a=2)
forward("BatchMatMul", f(2, 1, 2, 3), f(3, 3, 2), broadcast=1)
forward("BatchMatMul", f(3), f(2, 3, 2), broadcast=1)
forward("BatchMatMul", f(3), f(3), broadcast=1)
forward("BatchMatMul", f(2, 2, 3), f(3, 2))
forward("BatchMatMul", f(2, 2, 3), f(1, 3, 2))

case("Conv", f(2, 2, 7), f(3, 2, 3), f(3), kernels=[3], strides=[2], pads=[1, 2])
case("Conv", f(1, 3, 3, 4, 2), f(2, 2, 2, 2, 2), kernels=[2, 2, 2], order="NHWC")
case("Conv", f(1, 2, 6, 6), f(2, 2, 2, 2), kernel=2, dilation_h=2, dilation_w=1, pads=[0, 1, 2, 0])
case("Conv", f(1, 2, 6, 5), f(2, 2, 3, 3), kernel=3, stride=2, legacy_pad=1)
case("Conv", f(1, 2, 6, 6), f(2, 2, 3, 3), kernel=3, stride=2, pad=1, legacy_pad=3)
forward("Conv", f(1, 2, 4, 4), f(2, 2, 3, 3))
forward("Conv", f(1, 2, 4, 4), f(2, 2, 3, 3), kernel=3, pad=1, legacy_pad=2)
forward("Conv", f(0, 2, 4, 4), f(2, 2, 3, 3), kernel=3)
case("ConvTranspose", f(1, 2, 3, 3), f(2, 2, 3, 3), f(2), kernel=3, stride=2, pad=1, adj=1)
case("ConvTranspose", f(1, 2, 2, 4), f(4, 2, 2, 3), f(6), kernel=2, group=2, stride=2, order="NHWC")
forward("ConvTranspose", f(1, 2, 3, 3), f(2, 2, 3, 3), kernel=3, stride=2, adjs=[1, 0])
forward("ConvTranspose", f(1, 2, 3, 3), f(2, 2, 3, 3), kernel=3, stride=2, legacy_pad=2)
for name in ("MaxPool", "AveragePool"):
    case(name, f(1, 2, 7), kernels=[3], strides=[2], pads=[1, 1])
    case(name, f(1, 5, 6, 2), kernel=2, stride=2, legacy_pad=2, order="NHWC")
    case(name, f(1, 2, 3, 2, 2), global_pooling=1)
    case(name, f(1, 2, 3, 3), global_pooling=1, kernel=2)
    forward(name, f(1, 1, 6, 6), kernel=1, stride=3, legacy_pad=2)
    forward(name, f(1, 1, 5, 5), kernel=2, dilation=2)
    forward(name, f(0, 2, 4, 4), kernel=2)
case("MaxPool", f(1, 2, 5, 5).round(), kernel=3, stride=2, pad=1)
case("AveragePool", f(1, 1, 6, 6), kernel=3, stride=2, pad=1, legacy_pad=3, count_include_pad=1)
case("LpPool", f(1, 2, 4, 4), kernel=2, stride=2, p=3.0)

statistics = [[1, 3], [2, 4]]
case(
    "SpatialBN",
    f(2, 2, 2, 3),
    f(3),
    f(3),
    f(3),
    positive(3),
    outputs=5,
    inplace=statistics,
    is_test=0,
    order="NHWC",
)
case("SpatialBN", f(0, 3, 2, 2), f(3), f(3), f(3), positive(3), outputs=5, inplace=statistics, is_test=0)
case("InstanceNorm", f(2, 2, 3, 2), f(2), f(2), outputs=3, order="NHWC", epsilon=0.1)
case("GroupNorm", f(2, 4, 2, 2), f(4), f(4), outputs=3, group=2)
case("GroupNorm", f(2, 2, 2, 4), f(4), f(4), outputs=3, group=2, order="NHWC")
case("LayerNorm", f(2, 3, 4), outputs=3, axis=-1, epsilon=0.1)
case("LayerNorm", f(2, 3, 4), f(4), f(4), outputs=3, axis=2, elementwise_affine=1)
case("AffineChannel", f(2, 3, 2, 2), f(3), f(3), is_learnable=1)
forward("LRN", f(1, 4, 2, 2), outputs=2, size=2, alpha=0.1, beta=0.5)
forward("NormalizeL1", f(2, 3))

case(
    "SoftmaxWithLoss",
    f(2, 3),
    ints([[0.2, 0.3, 0.5], [1, 0, 0]], np.float32),
    f(2),
    outputs=2,
    seed=1,
    label_prob=1,
)
case("SoftmaxWithLoss", f(2, 2, 3), ints([[0, 2], [1, 1]]), outputs=2, seed=1, axis=2)
case("SoftmaxWithLoss", f(2, 3), ints([0, 2]), positive(2), outputs=2, seed=1, average_by_batch_size=1)
case("SoftmaxWithLoss", f(2, 3), ints([0, 2]), f(2) * 0, outputs=2, seed=1)
case("LabelCrossEntropy", positive(3), ints([1]))
case("SigmoidCrossEntropyWithLogits", f(2, 2, 3), positive(2, 2, 3), log_D_trick=1)
case("SigmoidCrossEntropyWithLogits", f(2, 3), positive(2, 3).round(), unjoined_lr_loss=1)
case("WeightedSigmoidCrossEntropyWithLogits", f(2, 3), positive(2, 3), positive(2, 3))
for name in ("SquaredL2Distance", "L1Distance", "DotProduct", "CosineSimilarity"):
    case(name, f(2, 2, 2), f(2, 2, 2))
case("DotProduct", f(3), f(3))
case("AveragedLoss", f(2, 3))
forward("Accuracy", f(6, 3).round(), ints([0, 1, 2, 2, 1, 0]))

for name in ("ReduceFrontSum", "ReduceFrontMean", "ReduceFrontMax"):
    case(name, f(3, 2), ints([1, 3]))
for name in ("ReduceBackSum", "ReduceBackMean", "ReduceBackMax"):
    case(name, f(2, 3), ints([1, 3]))
case("ReduceSum", f(2, 3), keepdims=0)
forward("ReduceMean", f(0, 3), axes=[0])
forward("ReduceSum", ints([[1, 2], [3, 4]]), axes=[0])
case("Moments", f(2, 3, 2), outputs=2, seed=None, axes=[0, 2], keepdims=0)
case("RowwiseMax", f(2, 3, 2))
case("ColwiseMax", f(2, 3, 2))
forward("SumSqrElements", f(2, 3), average=1)
case("LpNorm", f(2, 3), p=1, average=1)
case("TopK", f(4, 3), outputs=3, k=2, axis=0)
forward("TopK", f(2, 6).round(), outputs=2, k=3)

case("Reshape", f(2, 3, 2), outputs=2, shape=[0, -1])
forward("Reshape", f(0, 3), outputs=2, shape=[0, -1])
forward("Reshape", f(0, 3), outputs=2, shape=[-1, 3])
case("Flatten", f(2, 3), axis=0)
case("Concat", f(1, 2, 2, 1), f(1, 2, 2, 2), outputs=2, order="NHWC")
case("Concat", f(2, 3), f(2, 3), outputs=2, axis=2, add_axis=1)
case("Concat", f(2, 3), f(2, 3), outputs=2, axis=-1, add_axis=1, seed=None)
forward("Split", f(1, 2, 2, 4), outputs=2, order="NHWC")
forward("Split", f(2, 4), outputs=2, axis=-1, split=[0, 4])
case("Slice", f(3, 5), ints([0, 1]), ints([-1, 3]))
forward("Slice", f(3, 5), starts=[0, 2], ends=[-1, 9])
forward("Slice", f(3, 5), starts=[-2], ends=[-1])
case("Tile", f(2, 3), ints([2]), ints([1]))
case("Tile", f(2, 3), tiles=3, axis=-1)
forward("NumpyTile", f(2, 3), longs([2, 1]))
case("Expand", f(3, 1), longs([-1, 2]))
case("Transpose", f(2, 3, 4), axes=[1, 2, 0])
case("ExpandDims", f(2, 3), dims=[3, 0])
case("PrependDim", f(4, 3), dim_size=2)
forward("MergeDim", f(2, 2, 3))
forward("Shape", f(2, 3, 4), axes=[2, 0])
case("PadImage", f(1, 3, 3, 2), mode="edge", pad=2, order="NHWC")
case("PadImage", f(1, 2, 2, 2), pads=[1, 0, 0, 2], value=1.5)
case("ChannelShuffle", f(1, 2, 2, 6), group=3, order="NHWC")
case("ResizeNearest", f(1, 2, 3, 2), height_scale=2.0, width_scale=1.7, order="NHWC")
case("ResizeNearest", f(1, 2, 3, 3), ints([1.4, 2], np.float32))
case("UpsampleBilinear", f(1, 2, 3, 3), height_scale=2.0, width_scale=1.5)
boxes = ints([[0, 0.5, 1, 7, 6.5], [1, 2, 2, 9, 5]], np.float32)
case("RoIAlign", f(2, 2, 5, 5), boxes, pooled_h=2, pooled_w=3, spatial_scale=0.5, sampling_ratio=2)
forward("RoIAlign", f(2, 5, 5, 2), boxes, pooled_h=2, pooled_w=2, spatial_scale=0.5, aligned=1, order="NHWC")
forward("RoIPool", f(2, 2, 5, 5), boxes, pooled_h=2, pooled_w=2, spatial_scale=0.5, is_test=1)

case("Gather", f(4, 2), longs([[0, 3], [3, 1]]))
forward("Gather", f(4, 2), ints([-1]))
forward("Gather", f(4, 2), ints([-1]), axis=1)
case("BatchGather", f(2, 3, 2), ints([[0, 2], [1, 1]]), match_outer=1)
case("LengthsMean", f(4, 2), ints([0, 3, 0, 1, 0]))
case("LengthsWeightedSum", f(4, 2), f(4), ints([3, 1]), grad_on_weights=1)
case("SparseLengthsWeightedSum", f(4, 2), f(3), ints([3, 0, 3]), ints([2, 1]), grad_on_weights=1)
forward("SparseLengthsSum", f(4, 2), ints([]), ints([0, 0]))
case("UnsortedSegmentMean", f(4, 2), ints([2, 0, 2, 0]), num_segments=4)
case("SortedSegmentSum", f(4, 2), ints([0, 0, 1, 2]))
case("SparseUnsortedSegmentSum", f(4, 2), ints([3, 3, 1]), ints([1, 0, 1]))
case("SparseToDense", ints([2, 0, 2]), f(3, 2))
forward("ScatterWeightedSum", f(4, 2), f(1), ints([2, 0, 2]), f(3, 2), f(1), inplace=[[0, 0]])

forward("ConstantFill", shape=[2], value=3)
forward("ConstantFill", shape=[2], value=1.5, dtype=13)
forward("ConstantFill", shape=[2], dtype=2)
forward("ConstantFill", f(2), extra_shape=[3], value=1.0)
forward("GivenTensorDoubleFill", shape=[2], values=[0.5, 2.0])
forward("GivenTensorBoolFill", shape=[2], values=[1, 0])
forward("GivenTensorFill", shape=[2], values=[1, 2], dtype=2)
forward("RangeFill", shape=[2, 2])
forward("Range", longs(5), longs(-2), longs(-3))
forward("Range", longs(5), longs(2))

forward("Iter", longs([4]), inplace=[[0, 0]])
for settings in (
    {"policy": "fixed"},
    {"policy": "step", "gamma": 0.5, "stepsize": 3},
    {"policy": "exp", "gamma": 0.9},
    {"policy": "inv", "gamma": 0.1, "power": 0.75},
    {"policy": "poly", "max_iter": 10, "power": 2.0},
    {"policy": "linearWarmup", "num_iter": 10, "start_multiplier": 0.2},
    {"policy": "constantWarmup", "num_iter": 10, "multiplier": 0.2},
):
    forward("LearningRate", longs([7]), base_lr=-0.1, **settings)
forward("MomentumSGD", f(4), f(4), f(1), outputs=2, momentum=0.9, nesterov=1)
forward("Adam", f(4), f(4), positive(4), f(4), f(1), longs([3]), outputs=4)
forward("Adagrad", f(4), positive(4), f(4), f(1), outputs=4, decay=0.9, weight_decay=0.1)
forward("RmsProp", f(4), positive(4), f(4), f(1), outputs=3, decay=0.8, momentum=0.5)

forward("Add", f(2, 3), f(1, 1), broadcast=1, axis=1, axis_str="C")
forward("Add", f(2, 3), f(3), axis=1, axis_str="Q")
forward("Pow", f(2, 3), f(1))
forward("Pow", positive(2, 3), f(2, 3), axis=0)
forward("Pow", positive(2, 3), f(1), broadcast=1)
forward("Pow", positive(2, 3))
forward("SumReduceLike", f(2, 3, 4), f(2, 1, 4), broadcast=1)
forward("Sum", f(2, 3), f(3))
forward("Mean", f(2, 3), f(3))
forward("Where", ints([1, 0, 1], bool), f(2, 3), f(2, 3))
forward("Softmax", f(3))
forward("Softmax", f(0, 3))
forward("Flatten", f(2, 3), axis=-1)
forward("Squeeze", f(2, 1), dims=[-1])
forward("Transpose", f(2, 3), axes=[-1, 0])
forward("ExpandDims", f(2), dims=[3])
forward("Reshape", f(2, 3), outputs=2, shape=[-1, -1])
forward("Reshape", f(1), outputs=2, shape=[])
forward("Split", f(2, 4), outputs=2, split=[1, 2])
forward("Expand", f(3, 2), longs([3]))
forward("TopK", f(2, 3), outputs=2, k=0)
forward("TopK", f(2, 3), outputs=2, k=4)
forward("ArgMax", ints([[1, 3, 3]]), axis=1, keepdims=0)
forward("ReduceSum", f(2, 3), axes=[2])
forward("ReduceFrontSum", f(2, 3), num_reduce_dim=2)
forward("Cast", ints([-1.7, 0, 2.9], np.float32), to=10)
forward("Cast", ints([300, -1]), to=6)
forward("LabelCrossEntropy", positive(2, 3), ints([0, 3]))
forward("LRN", f(1, 2, 2, 4), size=3, alpha=0.1, beta=0.5, order="NHWC")
forward("SpatialBN", f(2, 3), f(3), f(3), f(3), positive(3), is_test=1)
forward("PRelu", f(2, 3), f(3))
forward("FC", f(3), f(2, 3), f(2), axis=0)
forward("FC", f(2, 3), f(2, 4), f(2))
forward("MaxPool", f(1, 1, 2, 2), kernel=3)
forward("MaxPool", f(1, 1, 4, 4), kernel=3, pad=1, legacy_pad=1)
forward("PadImage", f(1, 1, 2, 2), mode="wrap", pad=1)
forward("UnsortedSegmentSum", f(2), ints([0, 3]), num_segments=2)
forward("WeightedSum", f(2), f(2))
forward("Dropout", f(2), is_test=1, ratio=1.0)
case("Abs", ints([0, 1], np.float32))
case("Clip", ints([0, 0.5, 1], np.float32), min=0.0, max=1.0)
case("Elu", ints([0, 1], np.float32), alpha=0.5)
case("PRelu", ints([[0, 1]], np.float32), f(1))
case("ReduceMin", ints([[1, 1, 2]], np.float32))
case("ReduceBackMax", ints([[2, 1, 2]], np.float32))
case("MaxPool", ints([[[[1, 1], [0, 1]]]], np.float32), global_pooling=1)
case("SoftmaxWithLoss", f(2, 3) * 100, ints([0, 1]), outputs=2, seed=1)

rows, lengths, ids = f(5, 2), ints([2, 0, 3]), ints([0, 0, 1, 1, 1])
for name in ("Sum", "Mean", "Max", "LogSumExp", "LogMeanExp"):
    case(f"SortedSegmentRange{name}", rows, ids)
case("LengthsMax", rows, lengths)
case("UnsortedSegmentWeightedSum", rows, f(5), ids[::-1])
case("SparseSortedSegmentWeightedSum", rows, f(5), ints([4, 1, 1, 0, 2]), ids)
forward("SparseLengthsPositionalWeightedSum", rows, f(3), ints([4, 1, 1, 0, 2]), lengths)
case("PackSegments", lengths, rows)
forward("PackSegments", lengths, rows, outputs=2, max_length=2, pad_minf=1, return_presence_mask=1)
forward("PackSegments", ints([2, 2]), rows)
case("UnpackSegments", lengths, f(3, 3, 2))
case("PackRNNSequence", rows, lengths)
case("UnpackRNNSequence", f(3, 3, 2), lengths)
case("ReversePackedSegs", f(3, 3, 2), lengths)
forward("LengthsPad", rows, lengths, target_length=3)
forward("AddPadding", rows, lengths, f(2), f(2), outputs=2, end_padding_width=2)
forward("AddPadding", rows)
forward("RemovePadding", rows, ints([2, 3]), outputs=2)
forward("GatherPadding", rows, ints([2, 3]), outputs=2)
forward("PadEmptySamples", lengths, rows, outputs=2)
for name in ("LengthsToSegmentIds", "LengthsRangeFill", "LengthsToRanges", "LengthsToShape"):
    forward(name, lengths)
forward("LengthsToShape", ints([2, 2, 2]))
forward("SegmentIdsToLengths", ints([0, 0, 2]))
forward("LengthsSplit", lengths, n_split=2)
case("LengthsTile", f(3, 2), lengths)
forward("LengthsGather", rows, lengths, ints([2, 1, 0]))
ranges = ints([[[0, 1], [2, 2]], [[4, 0], [3, 2]]])
forward("GatherRanges", f(5), ranges, outputs=2)
forward("GatherRangesToDense", f(5), ranges, longs([5, 4, 3, 2, 1]), outputs=2, lengths=[1, 2])
forward("LengthsTopK", f(5), lengths, outputs=2, k=2)
mask = ints([1, 0, 0, 1, 1], bool)
forward("BooleanMask", rows, mask, outputs=2)
forward("BooleanMaskLengths", lengths, mask)
forward("BooleanUnmask", mask, f(3), ~mask, f(2))
case("SequenceMask", f(3, 4), lengths, mode="sequence", fill_val=9.0)
case("SequenceMask", f(2, 3, 4), mode="lowerdiag", batch=0, axis=2, fill_val=9.0)
forward("SplitByLengths", f(1, 5), ints([1, 1, 0, 3]), outputs=2, axis=1)
table, bounds, counts = (
    np.float32([[0, 1], [1, 3], [1.5, 2], [9, -1]]),
    np.float32([1, 2, 1, 1, 3]),
    ints([2, 3]),
)
forward("Bucketize", table, boundaries=[1.0, 2.0])
forward("BatchBucketize", table, ints([1, 0]), bounds, counts)
forward("BatchBucketOneHot", table, counts, bounds)
forward("BatchOneHot", longs(table), counts, longs(bounds))
forward("SegmentOneHot", lengths, longs([0, 3, 1, 1, 2]), longs(4))
forward("Percentile", table, np.stack([np.float32([1, 2, 0, 1, 4]), positive(5)], 1), counts)
steps = {f"percentile_{name}": positive(5).tolist() for name in ("mapping", "lower", "upper")}
forward("BisectPercentile", table, lengths=[2, 3], percentile_raw=[1.0, 2.0, 0.0, 1.0, 4.0], **steps)
forward("PiecewiseLinearTransform", table, np.float32([0.5, 1, 2, 0, 2, 5]), f(4), f(4))
forward("BatchBoxCox", table, np.float32([0, 0.5]), positive(2))
forward("Find", ints([3, 1, 3]), ints([[3, 2], [1, 1]]))
forward("IsMemberOf", lengths, value=[0, 3])
forward("Unique", ints([3, 1, 3]), outputs=2)
case("SparseToDenseMask", longs([7, 1, 3, 7, 9]), rows, f(2), lengths, mask=[7, 3])
case("BatchSparseToDense", longs(lengths), longs([0, 3, 1, 0, 2]), f(5), f(3, 4), default_value=1.0)
case("BatchDenseToSparse", longs(lengths), longs([0, 3, 1, 0, 2]), f(3, 4))
case("SquareRootDivide", f(3, 2), lengths)
forward("SinusoidPositionEncoding", ints([[1, 1], [3, 3]]), embedding_size=5)
forward("Histogram", rows, f(3), bin_edges=[-1.0, 0.0, 1.5])
for spacing in ("linear", "logarithmic"):
    forward("SelfBinningHistogram", rows, outputs=2, num_bins=3, bin_spacing=spacing, logspace_start=0.1)
for share in (0.0, 0.3, 1.0):
    forward("Quantile", rows, f(3), quantile=share)
image = f(2, 2, 4, 3)
forward("ChannelStats", image, outputs=2, order="NHWC")
forward("BatchMoments", image, outputs=2)
forward("ChannelBackpropStats", image, f(2), positive(2), f(2, 2, 4, 3), outputs=2)
forward("IntegralImage", image)
forward("PadImage", image, pads=[-1, 1, 0, -1])
for order in ("NCHW", "NHWC"):
    case("Im2Col", image, kernel=2, pad=1, order=order)
case("LC", image, f(3, 2, 2, 2, 2, 2), f(3, 2, 2), kernel=2)
pixels = f(1, 3, 2, 2), ints([[[0, -1], [2, 1]]]), positive(1, 2, 2)
case("SpatialSoftmaxWithLoss", *pixels, outputs=2, seed=1, scale=2.0)
case("MarginRankingCriterion", f(3), f(3), ints([1, -1, 1]))
case("CosineEmbeddingCriterion", f(3), ints([1, -1, -1]))
case("MakeTwoClass", positive(3))
case("NegateGradient", f(3))
forward("Glu", f(2, 4))
case("RMSNorm", f(2, 3), f(3), f(3), outputs=2, eps=0.1)
forward("DiagonalFill", shape=[2, 3], value=2.0)
for name, arguments in {"SparseNormalize": {}, "SparseLpRegularizer": {"p": 1.0, "reg_lambda": 0.3}}.items():
    forward(name, rows, ints([3, 0, 3]), inplace=[(0, 0)], **arguments)
forward("EnsureClipped", rows, longs([3, 0]), f(2, 2), inplace=[(0, 0)], min=0.0, max=0.5)
forward("ScatterAssign", rows, ints([3, 0]), f(2, 2), inplace=[(0, 0)])
forward("CopyRowsToTensor", rows, longs([3, 0]), f(2), inplace=[(0, 0)])
forward("WeightScale", rows, longs([3]), stepsize=2, scale=0.5)

# Plain cases, for the sake of Caffe2's own gradient operators.
for name in (
    "AveragedLoss",
    "Cos",
    "Reciprocal",
    "Rsqrt",
    "Sin",
    "Softmax",
    "Softsign",
    "Swish",
    "Normalize",
):
    case(name, positive(2, 3))
for name in ("Sub", "Mul", "Div", "Min", "DotProduct", "SquaredL2Distance", "L1Distance", "CrossEntropy"):
    case(name, positive(2, 3), positive(2, 3))
case("LeakyRelu", np.float32([-1, 0, 1]))
case("InstanceNorm", image, f(2), f(2))

Path(__file__).with_name("arguments.json.xz").write_bytes(lzma.compress(json.dumps(cases).encode()))
