"""The CPU device: kernels generated through LLVM."""

from treadle import _settings
from treadle._backends.codegen import targets
from treadle._backends.cpu.compiled import CompiledPlan
from treadle._backends.cpu.executable import drop_arenas
from treadle._compiler.operations import Machine
from treadle._compiler.plan import Plan, make_plan
from treadle._graph.graph import Graph
from treadle._storage import Buffer, release_pages


def build(graph: Graph) -> CompiledPlan:
    target = targets.current()
    settings = _settings.current()
    machine = Machine(
        target.vector_bytes,
        len(target.tile_rows),
        settings.fast_algorithms,
        settings.threads,
        signed_bytes=target.signed_bytes,
    )

    def fold(plan: Plan) -> list[Buffer]:
        packed = CompiledPlan(plan, target).bind(()).run([], Buffer.together(plan.signatures))  # type: ignore[union-attr]
        drop_arenas()  # packing a large weight takes more room than most runs
        release_pages()
        return packed

    return CompiledPlan(make_plan(graph, machine, fold), target)
