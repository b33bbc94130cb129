"""Hypothesis strategies and checks for operators. It needs the extra: `pip install treadle[testing]`.

As in Caffe2, importing it loads the profile that CAFFE2_HYPOTHESIS_PROFILE names, or "dev".
"""

import functools
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from treadle.compat._engine import Array
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2._program import REFERENCE
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python import workspace
from treadle.compat.caffe2.python._checks import HypothesisTestCase, outputs_of, placed

# fmt: off
__all__ = [
    "HypothesisTestCase",
    "arrays",
    "cpu_do",
    "cuda_do",
    "device_checker_device_options",
    "device_options",
    "dims",
    "elements_of_type",
    "expanded_device_options",
    "floats",
    "gcs",
    "gcs_cpu_only",
    "gcs_cuda_only",
    "gcs_gpu_only",
    "gcs_no_hip",
    "gpu_do",
    "hip_do",
    "is_sandcastle",
    "is_travis",
    "lengths",
    "lengths_tensor",
    "runOpOnInput",
    "segment_ids",
    "segmented_tensor",
    "settings",
    "sparse_lengths_tensor",
    "sparse_segmented_tensor",
    "temp_workspace",
    "tensor",
    "tensor1d",
    "tensors",
    "tensors1d",
    "to_float32",
]
# fmt: on

Strategy = st.SearchStrategy[Any]

for _name, _examples in {"dev": 10, "sandcastle": 50, "debug": 1000}.items():
    hypothesis.settings.register_profile(
        _name,
        max_examples=_examples,
        deadline=10_000,
        database=None,
        derandomize=_name == "sandcastle",
        suppress_health_check=[hypothesis.HealthCheck.too_slow, hypothesis.HealthCheck.differing_executors],
    )
hypothesis.settings.load_profile(os.environ.get("CAFFE2_HYPOTHESIS_PROFILE", "dev"))
settings = hypothesis.settings

cpu_do = caffe2_pb2.DeviceOption()
gpu_do = cuda_do = caffe2_pb2.DeviceOption(device_type=caffe2_pb2.CUDA)
hip_do = caffe2_pb2.DeviceOption(device_type=caffe2_pb2.HIP)
device_options = expanded_device_options = [cpu_do, caffe2_pb2.DeviceOption(extra_info=[REFERENCE])]
"""The compiled device and the reference one. Both are of type CPU."""


def device_checker_device_options() -> Strategy:
    return st.just(device_options)


def is_sandcastle() -> bool:
    return os.environ.get("SANDCASTLE") == "1"


def is_travis() -> bool:
    return "TRAVIS" in os.environ


def to_float32(x: float) -> float:
    return float(np.float32(x))


def runOpOnInput(
    device_option: Any, op: Any, inputs: Sequence[Any], input_device_options: Any = None
) -> list[Array]:
    return outputs_of(placed(op, device_option), inputs)


gcs = gcs_cpu_only = gcs_no_hip = {"gc": st.sampled_from(device_options), "dc": st.just(device_options)}
gcs_gpu_only = gcs_cuda_only = {"gc": st.just(gpu_do), "dc": st.just([gpu_do])}


def floats(min_value: float | None = None, max_value: float | None = None, **kwargs: Any) -> Strategy:
    """Floats that float32 holds exactly, unless `width` says otherwise. The bounds are rounded to fit."""
    rounded = np.dtype(f"float{kwargs.setdefault('width', 32)}").type
    low, high = (None if bound is None else float(rounded(bound)) for bound in (min_value, max_value))
    return st.floats(low, high, **kwargs)


def dims(min_value: int = 1, max_value: int = 5) -> Strategy:
    return st.integers(min_value, max_value)


def elements_of_type(dtype: Any = np.float32, filter_: Any = None) -> Strategy:
    """Floats from -1 to 1, integers from 0 up, or booleans."""
    kind = np.dtype(dtype)
    if kind.kind == "f":
        elements = floats(-1, 1, width=8 * kind.itemsize)
    else:
        elements = st.booleans() if kind.kind == "b" else st.integers(0, np.iinfo(kind).max)
    return elements if filter_ is None else elements.filter(filter_)


