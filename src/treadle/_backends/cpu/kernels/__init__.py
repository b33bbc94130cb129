"""Kernel templates. Each has a `prepare`, which packs a step's arguments, and the code that reads them."""

from treadle._backends.codegen.frame import Locate
from treadle._backends.codegen.targets import Target
from treadle._backends.cpu.kernels import (
    chain,
    forest,
    gemm,
    map,
    reduce,
    scan,
    scatter,
    taps,
    tiling,
    window,
    winograd,
)
from treadle._backends.cpu.launch import Launch
from treadle._compiler.steps import Kind, Step

_TEMPLATES: dict[Kind, chain.Prepare] = {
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


def prepare(step: Step, locate: Locate, target: Target) -> Launch:
    if step.kind == "chain":
        return chain.prepare(step, locate, target, prepare)
    return _TEMPLATES[step.kind](step, locate, target)
