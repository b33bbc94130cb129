"""A checkpoint as a function of tensors, for `treadle convert`."""

from collections.abc import Callable

from treadle import FormatError, Tensor
from treadle.compat._engine import PathLike
from treadle.compat.mxnet import autograd, model, symbol
from treadle.compat.mxnet.symbol import _running
from treadle.compat.mxnet.symbol._nodes import ancestry, labels


def load_function(
    graph_path: PathLike, weights_path: PathLike
) -> tuple[Callable[..., list[Tensor]], list[str], list[str]]:
    """The graph in inference mode, the names of its inputs, and the names of its outputs."""
    graph = symbol.load(graph_path)
    _running.check(graph._heads)
    arguments, states = model.read_params(weights_path)
    weights = {name: x._tensor for name, x in (arguments | states).items()}
    if weights and weights.keys().isdisjoint(graph.list_inputs()):
        raise FormatError(f"{weights_path} is not for {graph_path}, which has no variable {min(weights)!r}")
    provided = weights.keys() | labels(ancestry(graph._heads))
    names = [name for name in graph.list_inputs() if name not in provided]

    def function(*inputs: Tensor) -> list[Tensor]:
        with autograd.pause():
            return _running.run(graph._heads, weights | dict(zip(names, inputs, strict=True)))

    return function, names, graph.list_outputs()
