"""Dtype inference. An operator's inputs and results share one dtype, but for the exceptions here."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import treadle as tr
from treadle.compat._engine import DType, printable
from treadle.compat.mxnet._operators.custom import Custom
from treadle.compat.mxnet.base import MXNetError
from treadle.compat.mxnet.ndarray._files import DTYPES
from treadle.compat.mxnet.symbol._facts import Facts
from treadle.compat.mxnet.symbol._nodes import Node, Output, variables

_CODES = {str(code): np.dtype(dtype) for code, dtype in enumerate(DTYPES)}
_FIXED = dict.fromkeys(["shape_array", "size_array", "_contrib_index_array", "_histogram"], tr.int64)
_FIXED |= {"multi_all_finite": tr.float32, "multi_sum_sq": tr.float32, "_contrib_allclose": tr.uint8}
"""The dtypes of first results that never vary."""


def solve(heads: Sequence[Output], known: Mapping[str, Any]) -> Facts[DType]:
    return _DTypes({name: None if x is None else np.dtype(x) for name, x in known.items()}).solved(heads)


def assumed(heads: Sequence[Output], known: Mapping[str, Any]) -> Facts[DType]:
    """With float32 for the variables that nothing decides."""
    found = solve(heads, known)
    for variable in map(Output, variables(heads)):
        if found[variable] is None:
            found.learn(variable, tr.float32)
            found.solved(heads)
    return found


def _stated(node: Node) -> list[DType | None]:
    """For each result, the dtype that does not follow from the inputs."""
    given, name = node.arguments, node.definition.name
    dtype = _FIXED.get(name, given.get("dtype", given.get("out_dtype")))
    match name:
        case "Embedding":
            return [None]
        case "topk":
            return {"indices": [dtype], "both": [None, dtype]}.get(given["ret_typ"], [None])
    return [dtype, *[None] * (len(node.outputs()) - 1)]


class _DTypes(Facts[DType]):
    def declared(self, variable: Node) -> DType | None:
        return _CODES.get(variable.attributes.get("__dtype__", ""))

    def visit(self, node: Node) -> bool:
        definition, operands, results = node.definition, node.operands, node.outputs()
        if isinstance(definition, Custom):
            return self._ask(node, definition)
        if definition.name == "amp_multicast":
            known: list[Any] = [self[x] for x in operands]
            if done := all(x is not None for x in known):
                for result, x in zip(results, node.apply([tr.zeros(1, x) for x in known]), strict=False):
                    self.learn(result, x.dtype)
            return done
        if definition.name == "Embedding" and len(operands) > 1:
            self.learn(operands[1], node.arguments["dtype"])
            shared = operands[1:]
        else:
            shared = (operands[definition.alike] or operands[:1]) if definition.mixed else operands
        if len(found := {str(self[x]) for x in shared if self[x] is not None}) > 1:
            raise MXNetError(
                f"at {printable(node.name)}, the inputs are {' and '.join(sorted(found))}, but need one dtype"
            )
        stated = _stated(node)
        self.equate([*shared, *[x for x, dtype in zip(results, stated, strict=False) if dtype is None]])
        for result, dtype in zip(results, stated, strict=False):
            self.learn(result, dtype)
        if shared and (data := self[shared[0]]) is not None:
            wide = tr.result_type(data, tr.float32) if "moving_mean" in definition.inputs else data
            for position in node.implied_inputs().keys() & range(len(operands)):
                self.learn(operands[position], wide)
        return all(self[x] is not None for x in (*operands, *results))

    def _ask(self, node: Node, custom: Custom) -> bool:
        inputs = [self[x] for x in node.operands]
        if inputs and inputs[0] is None:
            return False
        operands, results = custom.dtypes([inputs[0] if x is None else x for x in inputs])
        for output, dtype in zip([*node.operands, *node.outputs()], operands + results, strict=False):
            self.learn(output, dtype)
        return True
