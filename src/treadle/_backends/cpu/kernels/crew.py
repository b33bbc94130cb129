"""Items that come in order, as turns do. Within a stretch of them, each member of a crew has a thread."""

from collections.abc import Sequence
from typing import Any

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.frame import FAILED
from treadle._backends.codegen.targets import host
from treadle._backends.codegen.values import minimum
from treadle._backends.cpu.launch import Chunk, code
from treadle._backends.cpu.teamwork import ARGUMENTS, FIRST, GRAIN, KERNEL, LAST, STEP_WORDS, take_steps
from treadle._graph.dtypes import int64


class Members(Chunk):
    """The frame of a kernel whose items are members. Each does its share from `start` to `stop`."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.start, self.stop = self.word(), self.word()
        self.cursor = self.pointer(int64)


def leading(kernel: int, members: int, stretch: int, rest: Sequence[Any]) -> tuple[int, list[Any]]:
    """The code and the arguments of a serial launch. `kernel` reads the `rest` through `Members`."""
    return code(emit, host()), [kernel, members, stretch, *rest]


def emit(builder: Builder) -> None:
    frame, step = Chunk(builder), builder.local(STEP_WORDS + 3, int64)
    step[KERNEL], step[LAST], stretch = (frame.word() for _ in range(3))
    step[ARGUMENTS], step[FIRST], step[GRAIN] = STEP_WORDS, 0, 1
    step.set_pointer(STEP_WORDS + 2, frame.cursor)
    done = Variable(frame.first)
    with builder.repeat(lambda: (done.value < frame.last) & frame.bases[FAILED].equals(0)):
        step[STEP_WORDS] = done.value
        step[STEP_WORDS + 1] = done.value = done.value + minimum(stretch, frame.last - done.value)
        take_steps(frame.bases, step, builder.constant(1), frame.scratch, builder.true())
