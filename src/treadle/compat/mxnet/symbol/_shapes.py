"""Shape inference. Operators have no rules for it: they are tried on tensors that have no values.

A size that is not known is tried with two numbers. Sizes of the result that differ depend on it, and where
such a size is known from elsewhere, the line through the two trials gives the unknown one.
"""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import treadle as tr
from treadle import TraceError, TreadleError
from treadle.compat._engine import (
    ArgumentTypeError,
    Shape,
    changed,
    limits,
    placeholder,
    printable,
    without_values,
)
from treadle.compat.mxnet._modes import TRAINS, is_np_shape
from treadle.compat.mxnet._operators.custom import Custom
from treadle.compat.mxnet.base import MisfitError, integer_types
from treadle.compat.mxnet.symbol._facts import Facts
from treadle.compat.mxnet.symbol._nodes import ALIKE, Node, Output

Sizes = tuple[int | None, ...]

_TRIALS = 240, 480
"""They divide into most numbers of groups, heads and strides."""
_CONSTANTS = {"_full", "_ones", "_zeros", "_zeros_without_dtype"}


def read(shape: Any) -> Sizes | None:
    """From MXNet's notation for what is not known."""
    if shape is None:
        return None
    if not isinstance(shape, tuple | list) or not all(isinstance(x, integer_types) for x in shape):
        raise ArgumentTypeError(f"a shape is a tuple of integers, not {shape!r}")
    least = 0 if is_np_shape() else 1
    return tuple(int(x) if x >= least else None for x in shape) if shape or not least else None


def written(sizes: Sizes | None) -> Shape | None:
    """In MXNet's notation for what is not known."""
    if is_np_shape():
        return None if sizes is None else tuple(-1 if x is None else x for x in sizes)
    return tuple(x or 0 for x in sizes or ())


def whole(sizes: Any) -> Shape | None:
    return None if sizes is None or None in sizes else sizes


def undecided(name: str) -> MisfitError:
    return MisfitError(f"the shape of {printable(name)!r} cannot be inferred; state it in full")


def is_open(node: Node) -> bool:
    """Whether it is a constant whose shape is left to inference."""
    if node.operator in _CONSTANTS:
        return whole(read(node.arguments["shape"])) is None
    return node.operator == "_arange" and node.arguments["infer_range"] and node.arguments["stop"] is None


def solve(heads: Sequence[Output], known: Mapping[str, Sizes | None]) -> Facts[Sizes]:
    with changed(TRAINS, False):
        return _Shapes(known).solved(heads)


def _filled(sizes: Sizes, trial: int, axis: int | None = None) -> Shape:
    """With `trial` for the unknown sizes, or only for the one on `axis`."""
    return tuple(
        (trial if axis in (None, place) else _TRIALS[0]) if x is None else x for place, x in enumerate(sizes)
    )


def _common(first: Shape, second: Shape) -> Sizes | None:
    return (
        tuple(a if a == b else None for a, b in zip(first, second, strict=True))
        if len(first) == len(second)
        else None
    )


