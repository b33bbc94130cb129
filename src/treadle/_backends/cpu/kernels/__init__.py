"""Kernel templates. Each has a `prepare`, which packs a step's arguments, and the code that reads them."""

from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.targets import Target
from treadle._backends.cpu.kernels import (
    chain,
    forest,
    gemm,
    loop,
    map,
    reduce,
    relay,
    scan,
    scatter,
    taps,
    tiling,
    window,
    winograd,
)
from treadle._backends.cpu.launch import Launch, Prepare
from treadle._compiler.steps import Kind, Step

_TEMPLATES: dict[Kind, Prepare] = {
    "host": lambda *_: Launch(0, (), 0, 0),
    "map": map.prepare,
    "row": reduce.prepare,
    "reduce": reduce.prepare,
    "gemm": gemm.prepare,
    "winograd": winograd.prepare,
    "tiles": tiling.prepare,
    "taps": taps.prepare,
    "window": window.prepare,
    "scatter": scatter.prepare,
    "scan": scan.prepare,
    "forest": forest.prepare,
}
_WITH_PARTS = {"chain": chain.prepare, "loop": loop.prepare, "relay": relay.prepare}


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    if step.kind in _WITH_PARTS:
        return _WITH_PARTS[step.kind](step, locate, target, prepare)
    return _TEMPLATES[step.kind](step, locate, target)
