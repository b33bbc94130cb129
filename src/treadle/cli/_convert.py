"""`treadle convert`."""

import importlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from treadle._errors import ArgumentError, printable
from treadle._graph.dtypes import DType, as_dtype, float32
from treadle._tensor.files.paths import check_target
from treadle._tensor.functions import zeros
from treadle._tensor.tensor import Tensor
from treadle.cli._inputs import parse_shape
from treadle.cli._inspect import declaration_data, declaration_table
from treadle.cli._output import Report, lines, some
from treadle.cli._weights import convert_weights
from treadle.onnx import export
from treadle.onnx._export.files import data_path_of
from treadle.onnx._export.paths import NotGeneralError
from treadle.onnx._loading import load_outline


def convert(
    source: Path,
    weights: Path | None,
    target: Path,
    shapes: Sequence[str],
    dtypes: Sequence[str],
    static: bool,
    key: str | None,
) -> Report:
    if target.suffix.lower() == ".safetensors":
        if weights is not None:
            raise ArgumentError(
                "converting to safetensors takes one file; for shards, give their .index.json"
            )
        if shapes or dtypes or static:
            raise ArgumentError("--shape, --dtype and --static describe a graph, and safetensors holds none")
        return convert_weights(source, target, key)
    if weights is None:
        raise ArgumentError(
            f"an ONNX model needs a graph and its weights; to convert weights alone, {target} must end in "
            ".safetensors"
        )
    if key is not None:
        raise ArgumentError("--key chooses a part of a checkpoint, and is only for converting to safetensors")
    return _convert_graph(source, weights, target, shapes, dtypes, static)


def _convert_graph(
    graph: Path, weights: Path, target: Path, shapes: Sequence[str], dtypes: Sequence[str], static: bool
) -> Report:
    if graph.suffix.lower() == ".params" or weights.suffix.lower() == ".json":
        raise ArgumentError(f"the graph comes first, and then the weights: {weights} {graph}")
    for written_path in target, data_path_of(target):
        check_target("--save", written_path, (graph, weights))
    library = "mxnet" if graph.suffix.lower() == ".json" or weights.suffix.lower() == ".params" else "caffe2"
    reader = importlib.import_module(f"treadle.compat.{library}._convert")
    function, inputs, outputs = reader.load_function(graph, weights)
    examples = _examples(inputs, shapes, dtypes)
    batch = examples[0].shape[:1] if examples and not static else ()
    axes = {
        name: {0: "batch"} for name, x in zip(inputs, examples, strict=True) if batch == x.shape[:1] != ()
    }
    try:
        export(function, examples, target, inputs, _distinct(outputs, inputs), axes)
    except NotGeneralError as error:
        raise NotGeneralError(f"{error}\n--static converts it for this batch size alone") from None
    written = load_outline(target).graph
    ends = {"input": written.required_inputs, "output": written.outputs}
    return Report(
        {f"{kind}s": list(map(declaration_data, values)) for kind, values in ends.items()}
        | {"saved": str(target)},
        [*(declaration_table(kind, values) for kind, values in ends.items()), lines(f"Saved to {target}")],
    )


def _examples(
    inputs: Sequence[str], shape_options: Sequence[str], dtype_options: Sequence[str]
) -> list[Tensor]:
    shapes, dtypes = dict(map(parse_shape, shape_options)), dict(map(_parse_dtype, dtype_options))
    if unknown := [name for name in (*shapes, *dtypes) if name not in inputs]:
        raise ArgumentError(f"the graph has no input {unknown[0]!r}; its inputs are {list(inputs)}")
    if missing := [name for name in inputs if name not in shapes]:
        raise ArgumentError(
            f"neither the weights nor --shape give {printable(some(missing))}; "
            f"each input needs a shape, as in --shape {printable(missing[0])}=1,3,224,224"
        )
    return [zeros(shapes[name], dtype=dtypes.get(name, float32)) for name in inputs]


def _parse_dtype(option: str) -> tuple[str, DType]:
    name, _, dtype = option.rpartition("=")
    if not name:
        raise ArgumentError(f"--dtype: expected something like ids=int64, not {option!r}")
    return name, as_dtype(dtype)


def _distinct(outputs: Iterable[str], inputs: Sequence[str]) -> list[str]:
    """A graph may list an output twice, or write it over an input, but ONNX gives each its own name."""
    taken = dict.fromkeys(inputs)
    for name in outputs:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)[len(inputs) :]
