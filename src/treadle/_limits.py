"""What a file may declare. Each limit is far above real models; docs/limits.md says where each applies."""

import math
from collections.abc import Sequence

from treadle._errors import FormatError

MOST_AXES = 32
"""Of a value in a model. Operators need axes of their own on top, and NumPy has only MOST_STORED_AXES."""
MOST_STORED_AXES = 64
"""Of an array in a file of arrays, which can so hold every tensor."""
MOST_ELEMENTS = 1 << 40
MOST_SPARSE_ELEMENTS = 1 << 32
"""Of a sparse tensor, which is made dense."""
MOST_NODES = 1_000_000
MOST_DEPTH = 64
"""Of subgraphs and calls of functions, or of the containers in a PyTorch file, inside each other."""
MOST_OUTPUTS = 1 << 16
"""Of a node whose attributes say how many it has."""
MOST_ITERATIONS = 1_000_000
"""Of a model's loop, and likewise the items of a sequence."""
MOST_PATTERN_PARTS = 100_000
"""Of a regular expression, with its repetitions written out."""
MOST_HEADER_BYTES = 100_000_000
"""The safetensors specification's. It holds for a PyTorch file's pickle and for an index of shards too."""
MOST_TENSORS = 250_000
"""In a PyTorch file, as are the next two."""
MOST_CONTAINERS = 2_500_000
"""A tensor is described by seven or more."""
MOST_REPEATS = 10_000_000
"""Of the items that shared containers add, when each is counted wherever it appears."""


def check_rank(subject: str, rank: int, most: int = MOST_AXES) -> None:
    if rank > most:
        raise FormatError(f"{subject} has {rank:,} axes; the limit is {most}")


def check_shape(subject: str, shape: Sequence[int], most: int = MOST_ELEMENTS) -> None:
    """An empty axis does not excuse the others, since strides and index tables still grow with them."""
    check_rank(subject, len(shape))
    if any(size < 0 for size in shape):
        raise FormatError(f"{subject} has shape {list(shape)}, with a negative size")
    if math.prod(filter(None, shape)) > most:
        raise FormatError(f"{subject} has shape {list(shape)}; the limit is {most:,} elements")


def check_window(span: Sequence[int], padding: Sequence[tuple[int, int]]) -> None:
    """A small result can hide a vast padded input."""
    reach = [size + abs(before) + abs(after) for size, (before, after) in zip(span, padding, strict=True)]
    check_shape("the window, with its padding,", reach)


def check_count(subject: str, count: int, things: str, most: int) -> None:
    if count > most:
        raise FormatError(f"{subject} has more than {most:,} {things}, which is the limit")
