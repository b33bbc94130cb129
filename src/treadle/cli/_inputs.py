"""A model's inputs, from files, from the command line, or made up."""

import os
import re
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from treadle._errors import ArgumentError, DTypeError, FormatError
from treadle._graph import dtypes
from treadle._graph.node import Shape
from treadle._storage import Array
from treadle._tensor.files import load
from treadle._tensor.files.writing import stored_buffer
from treadle._tensor.tensor import Tensor
from treadle.cli._literals import read_literal
from treadle.onnx._feeds import check_shape, describe
from treadle.onnx._files import read_tensor
from treadle.onnx._interpreter import inputs_read
from treadle.onnx._model import Declaration, Graph
from treadle.onnx._strings import STRING


def read_inputs(graph: Graph, arguments: Sequence[str]) -> dict[str, Array]:
    """The inputs that are given."""
    return _with_shapes(graph, arguments, [])[0]


def _with_shapes(
    graph: Graph, arguments: Sequence[str], options: Sequence[str]
) -> tuple[dict[str, Array], dict[str, Shape | None]]:
    """The inputs that are given, and the shapes of the rest. A lone number fills its input's shape."""
    given: dict[str, Array] = {}
    numbers: dict[str, Array] = {}
    for argument in arguments:
        written = _written(graph, argument)
        for name, array in (written or _read(graph, argument)).items():
            if name in given or name in numbers:
                raise ArgumentError(f"input {name!r} is given twice")
            (numbers if written and isinstance(array, np.ndarray) and not array.ndim else given)[name] = array
    shapes = choose_shapes(graph, options, given, also=numbers)
    for name, number in numbers.items():
        try:
            given[name] = np.full(shapes.pop(name) or (), number)
        except ValueError as error:
            raise ArgumentError(f"cannot fill input {name!r}: {error}") from None
    return given, shapes


def _written(graph: Graph, argument: str) -> dict[str, Array]:
    """The input that the argument itself holds, unless a file has that text for its name."""
    name, text = split_input(graph, argument)
    if name is None or os.path.isfile(text):
        return {}
    array = read_literal(next(x for x in graph.inputs if x.name == name), text)
    return {} if array is None else {name: array}


def split_input(graph: Graph, argument: str) -> tuple[str | None, str]:
    """The name, if there is one, and the path. Both may hold "=", so the model's own names decide."""
    name = max((x.name for x in graph.inputs if argument.startswith(f"{x.name}=")), key=len, default=None)
    return name, os.path.expanduser(argument if name is None else argument[len(name) + 1 :])


def holds_proto(path: str) -> bool:
    return path.lower().endswith(".pb")


def _read(graph: Graph, argument: str) -> dict[str, Array]:
    name, path = split_input(graph, argument)
    required = [x.name for x in graph.required_inputs]
    try:
        arrays = _arrays(path, any(x.dtype == STRING for x in graph.inputs))
    except FileNotFoundError:
        if name is None and "=" in argument:
            raise ArgumentError(
                f"{argument!r} is neither a file nor NAME=FILE or NAME=VALUE for one of {required}"
            ) from None
        raise
    known = [x.name for x in graph.inputs]
    unnamed = list(arrays) in ([""], ["arr_0"]) and arrays.keys().isdisjoint(known)  # as by savez(path, x)
    if name is None and not unnamed:
        if unknown := [key for key in arrays if key not in known]:
            raise ArgumentError(
                f"input not found: {path!r} holds {unknown}, but the model takes {required}; "
                f"to take one input from it, write NAME={path}"
            )
        return arrays
    if name is None and len(required) != 1:
        raise ArgumentError(f"the model takes {required}, so say which {path!r} is, as NAME={path}")
    name = name or required[0]
    if name not in arrays and len(arrays) != 1:
        raise ArgumentError(f"{path!r} holds {list(arrays)}, but not {name!r}")
    return {name: arrays[name if name in arrays else next(iter(arrays))]}


def _arrays(path: str, with_strings: bool) -> dict[str, Array]:
    if holds_proto(path):
        return dict([read_tensor(Path(path))])
    try:
        content = load(path)
    except DTypeError:
        if not with_strings or not path.lower().endswith((".npy", ".npz")):
            raise
        return _with_strings(path)
    arrays = content if isinstance(content, dict) else {"": content}
    if not all(isinstance(name, str) and isinstance(x, Tensor) for name, x in arrays.items()):
        raise ArgumentError(f"{path!r} must hold one tensor, or a dict of tensors by name")
    return {name: stored_buffer(x).array for name, x in arrays.items()}


