"""A list of operators, checked and bound, in which every value has a slot of its own."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from treadle import Tensor
from treadle.compat._engine import ArgumentError, UnsupportedError, choose_device, limits, printable
from treadle.compat.caffe2 import _differentiation
from treadle.compat.caffe2._errors import applying, enforcing
from treadle.compat.caffe2._foreign_gradients import bind_foreign
from treadle.compat.caffe2._messages import arguments_of
from treadle.compat.caffe2._operators.registry import DEFINITIONS, Call, lookup
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.random import Generator

REFERENCE = "reference"
"""In a DeviceOption's `extra_info`, this chooses Treadle's reference device."""
_DEVICE_TYPES = {caffe2_pb2.CPU, caffe2_pb2.MKLDNN, caffe2_pb2.IDEEP, caffe2_pb2.CUDA}


@dataclass(frozen=True)
class Step:
    label: str
    function: Callable[..., list[Tensor]]
    inputs: list[int]
    outputs: list[int]
    draws: bool
    backward: bool


class Program:
    def __init__(self, net: caffe2_pb2.NetDef, ops: Sequence[caffe2_pb2.OperatorDef] | None = None) -> None:
        """With `ops`, only those of the net's operators."""
        self.steps: list[Step] = []
        self.reads: dict[str, int] = {}
        """The blobs that must exist beforehand."""
        self.writes: dict[str, int] = {}
        """The last value of each blob that is written."""
        self.operands: set[int] = set()
        """The slots that something computes with."""
        self._device_types: set[int] = set()
        self._on_reference, self._gpu = False, 0
        self._slots = itertools.count()
        with enforcing("the net"):
            limits.check_count("it", len(net.op), "operators", limits.MOST_NODES)
        for op in net.op if ops is None else ops:
            option = op.device_option if op.HasField("device_option") else net.device_option
            self._device_types.add(option.device_type)
            self._on_reference |= REFERENCE in option.extra_info
            self._gpu = max(self._gpu, option.device_id)
            self._append(op, option)

    def _append(self, op: caffe2_pb2.OperatorDef, option: caffe2_pb2.DeviceOption) -> None:
        label = label_of(op)
        generator = Generator(option.random_seed if option.HasField("random_seed") else None)
        with enforcing(label):
            function = _bind(op, Call(list(op.input), list(op.output), generator))
        inputs = [self.slot(blob) for blob in operands(op)]
        renames = op.type == "Copy" and len(op.output) == 1  # and so serves blobs of any kind
        outputs = inputs if renames else [next(self._slots) for _ in op.output]
        self.operands.update(() if renames else inputs)
        if _differentiation.differentiable(op):
            written = set(op.output)
            for blob, slot in zip(op.input, inputs, strict=True):
                if blob in written:
                    self.writes[_differentiation.saved_name(op, blob)] = slot
        self.writes.update(zip(op.output, outputs, strict=True))
        if not renames:
            self.steps.append(
                Step(label, function, inputs, outputs, _differentiation.draws(op), op.is_gradient_op)
            )

    def slot(self, blob: str) -> int:
        """That of the blob's latest value. A blob that has not been written becomes one that is read."""
        return self.writes[blob] if blob in self.writes else self.reads.setdefault(blob, next(self._slots))

    def device(self) -> str:
        """Where the whole program runs: on the GPU, if any operator asks for that."""
        if absent := self._device_types - _DEVICE_TYPES:
            raise UnsupportedError(
                f"device_type {min(absent)} is not available; clear the device_option of the net "
                "and of its operators to run on the CPU"
            )
        if caffe2_pb2.CUDA in self._device_types:
            return choose_device(f"cuda:{self._gpu}")
        return REFERENCE if self._on_reference else choose_device(None)

    def compute(self, known: Mapping[int, Tensor], wanted: Iterable[int]) -> list[Tensor]:
        """The values in the `wanted` slots. What is `known` is not computed again."""
        values = dict(known)
        for step in self.steps:
            if not all(slot in values for slot in step.outputs):
                with applying(step.label):
                    results = step.function(*[values[slot] for slot in step.inputs])
                    for result in results:
                        limits.check_shape("its result", result.shape)
                values.update(zip(step.outputs, results, strict=True))
        return [values[slot] for slot in wanted]


def label_of(op: caffe2_pb2.OperatorDef) -> str:
    return printable(f"{op.type}({', '.join(op.input)}) -> {', '.join(op.output)}")


def operands(op: caffe2_pb2.OperatorDef) -> Sequence[str]:
    """The inputs, less any mutex."""
    return list(op.input[DEFINITIONS[op.type].locks if op.type in DEFINITIONS else 0 :])


def _bind(op: caffe2_pb2.OperatorDef, call: Call) -> Callable[..., list[Tensor]]:
    forward = _differentiation.forward_type(op)
    definition, given = lookup(forward or op.type), arguments_of(op)
    if not op.output:
        raise ArgumentError("it needs an output")
    if forward and not _differentiation.is_ours(given):
        return bind_foreign(forward, given, call)
    if forward:
        return _differentiation.bind_gradient(op, definition, given, call)
    return definition.bind(given, call)