def arrays(
    dims: Any, dtype: Any = np.float32, elements: Strategy | None = None, unique: bool = False
) -> Strategy:
    chosen = elements_of_type(dtype) if elements is None else elements
    return numpy_strategies.arrays(
        dtype, tuple(dims) if isinstance(dims, list) else dims, elements=chosen, unique=unique
    )


def tensors(
    n: int,
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: Any = np.float32,
    elements: Strategy | None = None,
    unique: bool = False,
    **sizes: int,
) -> Strategy:
    """Lists of `n` arrays of one shape. `sizes` go to `dims`."""
    shapes = st.lists(dims(**sizes), min_size=min_dim, max_size=max_dim)
    return shapes.flatmap(
        lambda shape: st.lists(arrays(shape, dtype, elements, unique), min_size=n, max_size=n)
    )


def tensor(
    min_dim: int = 1,
    max_dim: int = 4,
    dtype: Any = np.float32,
    elements: Strategy | None = None,
    unique: bool = False,
    **sizes: int,
) -> Strategy:
    return tensors(1, min_dim, max_dim, dtype, elements, unique, **sizes).map(lambda found: found[0])


def tensors1d(
    n: int, min_len: int = 1, max_len: int = 64, dtype: Any = np.float32, elements: Strategy | None = None
) -> Strategy:
    return tensors(n, 1, 1, dtype, elements, min_value=min_len, max_value=max_len)


def tensor1d(
    min_len: int = 1, max_len: int = 64, dtype: Any = np.float32, elements: Strategy | None = None
) -> Strategy:
    return tensor(1, 1, dtype, elements, min_value=min_len, max_value=max_len)


def segment_ids(size: int, is_sorted: bool) -> Strategy:
    """A segment for each of `size` rows. Sorted ones start at 0 and skip none."""
    if is_sorted:
        steps = arrays([size], np.int32, st.integers(0, 1))
        return steps.map(lambda found: np.cumsum(found, dtype=np.int32) - found[:1])
    return arrays([size], np.int32, st.integers(0, 2 * size))


def lengths(
    size: int, min_segments: int | None = None, max_segments: int | None = None, is_sorted: bool = True
) -> Strategy:
    """The lengths of segments that together hold `size` rows."""
    least = max(min_segments or 0, 1)
    most = max(size if max_segments is None else max_segments, least)
    borders = st.lists(st.integers(0, size), min_size=least - 1, max_size=most - 1)
    return borders.map(lambda found: np.diff([0, *sorted(found), size]).astype(np.int32))


def segmented_tensor(
    *, is_sorted: bool = True, segment_generator: Any = segment_ids, allow_empty: bool = False, **kwargs: Any
) -> Strategy:
    """Pairs of an array and its rows' segments. `kwargs` go to `tensor`."""
    full = tensor(**kwargs)
    some = full | full.map(lambda x: x[:0]) if allow_empty else full
    return some.flatmap(lambda x: st.tuples(st.just(x), segment_generator(len(x), is_sorted=is_sorted)))


def lengths_tensor(
    min_segments: int | None = None, max_segments: int | None = None, allow_empty: bool = False, **kwargs: Any
) -> Strategy:
    generator = functools.partial(lengths, min_segments=min_segments, max_segments=max_segments)
    return segmented_tensor(segment_generator=generator, allow_empty=allow_empty, **kwargs)


def sparse_segmented_tensor(
    *,
    is_sorted: bool = True,
    segment_generator: Any = segment_ids,
    allow_empty: bool = False,
    itype: Any = np.int64,
    **kwargs: Any,
) -> Strategy:
    """Triples of an array, the numbers of some of its rows, and their segments."""

    def picked(x: Array, count: int) -> Strategy:
        rows = arrays([count], itype, st.integers(0, len(x) - 1))
        return st.tuples(st.just(x), rows, segment_generator(count, is_sorted=is_sorted))

    return tensor(**kwargs).flatmap(
        lambda x: dims(int(not allow_empty), len(x)).flatmap(functools.partial(picked, x))
    )


def sparse_lengths_tensor(**kwargs: Any) -> Strategy:
    return sparse_segmented_tensor(segment_generator=lengths, **kwargs)


@contextmanager
def temp_workspace(name: str = "temp_ws") -> Iterator[None]:
    """Work in another workspace, which is emptied afterwards."""
    with workspace.WorkspaceGuard(name):
        try:
            yield
        finally:
            workspace.ResetWorkspace()


explain_module(__name__)
