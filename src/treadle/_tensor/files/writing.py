"""Putting tensors' bytes into a file, so that a large one never exists anywhere else."""

from collections.abc import Sequence
from pathlib import Path
from typing import IO

from treadle._graph.node import LARGE
from treadle._storage import Buffer, files
from treadle._storage.buffer import blocks
from treadle._tensor.evaluation import evaluate
from treadle._tensor.jit import eval
from treadle._tensor.tensor import Tensor


def write_tensors(path: Path, header: bytes, tensors: Sequence[Tensor]) -> None:
    """The header, then each tensor's bytes, which must fall at a multiple of its element size."""
    with path.open("r+b") as file:
        size = len(header) + sum(x.nbytes for x in tensors)
        files.reserve(file, size, path.parent, "save to another disk, or make room")
        eval([x for x in tensors if x.nbytes < LARGE])
        file.write(header)
        pending, targets = [], []
        for x in tensors:
            if x._fresh()._node.buffer is None and x.nbytes >= LARGE:
                section = files.mapped(file)[file.tell() :][: x.nbytes]
                pending.append(x)
                targets.append(Buffer(section.view(x.dtype).reshape(x.shape)))
                file.seek(x.nbytes, 1)
            else:
                write_values(file, x)
    if pending:
        evaluate([x._node for x in pending], pending[0].device, targets)


def write_values(file: IO[bytes], x: Tensor) -> None:
    for _, block in blocks(stored_buffer(x), "saving"):
        file.write(block.data)  # NumPy's own writer loses the errno of a full disk


def stored_buffer(x: Tensor) -> Buffer:
    """For reading at once. `x.numpy()` would copy the values of a mapped file."""
    return x._local()._node.buffer or Buffer.borrow(x.numpy())
