"""Which of its classes onnxruntime raises, where Treadle raises a given error."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import onnx

from treadle._errors import (
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    DTypeError,
    FormatError,
    MissingFileError,
    ShapeError,
    TreadleError,
    UnsupportedError,
)
from treadle.compat.onnxruntime import _exceptions as theirs
from treadle.compat.onnxruntime._exceptions import recast
from treadle.onnx._feeds import REDECLARE
from treadle.onnx._model import Graph, Node
from treadle.onnx._operators import registry

_STANDARD_DOMAINS = ("", "ai.onnx.ml")
_NODE = re.compile(r"node (?:'.*?'|\".*?\") \(([\w.]+)\)")
_CHECKS_ITS_INPUTS = """
    BatchNormalization ConvTranspose CumSum DepthToSpace Det Einsum Expand EyeLike GRU Gather GatherElements
    GatherND Gemm InstanceNormalization LSTM LayerNormalization OneHot RMSNormalization RNN Range
    RotaryEmbedding Scatter ScatterElements ScatterND SequenceAt SequenceErase SequenceInsert SpaceToDepth
    Split StringNormalizer TfIdfVectorizer Tile Transpose"""
"""onnxruntime's kernels for these, and for those of other domains, mostly answer misfit inputs with
InvalidArgument. The others just Fail, but for the mistakes below."""
_FEED_ERRORS = ArgumentError, ArgumentTypeError, DTypeError, ShapeError
_CHECKS_ONLY = {"Conv": "a window of", "Slice": "may not hold 0"}


def of_reading(error: TreadleError) -> TreadleError:
    """The source gave no ModelProto."""
    if isinstance(error, ArgumentTypeError):
        return error
    if isinstance(error, MissingFileError):
        return recast(error, theirs.NoSuchFile)
    empty = str(error).endswith("the data is empty")
    return recast(error, theirs.InvalidArgument if empty else theirs.InvalidProtobuf)


def of_structure(error: TreadleError, graph: onnx.GraphProto) -> TreadleError:
    """The ModelProto does not make a graph."""
    if str(error).startswith("variable not found"):
        given: list[Any] = [*graph.input, *graph.initializer, *[x.values for x in graph.sparse_initializer]]
        made = {name for node in graph.node for name in node.output} | {x.name for x in given}
        if made >= {x.name for x in graph.output}:
            return recast(error, theirs.InvalidArgument)
    return recast(error, theirs.Fail)


def of_operators(error: TreadleError, graph: Graph) -> TreadleError:
    """The graph cannot be made ready to run."""
    if isinstance(error, FormatError):
        return recast(error, theirs.Fail if "cannot be built" in str(error) else theirs.InvalidGraph)
    if not isinstance(error, UnsupportedError):  # such as an output that is not found
        return recast(error, theirs.InvalidArgument)
    kinds = {_fault(node) for node in _nodes(graph) if not node.body}
    found = (kind for kind in (theirs.InvalidGraph, theirs.Fail) if kind in kinds)
    return recast(error, next(found, theirs.NotImplemented))


def _fault(node: Node) -> type[TreadleError] | None:
    domain, _, name = node.operator.rpartition(".")
    known = registry.find(node.operator, node.opset)
    if domain not in _STANDARD_DOMAINS:
        return None if known else theirs.Fail
    if not (name.isascii() and 0 < node.opset < 1 << 31 and onnx.defs.has(name, node.opset, domain)):
        return None if known else theirs.InvalidGraph
    allowed = onnx.defs.get_schema(name, node.opset, domain).attributes
    return None if node.attributes.keys() <= allowed.keys() else theirs.InvalidGraph


def _nodes(graph: Graph) -> Iterator[Node]:
    return (node for inner in graph.walk() for node in inner.nodes)


def missing_inputs(graph: Graph, feeds: Mapping[str, Any]) -> ArgumentError | None:
    """This alone is checked in onnxruntime's Python, and so is a plain ValueError."""
    needed = [x.name for x in graph.required_inputs if "optional" not in x.containers]
    if missing := [name for name in needed if name not in feeds]:
        return ArgumentError(f"Required inputs ({missing}) are missing from input feed ({[*feeds]}).")
    return None


def of_running(error: TreadleError, graph: Graph, feeds: Mapping[str, Any]) -> TreadleError:
    message = str(error).removesuffix(REDECLARE)  # a session has no such argument
    if isinstance(error, theirs.Status):
        return error
    if isinstance(error, UnsupportedError):
        return recast(error, theirs.NotImplemented)
    if operators := _NODE.findall(message):
        name = operators[-1]  # the innermost
        checked = name in _CHECKS_ITS_INPUTS.split() or "." in name
        checked |= name in _CHECKS_ONLY and _CHECKS_ONLY[name] in message
        return recast(error, theirs.InvalidArgument if checked else theirs.Fail)
    if isinstance(error, BoundsError):  # from a kernel, which does not know its node
        indexing = {x.operator for x in _nodes(graph) if x.operator.startswith(("Gather", "Scatter"))}
        return recast(error, theirs.Fail if indexing == {"GatherElements"} else theirs.InvalidArgument)
    if not isinstance(error, _FEED_ERRORS) or message.startswith("Div or Mod"):
        return recast(error, theirs.Fail)
    if "not found" in message and (missing := missing_inputs(graph, feeds)):
        return missing
    for name, feed in feeds.items():
        if message.startswith(f"input {name!r} ") and not isinstance(feed, np.ndarray):
            return recast(error, theirs.Fail if feed is None else theirs.CallError)
    misfit = isinstance(error, DTypeError | ShapeError)
    return theirs.InvalidArgument._saying(message) if misfit else recast(error, theirs.InvalidArgument)
