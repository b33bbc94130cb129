"""Which value of each blob an operator reads and writes. Version 0 comes from outside."""

from collections.abc import Iterable
from typing import Any

from treadle.compat.caffe2._messages import as_net

Value = tuple[str, int]
Ssa = list[tuple[list[Value], list[Value]]]


def get_ssa(net: Any, blob_versions: dict[str, int] | None = None) -> tuple[Ssa, dict[str, int]]:
    """Each operator's inputs and outputs, and each blob's last version."""
    proto, versions, ssa = as_net("get_ssa: the net", net), {} if blob_versions is None else blob_versions, []
    for blob in proto.external_input:
        versions.setdefault(blob, 0)
    for op in proto.op:
        inputs = [(blob, versions.setdefault(blob, 0)) for blob in op.input]
        versions.update({blob: versions.get(blob, 0) + 1 for blob in op.output})
        ssa.append((inputs, [(blob, versions[blob]) for blob in op.output]))
    return ssa, versions


def get_undefined_blobs(ssa: Ssa) -> set[str]:
    return {blob for inputs, _ in ssa for blob, version in inputs if not version}


def get_op_ids_in_path(
    ssa: Ssa, blob_versions: dict[str, int], inputs: Iterable[Any], outputs: Iterable[Any]
) -> list[int]:
    """The operators that are needed to go from the last values of `inputs` to those of `outputs`."""
    given, wanted = ({(str(x), blob_versions[str(x)]) for x in blobs} for blobs in (inputs, outputs))
    found = []
    for number, (reads, writes) in reversed(list(enumerate(ssa))):
        if any(value in wanted and value not in given for value in writes):
            found.append(number)
            wanted.update(reads)
    return found[::-1]
