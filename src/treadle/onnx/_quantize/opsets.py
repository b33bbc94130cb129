"""Moving a model to a later opset."""

import functools
from collections.abc import Mapping

from onnx import ModelProto, NodeProto, helper, numpy_helper, version_converter

from treadle._errors import UnsupportedError
from treadle._storage import Array
from treadle.onnx._quantize.graphs import attribute, kind, retain, walk

_MOST_SHOWN = 64
"""Constants with more elements are not shapes or axes, so the converter needs only their types."""


def upgraded(model: ModelProto, weights: Mapping[str, Array], opset: int) -> ModelProto:
    """A model without initializers, at `opset` or later. The result may have some of its own."""
    old = next((x.version for x in model.opset_import if x.domain in ("", "ai.onnx")), opset)
    if old >= opset:
        return model
    shown = ModelProto()
    shown.CopyFrom(model)
    inputs = {x.name for x in model.graph.input}
    for name, array in weights.items():
        if array.size <= _MOST_SHOWN:
            shown.graph.initializer.append(numpy_helper.from_array(array, name))
        elif name not in inputs:
            code = helper.np_dtype_to_tensor_dtype(array.dtype)
            shown.graph.input.append(helper.make_tensor_value_info(name, code, array.shape))
    try:
        result = version_converter.convert_version(shown, opset)
    except Exception as error:  # its exceptions share no narrower base
        raise UnsupportedError(
            f"quantize: this needs opset {opset}, and onnx cannot convert the model from opset {old}; "
            f"export it again at opset {opset} or later. {error}"
        ) from None
    retain(result.graph.initializer, (x for x in result.graph.initializer if x.name not in weights))
    for field in "input", "output", "value_info":  # inferred shapes would hold it to the declared sizes
        retain(getattr(result.graph, field), getattr(model.graph, field))
    if old < 11:
        for graph in list(walk(result.graph)):
            retain(graph.node, (new for node in graph.node for new in _resizing_as_before(node, old)))
    return result


def _resizing_as_before(node: NodeProto, opset: int) -> list[NodeProto]:
    """The defaults of Resize changed in opset 11, which the converter overlooks."""
    if kind(node) != "Resize":
        return [node]
    (x, _, scales), (y,), mode = node.input[:3], node.output, attribute(node, "mode", b"nearest")
    resize = functools.partial(
        helper.make_node, "Resize", mode=mode, coordinate_transformation_mode="asymmetric"
    )
    if opset < 10 or mode != b"nearest":
        return [resize([x, "", scales], [y], node.name, nearest_mode="floor")]
    # Opset 10 rounds up along the axes that shrink, and down along those that grow.
    one, down, up, shrunk = (f"{y}@{role}" for role in ("one", "down", "up", "shrunk"))
    return [
        helper.make_node("Constant", [], [one], value_float=1.0),
        helper.make_node("Min", [scales, one], [down]),
        helper.make_node("Max", [scales, one], [up]),
        resize([x, "", down], [shrunk], nearest_mode="ceil"),
        resize([shrunk, "", up], [y], node.name, nearest_mode="floor"),
    ]
