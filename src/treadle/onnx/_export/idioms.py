"""Groups of operations for which ONNX has one operator."""

import math

import numpy as np

from treadle._graph import dtypes
from treadle._graph.sizes import greatest
from treadle.onnx._export import windows
from treadle.onnx._export.calls import Call, Operand, cast
from treadle.onnx._export.operations import expand, gather, layer_norm, spell
from treadle.onnx._export.values import Value, varies

_REDUCTIONS = {"sum", "prod", "max", "min", "arg_reduce"}


def translate(value: Value) -> Operand:
    """The first idiom that fits, or else the operation's own spelling."""
    found = (
        idiom(value) for idiom in (_linear, _batch_norm, _layer_norm, _reduction, _take, _is_nan, _activation)
    )
    return next(filter(None, found), None) or spell(value.operation, value, *value.inputs)


def _per_channel(values: Value, image: Value) -> Operand | None:
    """The vector that `values` lays along the channels of an image."""
    if values.name == "cast":
        narrow = _per_channel(values.inputs[0], image)
        return None if narrow is None else cast(narrow, values.dtype)
    vector = values.inputs[0] if values.name == "reshape" else values
    column = (*image.shape[1:2], *(1,) * (image.ndim - 2))
    return (
        vector if vector.shape == image.shape[1:2] != () and values.shape in (column, (1, *column)) else None
    )


def _linear(value: Value) -> Operand | None:
    match value:
        case Value("add", [Value("conv" | "conv_transpose", readers=1) as conv, bias]):
            if vector := _per_channel(bias, conv):
                return spell(conv.operation, conv, *conv.inputs, vector)
        case Value("add", [Value("matmul", [a, b], readers=1) as product, bias], shape=[_, _]):
            if product.shape == value.shape and dtypes.is_float(value.dtype):
                return _gemm(a, b, bias)
        case Value("matmul", [a, Value("transpose") as b], shape=[_, _]) if dtypes.is_float(value.dtype):
            return _gemm(a, b)
    return None


def _gemm(a: Value, b: Value, *bias: Value) -> Call:
    if b.name == "transpose" and b.operation.axes == (1, 0):
        return Call("Gemm", a, b.inputs[0], *bias, transB=1)
    return Call("Gemm", a, b, *bias)


def _batch_norm(value: Value) -> Call | None:
    """`x * scale + shift`, as `frozen_batch_norm` works those out."""
    match value:
        case Value("add", [Value("multiply", [x, scale]), shift]) if x.shape == value.shape:
            inverse, weight = scale.inputs if scale.name == "multiply" else (scale, None)
            offset, bias = shift.inputs if shift.name == "add" else (shift, None)
        case _:
            return None
    match inverse, offset:
        case (
            Value(
                "divide",
                [Value(number=1), Value("sqrt", [Value("add", [variance, Value(number=float(epsilon))])])],
            ),
            Value("multiply", [Value("negative", [mean]), factor]),
        ) if factor is scale:
            vectors: list[Operand] = []
            for given, default in (weight, 1), (bias, 0), (mean, 0), (variance, 1):
                vector = (
                    _per_channel(given, x) if given else expand(np.array(default, x.dtype), (), x.shape[1:2])
                )
                if vector is None:
                    return None
                vectors.append(vector)
            return Call("BatchNormalization", x, *vectors, epsilon=epsilon)
    return None


def _layer_norm(value: Value) -> Call | None:
    match value:
        case Value("add", [Value("multiply", [Value("normalize") as core, weight], readers=1), bias]):
            affine = [weight, bias] if core.operation.centre else []
        case Value("multiply", [Value("normalize") as core, weight]):
            affine = [weight]
        case _:
            return None
    if not affine or core.readers > 1 or core.shape != value.shape:
        return None
    start = core.ndim - len(core.operation.axes)
    if all(x.shape == core.shape[start:] for x in affine):
        return layer_norm(core, *affine)
    vectors = [vector for x in affine if (vector := _per_channel(x, core))]
    if start == len(vectors) == 2:
        return Call("InstanceNormalization", *core.inputs, *vectors, epsilon=float(core.operation.epsilon))
    return None


def _reduction(value: Value) -> Call | None:
    """Means, and reductions that drop their axes. The division may come before or after the reshape."""
    core, divisor = value, None
    if core.name == "divide":
        core, divisor = core.inputs
    if core.name == "reshape" and (core is value or core.readers == 1):
        core = core.inputs[0]
    if core.name == "divide" and core.readers == 1 and divisor is None:
        core, divisor = core.inputs
    if core is value or core.readers > 1:
        return None
    if core.name == "pool" and core.operation.kind == "add" and divisor and core.shape == value.shape:
        return windows.mean_pool(core, divisor) if value.inputs[0] is core else None
    if core.name not in _REDUCTIONS:
        return None
    x = core.inputs[0]
    axes = (core.operation.axis,) if core.name == "arg_reduce" else core.operation.axes
    dropped = tuple(size for axis, size in enumerate(core.shape) if axis not in axes)
    call = spell(core.operation, core, x)
    if not isinstance(call, Call) or value.shape not in (core.shape, dropped):
        return None
    call.attributes["keepdims"] = int(value.shape == core.shape)
    if divisor is None:
        return call
    if core.name != "sum" or not dtypes.is_float(x.dtype):
        return None
    call.operator, count = "ReduceMean", math.prod(x.shape[axis] for axis in axes)
    if not varies(count):
        return call if divisor.count == core.dtype.type(count).item() and count else None
    if divisor.count == greatest(count, 1):
        return call
    # Runtimes give 0 for the mean of nothing, and 0 / 0 makes that our NaN.
    return Call("Div", call, cast(Call("Min", count, 1), x.dtype)) if divisor.count == count else None


def _take(value: Value) -> Call | None:
    """A gather along an inner axis, which the graph brings to the front and puts back."""
    match value:
        case Value("transpose", [Value("gather", [Value("transpose", [x]) as moved, index], readers=1)]):
            axis, *others = moved.operation.axes
            back = (
                *range(index.ndim, index.ndim + axis),
                *range(index.ndim),
                *range(index.ndim + axis, value.ndim),
            )
            if others == sorted(others) and value.operation.axes == back:
                return gather(x, index, axis)
    return None


def _is_nan(value: Value) -> Call | None:
    match value:
        case Value("bitwise_invert", [Value("equal", [a, b])]) if a is b and dtypes.is_float(a.dtype):
            return Call("IsNaN", a)
    return None


def _activation(value: Value) -> Call | None:
    if not dtypes.is_float(value.dtype):
        return None
    match value:
        case Value("where", [Value("less", [Value(number=0), x]), kept, Value("multiply", [scaled, slope])]):
            if x is kept is scaled and slope.number is not None:
                return Call("LeakyRelu", x, alpha=slope.number)
        case Value(
            "where",
            [
                Value("less_equal", [x, floor]),
                low,
                Value("where", [Value("less_equal", [ceiling, again]), high, kept]),
            ],
        ) if x is again is kept and isinstance(low.number, float) and isinstance(high.number, float):
            if floor.number == low.number <= high.number == ceiling.number:
                return Call("Clip", x, low, high)
        case Value(
            "minimum", [Value("maximum", [x, Value(shape=()) as low], readers=1), Value(shape=()) as high]
        ):
            return Call("Clip", x, low, high)
    return None