def _with_strings(path: str) -> dict[str, Array]:
    """No tensor holds those, so NumPy reads them."""
    try:
        if isinstance(content := np.load(path, allow_pickle=False), np.ndarray):
            return {"": content}
        with content:
            return dict(content)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FormatError(f"cannot read {path!r}: {error}") from None


def choose_shapes(
    graph: Graph, options: Sequence[str], feeds: Mapping[str, Array], also: Collection[str] = ()
) -> dict[str, Shape | None]:
    """A shape for each input that is needed or in `also`, and is not in `feeds`.

    It comes from `--shape` or from the inputs given, and otherwise has ones.
    """
    declared = {x.name: x for x in graph.required_inputs}
    labels = {size for x in declared.values() for size in x.shape or () if isinstance(size, str)}
    shapes = {name: np.shape(x) for name, x in feeds.items()}
    sizes: dict[object, int] = {}
    for name, shape in map(parse_shape, options):
        if name in feeds:
            raise ArgumentError(f"--shape: input {name!r} already has the shape of what was given")
        if name in declared:
            check_shape(declared[name], shape, exact=False)
            shapes[name] = shape
        elif name in labels and len(shape) == 1:
            sizes[name] = shape[0]
        else:
            raise ArgumentError(
                f"--shape: expected a shape for one of the inputs {list(declared)}, or one size for one of "
                f"the dynamic axes {sorted(labels)}, but got {list(shape)} for {name!r}"
            )
    for name in declared.keys() & shapes:
        sizes = dict(zip(declared[name].shape or (), shapes[name], strict=False)) | sizes

    def fill(shape: Sequence[int | str | None] | None) -> Shape | None:
        if shape is None:
            return None
        return tuple(size if isinstance(size, int) else sizes.get(size, 1) if size else 1 for size in shape)

    wanted = [*inputs_read(graph), *(x for x in graph.inputs if x.name in also)]
    return {x.name: shapes.get(x.name, fill(x.shape)) for x in wanted if x.name not in feeds}


def parse_shape(option: str) -> tuple[str, Shape]:
    match = re.fullmatch(r"(.+)=[(\[]?(\d{1,12}(?:(?:, *|x)\d{1,12})*)?,?[)\]]?", option, re.DOTALL)
    if not match:
        raise ArgumentError(f"--shape: expected something like x=1,3,224,224 or batch=8, not {option!r}")
    return match[1], tuple(map(int, re.findall(r"\d+", match[2] or "")))


def complete_inputs(graph: Graph, arguments: Sequence[str], options: Sequence[str]) -> dict[str, Array]:
    """The inputs that are given, and made-up ones for the rest."""
    feeds, shapes = _with_shapes(graph, arguments, options)
    generator = np.random.default_rng(0)
    for declared in graph.inputs:
        if declared.name in shapes and "optional" not in declared.containers:
            feeds[declared.name] = _make_up(replace(declared, shape=shapes[declared.name]), generator)
    return feeds


def _make_up(declared: Declaration, generator: np.random.Generator) -> Array:
    """Normal noise for floats, a word for strings, and otherwise ones, which suit masks, ids and counts."""
    if declared.containers == ("map",):
        raise ArgumentError(
            f"""input {describe(declared)} needs a value, as in '{declared.name}={{"key": 1}}'"""
        )
    if declared.containers:
        raise ArgumentError(f"input {describe(declared)} is not a tensor, so feed it through tr.Runner")
    if declared.shape is None:
        raise ArgumentError(f"input {describe(declared)} has no declared shape; give a file or --shape")
    dtype = dtypes.float32 if declared.dtype is None else declared.dtype
    shape = [size for size in declared.shape if isinstance(size, int)]
    try:
        return (
            generator.standard_normal(shape).astype(dtype)
            if "float" in dtype.name
            else np.full(shape, "text" if dtype == STRING else 1, dtype)
        )
    except ValueError as error:
        raise ArgumentError(f"cannot make up input {describe(declared)}: {error}") from None
