"""The CUDA device: the same steps and element code as the CPU's, in PTX, with products left to cuBLAS."""

from treadle._backends.cuda.buffer import DeviceBuffer
from treadle._backends.cuda.driver import connected
from treadle._backends.cuda.executable import DeviceTemplate
from treadle._compiler.operations import Machine
from treadle._compiler.plan import Plan, make_plan
from treadle._graph.graph import Graph
from treadle._storage import Buffer

__all__ = ["DeviceBuffer", "build", "connected"]

MACHINE = Machine(vector_bytes=4, widest_tile=1, fast_algorithms=False, threads=1, accelerator=True)


def build(graph: Graph) -> DeviceTemplate:
    def fold(plan: Plan) -> list[Buffer]:
        return DeviceTemplate(plan).bind(()).run([])  # type: ignore[union-attr]

    return DeviceTemplate(make_plan(graph, MACHINE, fold))
