"""Export: trace with symbolic sizes, lower, prove the graph general, spell it in ONNX, and write it down."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from treadle._errors import ArgumentTypeError
from treadle._tensor.functions.calls import explained
from treadle.onnx._export.exporter import Exporter
from treadle.onnx._export.files import save
from treadle.onnx._export.signature import DynamicAxes
from treadle.onnx._export.subject import Subject

__all__ = ["export"]


@explained
def export(
    module: Callable[..., Any],
    example_args: Any,
    path: str | os.PathLike[str],
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    dynamic_axes: DynamicAxes | None = None,
) -> None:
    """Save what a module, or any function of tensors, computes in eval mode as an ONNX model.

    `example_args` is a tensor or a tuple of arguments, of which a last dict holds the keywords.
    `dynamic_axes` is like `{"x": {0: "batch"}}` or `{"x": [0]}`. If one graph cannot serve every size
    of those axes, or ONNX lacks an operation, this raises and leaves `path` as it was.
    """
    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"export: path must be a str or a Path, not {type(path).__name__}")
    exporter = Exporter(Subject(module, example_args), input_names, output_names, dynamic_axes)
    save(*exporter.export(), path)
