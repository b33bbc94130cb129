"""Recording calls, and the gradients of what was recorded."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import (
    ArgumentError,
    GradientError,
    changed,
    has_history,
    leaf_gradients,
    recording,
    tracing,
)
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet._modes import RECORDS, TRAINS, is_training, taping
from treadle.compat.mxnet.base import MXNetError, as_list
from treadle.compat.mxnet.ndarray._array import NDArray, Variable

# fmt: off
__all__ = [
    "Function", "backward", "grad", "is_recording", "is_training", "mark_variables", "pause", "predict_mode",
    "record", "set_recording", "set_training", "train_mode",
]
# fmt: on


def is_recording() -> bool:
    return RECORDS.get()


def set_recording(is_recording: bool) -> bool:
    """Returns the previous state."""
    return RECORDS.set(bool(is_recording)).old_value is True


def set_training(train_mode: bool) -> bool:
    """Returns the previous state."""
    return TRAINS.set(bool(train_mode)).old_value is True


@contextmanager
def _scope(records: bool, trains: bool) -> Iterator[None]:
    with changed(RECORDS, records), changed(TRAINS, bool(trains)):
        yield


def record(train_mode: bool = True) -> AbstractContextManager[None]:
    return _scope(True, train_mode)


def pause(train_mode: bool = False) -> AbstractContextManager[None]:
    return _scope(False, train_mode)


def train_mode() -> AbstractContextManager[None]:
    return changed(TRAINS, True)


def predict_mode() -> AbstractContextManager[None]:
    return changed(TRAINS, False)


def mark_variables(variables: Any, gradients: Any, grad_reqs: str | Sequence[str] = "write") -> None:
    """Like `attach_grad`, with gradient arrays of your own."""
    variables = as_list(variables)
    requests = [grad_reqs] * len(variables) if isinstance(grad_reqs, str) else grad_reqs
    for variable, gradient, request in zip(variables, as_list(gradients), requests, strict=True):
        variable._mark(gradient, request)


def _seed(head: NDArray, weight: NDArray | None) -> tuple[Tensor, Tensor]:
    result = head._tensor
    if not has_history(result):
        raise MXNetError(
            "backward: this array is not in a computational graph; call attach_grad() on an array, "
            "and compute from it within autograd.record()"
        )
    if weight is not None and weight.shape != result.shape:
        raise MXNetError(f"backward: the gradient has shape {weight.shape}, but the array has {result.shape}")
    return result, tr.ones_like(result) if weight is None else tr.astype(weight._tensor, result.dtype)


def _gradients(
    heads: Any, head_grads: Any, retain_graph: bool, create_graph: bool
) -> Mapping[Tensor, Tensor]:
    heads = as_list(heads)
    weights = [None] * len(heads) if head_grads is None else as_list(head_grads)
    if len(weights) != len(heads):
        raise ArgumentError(f"backward: {len(heads)} heads need as many gradients, not {len(weights)}")
    try:
        with recording(create_graph):
            return leaf_gradients(list(map(_seed, heads, weights)), retain_graph)
    except GradientError as error:
        raise MXNetError(str(error)) from None


def backward(heads: Any, head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True) -> None:
    """Write, or add, the gradient of the heads' sum to the `grad` of each array under them.

    The derivative is always that of what was computed, so `train_mode` has nothing to decide.
    """
    results = [x._tensor for x in as_list(heads)]
    with pause(), taping():
        for leaf, gradient in _gradients(heads, head_grads, retain_graph, False).items():
            if isinstance(leaf, Variable):
                leaf.gradient._assign(leaf.gradient._tensor + gradient if leaf.request == "add" else gradient)
                leaf.fresh = True
                results.append(leaf.gradient._tensor)
    if not tracing.is_tracing():  # left pending, these would keep each batch's activations alive
        tr.eval(results)


def grad(
    heads: Any,
    variables: Any,
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """The gradients of the heads' sum in `variables`, as new arrays. No `grad` changes."""
    found = _gradients(
        heads, head_grads, create_graph if retain_graph is None else retain_graph, create_graph
    )
    if any(x._tensor not in found for x in as_list(variables)):
        raise MXNetError("grad: a variable does not lead to the heads; call attach_grad() before recording")
    with recording(create_graph):
        gradients = [NDArray(found[x._tensor].copy(), x.context) for x in as_list(variables)]
    return gradients[0] if isinstance(variables, NDArray) else gradients


class Function:
    """A computation with a derivative of your own. Override `forward` and `backward`."""

    saved_tensors: tuple[Any, ...] = ()

    def save_for_backward(self, *args: Any) -> None:
        self.saved_tensors = args

    def forward(self, *inputs: NDArray) -> Any:
        raise NotImplementedError

    def backward(self, *output_grads: NDArray) -> Any:
        """One gradient for each input of `forward`, from one for each of its outputs."""
        raise NotImplementedError

    def __call__(self, *inputs: NDArray) -> Any:
        with pause(is_training()):
            returned = self.forward(*inputs)

        def pullback(cotangents: list[Tensor]) -> list[Tensor]:
            with pause():
                return [x._tensor for x in as_list(self.backward(*[NDArray(x.detach()) for x in cotangents]))]

        with taping():
            attach = tr.custom_gradient(lambda operands: ([x._tensor for x in as_list(returned)], pullback))
            results = attach([x._tensor for x in inputs])
        outputs = [NDArray(x, old.context) for x, old in zip(results, as_list(returned), strict=True)]
        return outputs[0] if isinstance(returned, NDArray) else tuple(outputs)


explain_module(__name__)