class _Shapes(Facts[Sizes]):
    def __init__(self, known: Mapping[str, Sizes | None]) -> None:
        super().__init__(known)
        self._tried: dict[Any, list[Shape]] = {}
        """An unrolled network repeats a few nodes."""

    def declared(self, variable: Node) -> Sizes | None:
        text = variable.attributes.get("__shape__")
        sizes = None if text is None else tuple(map(int, re.findall(r"-?\d{1,20}", text)))
        return read(sizes) if sizes is None or 0 not in sizes else tuple(x if x > 0 else None for x in sizes)

    def merged(self, old: Sizes, new: Sizes) -> Sizes:
        return (
            tuple(b if a is None else a for a, b in zip(old, new, strict=True))
            if len(old) == len(new)
            else old
        )

    def is_whole(self, fact: Sizes | None) -> bool:
        return whole(fact) is not None

    def row(self, fact: Sizes | None) -> Sizes | None:
        return None if fact is None else fact[1:] or (() if is_np_shape() else (1,))

    def stack(self, fact: Sizes | None, loop: Node) -> Sizes | None:
        turns = loop.arguments.get("max_iterations", (self[loop.operands[0]] or (None,))[0])
        return None if fact is None else (turns, *fact)

    def visit(self, node: Node) -> bool:
        definition, operands = node.definition, node.operands
        if is_open(node):
            self.learn(Output(node), read(node.arguments.get("shape", (-1,))))
            return True
        if isinstance(definition, Custom):
            return self._ask(node, definition)
        self.equate([*operands[definition.alike], Output(node)])
        if ALIKE in node.attributes:
            self.equate(operands)
        if operands and (data := self[operands[0]]) is not None:
            for position, rule in node.implied_inputs().items():
                if position < len(operands):
                    self.learn(operands[position], self._implied(node, rule, data))
        inputs: list[Any] = [self[x] for x in operands]
        if None in inputs:
            return False
        if (
            definition.name == "Reshape"
            and inputs[0].count(None) == 1
            and (shape := whole(self[Output(node)]))
        ):
            inputs[0] = _filled(inputs[0], math.prod(shape) // max(math.prod(_filled(inputs[0], 1)), 1))
            self.learn(operands[0], inputs[0])
        if all(map(self.is_whole, inputs)):
            with suppress(TraceError):  # the result's shape depends on data
                self._settle(node, self._try(node, inputs))
            return True
        with suppress(TreadleError):  # the trial numbers do not suit it
            first, second = (self._try(node, [_filled(x, trial) for x in inputs]) for trial in _TRIALS)
            for number, pair in enumerate(zip(first, second, strict=True)):
                self.learn(Output(node, number), _common(*pair))
            for axis in range(max(map(len, inputs))):
                self._solve_backward(node, inputs, axis, first)
        return False

    def _implied(self, node: Node, rule: Callable[[Shape], Shape], data: Sizes) -> Sizes | None:
        try:
            return _common(*[rule(_filled(data, trial)) or (1,) for trial in _TRIALS])
        except (IndexError, ZeroDivisionError):
            raise MisfitError(
                f"{printable(node.name)}: {node.operator} cannot take an input of shape {written(data)}"
            ) from None

    def _try(self, node: Node, inputs: list[Shape]) -> list[Shape]:
        key = node.operator, *node.attributes.items(), *inputs
        if key not in self._tried:
            for shape in inputs:
                limits.check_shape(f"at {printable(node.name)}, an input", shape)
            fixed = (
                {"sample_ratio": 1} if node.operator == "_contrib_ROIAlign" else {}
            )  # or it reads the boxes
            results = without_values(
                lambda: node.apply([placeholder(x, tr.float32) for x in inputs], **fixed)
            )
            self._tried[key] = [x.shape for x in results]
        return self._tried[key]

    def _settle(self, node: Node, shapes: Sequence[Shape]) -> None:
        for number, shape in enumerate(shapes):
            self.learn(Output(node, number), shape)
            if (wanted := self[Output(node, number)]) != shape:
                raise MisfitError(
                    f"{printable(node.name)} gives shape {shape}, but {written(wanted)} is needed"
                )

    def _solve_backward(self, node: Node, inputs: list[Sizes], axis: int, first: list[Shape]) -> None:
        unknown = [number for number, x in enumerate(inputs) if x[axis : axis + 1] == (None,)]
        if not unknown:
            return
        second = self._try(node, [_filled(x, _TRIALS[1], axis) for x in inputs])
        step = _TRIALS[1] - _TRIALS[0]
        for number, (low, high) in enumerate(zip(first, second, strict=True)):
            for a, b, wanted in zip(low, high, self[Output(node, number)] or (), strict=False):
                # A stride leaves several answers, and so does a sum of unknown sizes.
                exact = b - a == step or (len(unknown) == 1 and a * _TRIALS[1] == b * _TRIALS[0])
                if wanted is None or a == b or not exact or (b - a < step and "stride" in node.arguments):
                    continue
                offset, rest = divmod((wanted - a) * step, b - a)
                for position in unknown if not rest and _TRIALS[0] + offset > 0 else ():
                    size = _TRIALS[0] + offset
                    sizes = tuple(size if place == axis else None for place in range(len(inputs[position])))
                    self.learn(node.operands[position], sizes)

    def _ask(self, node: Node, custom: Custom) -> bool:
        """A user's rule may fill in some inputs, and may fail for lack of others."""
        inputs = [self[x] for x in node.operands]
        done = all(map(self.is_whole, inputs[: custom.count]))
        if done or self.is_whole(inputs[0]):
            with suppress(*[] if done else [TreadleError]):
                operands, results = custom.shapes([written(x) or () for x in inputs])
                for output, shape in zip([*node.operands, *node.outputs()], operands + results, strict=False):
                    self.learn(output, read(shape))
        return done
