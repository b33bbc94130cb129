"""Loops that run abreast. An item is a wave, in which each stage does one block of turns."""

from typing import Any

from treadle._backends.codegen.builder import Builder, Variable
from treadle._backends.codegen.frame import FIRST_BUFFER, Locate
from treadle._backends.codegen.space import within
from treadle._backends.codegen.targets import Target
from treadle._backends.cpu.kernels import crew, loop
from treadle._backends.cpu.launch import Launch, Prepare, code
from treadle._backends.cpu.records import records
from treadle._compiler.blocks import Blockwise, origin_key
from treadle._compiler.relaying import Relay
from treadle._compiler.steps import Step
from treadle._graph.dtypes import uint8
from treadle._graph.sizes import late

_most = late(max)


def prepare(step: Step, locate: Locate, target: Target, prepare_part: Prepare) -> Launch:
    def repeated(blocks: Blockwise) -> Launch:
        slots = {x: FIRST_BUFFER + number for number, x in enumerate(blocks.origins)}
        parts = [prepare_part(x, lambda x: (slots[origin_key(x)], 0), target) for x in blocks.steps]
        places = [
            loop.Place(*locate(x), x.strides[0] * (x.storage.dtype.itemsize if x.storage else 1))
            for x in blocks.origins.values()
        ]
        return loop.repeated(records(blocks.steps, parts), places, blocks.count)

    assert isinstance(step.operation, Relay)
    stages, starts, launches = step.operation.stages, [], []
    words: list[Any] = []
    for stage in stages:
        starts.append(len(stages) + len(words))
        words.append(stage.delay)
        for launch in map(repeated, stage.blocks):
            words += launch.code, launch.items, len(launch.arguments), *launch.arguments
            launches.append(launch)
    kernel, arguments = crew.leading(code(emit, target), len(stages), 1, starts + words)
    waves = sum(blocks.count for blocks in stages[0].blocks) + max(stage.delay for stage in stages)
    scratch = _most(tuple(x.scratch_bytes for x in launches))
    return Launch(kernel, arguments, waves, sum(x.cycles for x in launches), scratch, serial=True)


def emit(builder: Builder) -> None:
    frame = crew.Members(builder)
    for member in frame.items():
        stage = frame.cursor + frame.cursor[member]
        block, call = Variable(frame.start - stage[0]), Variable(stage + 1)
        for _ in range(2):
            kernel, count, arguments = call.value.pointer_at(0, uint8), call.value[1], call.value + 3
            with builder.when(within(block.value, count)):
                builder.perform(kernel, arguments, frame.bases, block.value, block.value + 1, frame.scratch)
            block.value -= count
            call.value = arguments + call.value[2]
