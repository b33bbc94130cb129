"""Folding batch normalization into the convolution before it."""

import numpy as np
from onnx import NodeProto

from treadle.onnx._quantize.draft import Draft
from treadle.onnx._quantize.graphs import attribute, kind, operand, retain, uses


def fold_batch_norms(draft: Draft) -> None:
    counts, kept = uses(draft.graph), []
    convolutions = {
        x.output[0]: x for x in draft.graph.node if kind(x) == "Conv" and counts[x.output[0]] == 1
    }
    for node in draft.graph.node:
        is_norm = kind(node) == "BatchNormalization" and not attribute(node, "training_mode", 0)
        foldable = is_norm and not any(node.output[1:]) and node.input[0] in convolutions
        if not (foldable and _fold(draft, convolutions[node.input[0]], node)):
            kept.append(node)
    retain(draft.graph.node, kept)


def _fold(draft: Draft, convolution: NodeProto, norm: NodeProto) -> bool:
    names = [convolution.input[1], *norm.input[1:], *filter(None, [operand(convolution, 2)])]
    arrays = [array for name in names if (array := draft.floats(name)) is not None]
    if len(arrays) < len(names) or any(x.shape != arrays[0].shape[:1] for x in arrays[1:]):
        return False
    weight, gain, shift, mean, variance, *bias = (x.astype(np.float64) for x in arrays)
    factor = gain / np.sqrt(variance + attribute(norm, "epsilon", 1e-5))
    folded = (weight.T * factor).T, (sum(bias) - mean) * factor + shift
    convolution.input[1:] = [
        draft.add(f"{name}@folded", x.astype(arrays[0].dtype, order="C"))
        for name, x in zip((names[0], norm.input[2]), folded, strict=True)
    ]
    convolution.output[0] = norm.output[0]
    return True
