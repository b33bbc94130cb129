"""Gradients against central differences."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from treadle._errors import ArgumentError
from treadle._graph.dtypes import is_complex, real_of
from treadle._storage import Array
from treadle.testing._calls import Call, cotangents_for, doubled, floats, uneven, weighted
from treadle.testing._close import assert_close

STEP = 1e-6
RTOL = 1e-5
ATOL = 1e-7
PROBES = 24


def check_gradients(
    function: Callable[..., Any],
    *inputs: Any,
    order: int = 1,
    step: float = STEP,
    rtol: float = RTOL,
    atol: float = ATOL,
    probes: int = PROBES,
) -> None:
    """Compare the derivatives of `function(*inputs)`, up to `order`, with central differences in float64.

    Every float or complex array among the inputs is a variable. Of each, `probes` elements are nudged one at
    a time, and then all together. Each order builds two graphs, however many elements there are.
    """
    __tracebackhide__ = True
    if order < 1 or probes < 1 or not step > 0:
        raise ArgumentError(f"check_gradients: needs positive numbers, not {order=}, {probes=} and {step=}")
    call = Call(function, inputs)
    differences = Differences(step, rtol, atol, probes)
    with call.noted("check_gradients"):
        for level in range(1, order + 1):
            variables = doubled(call.variables)
            cotangents = cotangents_for(call.values(variables))
            if not (variables and cotangents):
                raise ArgumentError("check_gradients: needs a float array among both inputs and results")
            differences.compare(call, cotangents, call.gradients(variables, cotangents))
            # The next order is the first of the backward pass, in the cotangents as well.
            names = [*call.names, *[f"cotangent {number}" for number in range(len(cotangents))]]
            call = Call(call.pull_back, [variables, cotangents])
            call.names = [f"{name.removesuffix(f' (order {level})')} (order {level + 1})" for name in names]


@dataclass(frozen=True)
class Differences:
    step: float = STEP
    rtol: float = RTOL
    atol: float = ATOL
    probes: int = PROBES

    def compare(self, call: Call, cotangents: Sequence[Array], gradients: Sequence[Array]) -> None:
        """Require `gradients` to be those of `call`, which is only ever run forward."""
        __tracebackhide__ = True
        results = floats(call.values(doubled(call.variables)))
        if (narrow := [y.dtype for y in results if real_of(y.dtype) != np.float64]) and any(
            map(np.any, gradients)
        ):
            raise ArgumentError(
                f"float64 inputs gave {narrow[0]}, which is too coarse for central differences; "
                "keep the inputs' dtype, or compare gradients with PyTorch's"
            )
        source = np.random.default_rng(0)
        for number, (x, gradient) in enumerate(zip(call.variables, gradients, strict=True)):
            name = f"the gradient of {call.names[number]}"
            x, gradient = doubled([x, gradient])
            estimate = gradient.copy()
            for position in source.choice(x.size, min(x.size, self.probes), replace=False):
                direction = np.zeros(x.shape)
                direction.flat[position] = 1
                estimate.flat[position] = self._slope(call, cotangents, number, direction)
                if is_complex(x.dtype):
                    estimate.flat[position] += 1j * self._slope(call, cotangents, number, 1j * direction)
            assert_close(gradient, estimate, rtol=self.rtol, atol=self.atol, equal_nan=False, name=name)
            if x.size > self.probes:
                direction = uneven(source, x, 0.5, 1)
                # Each element may be off by its own tolerance, and independent errors add in quadrature.
                allowed = self.atol * math.sqrt(x.size) + self.rtol * float(np.linalg.norm(gradient))
                got, want = (
                    weighted([gradient], [direction]),
                    self._slope(call, cotangents, number, direction),
                )
                name += f" along a random direction (probes={x.size} finds the element)"
                assert_close(got, want, rtol=self.rtol, atol=allowed, equal_nan=False, name=name)

    def _slope(self, call: Call, cotangents: Sequence[Array], number: int, direction: Array) -> float:
        variables = doubled(call.variables)
        x = variables[number]
        # A step in proportion to large values survives rounding.
        step = self.step * np.abs(x[(direction != 0) & np.isfinite(x)]).min(initial=np.inf).clip(1, 1e12)
        ends = []
        for sign in (1, -1):
            variables[number] = np.asarray(x + sign * step * direction)
            ends.append(floats(call.values(variables)))
        slope = 0.0
        for g, after, before in zip(cotangents, *ends, strict=True):
            moved = after != before  # a result that stays infinite has not moved
            slope += float(weighted([after[moved] - before[moved]], doubled([g[moved]])))
        return float(slope / (2 * step))
