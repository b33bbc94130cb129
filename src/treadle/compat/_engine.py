"""All that the MXNet, Caffe2 and `layers` front ends may use beyond Treadle's public API.

`make lint` holds them to it. Add a name only where no public call does the job.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from treadle import Tensor, astype, zeros_like
from treadle import _limits as limits
from treadle._errors import (
    MISFITS,
    ArgumentError,
    ArgumentTypeError,
    BoundsError,
    DTypeError,
    FileError,
    GradientError,
    MissingFileError,
    ShapeError,
    SpellingError,
    UnsupportedError,
    out_of_memory,
    printable,
)
from treadle._graph import node, sizes
from treadle._graph.dtypes import DType
from treadle._graph.node import Shape
from treadle._graph.walk import topological
from treadle._graph.windows import Window
from treadle._schema import Dialect, Reader, Schema
from treadle._storage import Array, Buffer
from treadle._tensor import evaluation, staging, tape, tracing, trees, views
from treadle._tensor.conversion import asarray as operand
from treadle._tensor.devices import ANY, beside, choose_device
from treadle._tensor.entries import Entry, Leaf
from treadle._tensor.files.atomic import replacing
from treadle._tensor.files.contents import contents, node_at, section
from treadle._tensor.files.paths import PathLike, as_path, reporting
from treadle._tensor.functions.arguments import as_axes, as_axis
from treadle._tensor.functions.calls import explain_functions, explained
from treadle._tensor.functions.indexing import as_index
from treadle._tensor.functions.primitives import widened
from treadle._tensor.modes import RECORDING, changed
from treadle._tensor.neural import (
    arithmetic,
    attention,
    blocks,
    linear,
    normalization,
    pooling,
    recurrent,
    regions,
    resize,
    tables,
    updates,
    windows,
)
from treadle._tensor.neural.common import along, rounded_once, weigh
from treadle._tensor.replay import Replayed
from treadle._tensor.shape_arithmetic import scaled
from treadle._tensor.staging import Staged
from treadle.random._order import choose

# fmt: off
__all__ = [  # noqa: RUF022
    # Errors, and checks of arguments
    "ArgumentError", "ArgumentTypeError", "BoundsError", "DTypeError", "FileError", "GradientError",
    "MissingFileError", "ShapeError", "SpellingError", "UnsupportedError", "MISFITS", "out_of_memory",
    "printable", "as_axes", "as_axis", "as_index", "explain_functions", "explained", "limits",
    # Types, and the binding of operators
    "Array", "DType", "PathLike", "Shape", "Window", "Dialect", "Reader", "Schema",
    # Layers in a more general form than `nn.functional` has, which ONNX's operators share
    "arithmetic", "attention", "blocks", "linear", "normalization", "pooling", "recurrent", "regions",
    "resize", "tables", "updates", "windows", "along", "choose", "rounded_once", "weigh", "widened",
    # Traces, sizes, views and devices
    "Replayed", "Staged", "changed", "scaled", "sizes", "tracing", "trees", "views", "beside",
    "choose_device", "operand",
    # Files
    "as_path", "contents", "replacing", "reporting", "section",
]
# fmt: on


def recording(active: bool) -> AbstractContextManager[None]:
    """Unlike `no_grad`, this can also turn the tape on."""
    return changed(RECORDING, active)


def is_taped(*operands: Any) -> bool:
    return RECORDING.get() and any(isinstance(x, Tensor) and x.requires_grad for x in operands)


def has_history(x: Tensor, unspent: bool = False) -> bool:
    """Whether `x` is on the tape, and with `unspent`, whether a gradient can still pass through it."""
    source = x._local()._source()
    return source is not None and not (unspent and source.spent)


def keep_on_tape(result: Tensor, inputs: Sequence[Tensor]) -> None:
    """Record a result that has no derivative, as one whose gradient is zero."""
    if not result.requires_grad and any(parents := [x._local()._source() for x in inputs]):
        result._entry = Entry(parents, lambda gradient: [None] * len(inputs))


def watch(leaf: Tensor, wanted: bool) -> None:
    """Set `requires_grad`, even on integers."""
    leaf._requires_grad = wanted


def standing_for(value: Tensor, source: Tensor) -> Tensor:
    """`value`, whose gradient is cast and passed to `source`. Either may hold integers."""
    value, parent, dtype = value._local(), source._local()._source(), source.dtype
    if parent is None or not RECORDING.get():
        return value
    return Tensor(value._node, value.device, Entry([parent], lambda gradient: [astype(gradient, dtype)]))


def leaf_gradients(seeded: Sequence[tuple[Tensor, Tensor]], retain: bool) -> Mapping[Tensor, Tensor]:
    """From heads with their gradients, that of each leaf under them: zero if no derivative reaches it."""
    seeds: dict[Entry, Tensor] = {}
    for head, seed in seeded:
        source = head._local()._source()
        assert source is not None
        seeds[source] = tape.add(seeds.get(source), seed)
    order = topological(seeds)
    found = tape.gradients(seeds, order)
    for entry in order:
        if isinstance(entry, Leaf) and entry.tensor not in found:
            found[entry.tensor] = zeros_like(entry.tensor)
        if not retain:
            entry.free()
    return found


def as_subclass(kind: Callable[..., Any], x: Tensor) -> Any:
    """A handle of another class, off the tape. Writes still pass between it and the views of `x`."""
    former = x._local()
    handle = kind(former._node, former.device)
    return views.share(handle, former, (), detach=True) if views.is_shared(former) else handle


def version(x: Tensor) -> object:
    """An object that stays the same one until `x` is written."""
    return x._local()._node


def placeholder(shape: Shape, dtype: DType) -> Tensor:
    """A tensor with no value, for `without_values`."""
    return Tensor(node.placeholder(shape, dtype), ANY)


def without_values(function: Callable[[], list[Tensor]]) -> Sequence[Tensor]:
    """Its results, of which only the shapes and dtypes are worked out."""
    return list(staging.record(function, [], tracing.Trace()))


def tensor_at(where: str, data: Array, start: int, shape: Shape, dtype: DType) -> Tensor:
    """Values that lie in a file's `contents`, and stay there if kernels can read them."""
    return Tensor(node_at(where, data, start, shape, dtype), choose_device(None))


def writable_copy(x: Tensor) -> Array:
    """One that exceeds the memory limit is backed by a file."""
    return x.numpy().copy() if tracing.is_tracing() else evaluation.writable_array(x._local()._node, x.device)


def budgeted_copy(array: Array) -> Array:
    """In native byte order, and counted against the memory limit."""
    return Buffer.copy_of(array, array.dtype.newbyteorder("=")).array
