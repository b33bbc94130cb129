"""Convolution and pooling, as ONNX operators."""

import itertools
import math
import operator
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from treadle._graph import dtypes
from treadle._graph.convolution import Conv, ConvTranspose
from treadle._graph.node import Node, Shape, placeholder
from treadle._graph.reduction import identity
from treadle._graph.sizes import Symbols, sizes_in
from treadle._graph.windows import Pool, Window
from treadle._settings import settings
from treadle._tensor.neural.pooling import average_pool
from treadle._tensor.neural.windows import round_up
from treadle._tensor.staging import record
from treadle._tensor.tracing import Trace
from treadle.onnx._export.calls import Call, Operand, cast
from treadle.onnx._export.comparing import alike
from treadle.onnx._export.lowering import lower
from treadle.onnx._export.operations import refusal, spell
from treadle.onnx._export.values import Value, varies


def _pads(window: Window) -> Shape:
    return tuple(itertools.chain(*zip(*window.padding, strict=True)))


def _attributes(window: Window, pads: Shape) -> dict[str, Any]:
    return {
        "kernel_shape": window.size,
        "strides": window.stride,
        "pads": pads if any(pads) else None,
        "dilations": window.dilation if set(window.dilation) != {1} else None,
    }


def _sliding(name: str, window: Window, fill: float, x: Value, *others: Value, **attributes: Any) -> Call:
    """Padding that the operator does not take (varying, negative, or past a pool's window) goes before it."""
    pads = _pads(window)
    source: Operand = x
    if not _takes_padding(window, pooling=name != "Conv"):
        widths = (0, 0, *pads[: window.rank], 0, 0, *pads[window.rank :])
        pads, source = (), Call("Pad", x, widths, np.array(fill, x.dtype))
    return Call(name, source, *others, **_attributes(window, pads), **attributes)


def _takes_padding(window: Window, pooling: bool) -> bool:
    return not varies(window.padding) and all(
        min(widths) >= 0 and not (pooling and (varies(size) or max(widths) >= size))
        for widths, size in zip(window.padding, window.size, strict=True)
    )


@spell.register
def _conv(conv: Conv, value: Value, x: Value, *weight_and_bias: Value) -> Operand:
    if not dtypes.is_float(x.dtype):
        raise refusal(value)
    return _sliding("Conv", conv.window, 0, x, *weight_and_bias, group=conv.groups)


@spell.register
def _conv_transpose(adjoint: ConvTranspose, value: Value, x: Value, *weight_and_bias: Value) -> Operand:
    if not dtypes.is_float(x.dtype):
        raise refusal(value)
    window = adjoint.conv.window
    extra = tuple(
        map(operator.mod, map(operator.sub, window.padded(value.shape), window.span), window.stride)
    )
    attributes = _attributes(window, _pads(window))
    return Call(
        "ConvTranspose",
        x,
        *weight_and_bias,
        group=adjoint.conv.groups,
        output_padding=extra if any(extra) else None,
        **attributes,
    )


@spell.register
def _pool(pool: Pool, value: Value, x: Value) -> Operand:
    if pool.window.size == x.shape[2:] and varies(pool.window.size) and not any(_pads(pool.window)):
        return Call("ReduceSum" if pool.kind == "add" else "ReduceMax", x, tuple(range(2, x.ndim)))
    if pool.kind == "add":
        mean = _sliding("AveragePool", pool.window, 0, x, count_include_pad=1)
        return Call("Mul", mean, cast(math.prod(pool.window.size), x.dtype))
    for window, ceil in _readings(value):
        return Call("MaxPool", x, **_attributes(window, _pads(window)), ceil_mode=1 if ceil else None)
    return _sliding("MaxPool", pool.window, identity("maximum", x.dtype), x)


def mean_pool(sums: Value, divisor: Value) -> Call | None:
    """One AveragePool, if some reading of the window counts just what `divisor` does."""
    x = sums.inputs[0]
    for (window, ceil), count_padding in itertools.product(_readings(sums), (True, False)):
        if _divides(divisor.node, x, window, ceil, count_padding):
            flags = {"ceil_mode": 1 if ceil else None, "count_include_pad": int(count_padding)}
            return Call("AveragePool", x, **_attributes(window, _pads(window)), **flags)
    return None


def _divides(divisor: Node, x: Value, window: Window, ceil: bool, count_padding: bool) -> bool:
    """Whether this average would have that divisor."""
    sizes: list[Any] = sizes_in(x.shape)
    symbols = sizes[0].symbols if sizes else Symbols()
    image = placeholder((1, 1, *x.shape[2:]), x.dtype)
    with symbols.used(), settings(compile="always", device="reference"):
        mean = record(lambda x: average_pool(x, window, ceil, count_padding), [image], Trace(symbols))
        [ours] = lower([(mean if mean.operation.name == "divide" else mean.inputs[0]).inputs[1]])
    if divisor.buffer and ours.buffer:
        return np.array_equiv(divisor.buffer.array, ours.buffer.array)
    return not divisor.fed and alike(divisor, ours, len(symbols.examples))


def _readings(pool: Value) -> Iterator[tuple[Window, bool]]:
    """The fixed windows, with or without `ceil_mode`, that give the pool's window."""
    window, spatial = pool.operation.window, pool.inputs[0].shape[2:]
    symmetric = replace(window, padding=tuple((before, before) for before, _ in window.padding))
    readings = [(window, False), (symmetric, True)]
    for guess, ceil in reversed(readings) if varies(spatial) and symmetric != window else readings:
        if _takes_padding(guess, pooling=True) and window == (round_up(guess, spatial) if ceil else guess):
            yield guess, ceil
