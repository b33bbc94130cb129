"""Turning pending nodes into stored ones."""

from collections.abc import Sequence

from treadle import _settings
from treadle._backends import Plans, buffer_class
from treadle._compiler.views import dense
from treadle._errors import TraceError
from treadle._graph import forms
from treadle._graph.elementwise import Pointwise
from treadle._graph.graph import Graph, resized
from treadle._graph.indexing import Scatter
from treadle._graph.movement import Reshape, Slice, Update
from treadle._graph.node import LARGE, Node
from treadle._graph.walk import topological
from treadle._interrupts import Deferred
from treadle._storage import Array, Buffer, holds_alone
from treadle._system import engine_lock
from treadle._tensor.keeping import shared_nodes, siblings, worth_keeping
from treadle._tensor.stepping import Stepper

OVERWRITE_FROM = 1 << 16

_plans = Plans(capacity=512)
_stepper = Stepper(_plans)


def evaluate(nodes: Sequence[Node], device: str, targets: Sequence[Buffer] = ()) -> None:
    """Store the values of `nodes`, and of any costly node under them that is still wanted.

    Given `targets`, the values of `nodes` go there instead, and the nodes stay as they are.
    """
    with engine_lock:
        roots = list(nodes if targets else dict.fromkeys(node for node in nodes if node.buffer is None))
        if not roots:
            return None
        if any(root.traced for root in roots):
            _pin(roots)
        order = topological(roots)
        if more := siblings(order):
            order = topological(roots := roots + more)
        shared = shared_nodes(order)
        outputs = roots + worth_keeping(order, shared, roots)
        inputs = [node for node in order if node.buffer]
        overwrites = {} if targets else _overwrites(order, shared, inputs, outputs, device)
        buffers = [node.buffer for node in inputs if node.buffer]
        overwritten = {inputs[position] for position in overwrites.values()}
        for node in order:  # so that `data[start:stop]` is one plan, whatever the start
            if (
                type(node.operation) is Slice
                and (stretch := _stretch(node))
                and node.inputs[0] not in overwritten
            ):
                inputs.append(node)
                buffers.append(stretch)
        graph = Graph(inputs, outputs, overwrites)
        form, numbers = forms.split(graph, order)
        _stepper.tick()
        if (planned := _plans.find(graph, form, numbers, device)) is None:
            may_step = device == "cpu" and not targets and _settings.current().compile == "auto"
            if may_step and _stepper.suits(order, form):
                return _settle(outputs, _stepper.run(order, outputs))
            planned = _plans.add(graph, form, numbers, device)
        executable = planned.at()
        if overwrites:  # neither another thread nor Ctrl-C may come between the run and the settling
            with Deferred():
                return _settle(outputs, executable.run(buffers))
    results = executable.run(buffers, targets)
    return _settle(outputs[len(targets) :], results[len(targets) :])


def _settle(nodes: Sequence[Node], buffers: Sequence[Buffer]) -> None:
    with engine_lock:
        for node, buffer in zip(nodes, buffers, strict=True):
            if node.buffer is None:
                node.settle(buffer)


def _pin(roots: list[Node]) -> None:
    """What depends on nothing but symbolic sizes has a value, once those are pinned."""
    if any(root.fed for root in roots):
        raise TraceError(
            "this tensor escaped from the body of a loop, or from a trace that failed, so it has no value; "
            "return it from the function instead"
        )
    for root, pinned in zip(roots, resized([], roots, int)[1], strict=True):
        root.operation, root.inputs = pinned.operation, pinned.inputs
        root.shape, root.backlog = pinned.shape, pinned.backlog


def _stretch(node: Node) -> Buffer | None:
    """A slice of a stored value that lies in one piece, as a buffer."""
    if not isinstance(node.operation, Slice) or (source := node.inputs[0].buffer) is None or not node.size:
        return None
    part = dense(None, node.inputs[0].shape).crop(node.operation.region)
    return source.part(part.offset, node.shape) if part.strides == dense(None, node.shape).strides else None


def writable_array(node: Node, device: str) -> Array:
    """The value in an array of its own. A large one is computed straight into it, and so exists once."""
    if node.nbytes < LARGE:
        evaluate([node], device)
    if node.buffer is not None:
        return Buffer.copy_of(node.buffer.array).array
    target = Buffer.empty(node.shape, node.dtype)
    evaluate([node], device, [target])
    return target.array


def _overwrites(
    order: list[Node], shared: set[Node], inputs: list[Node], outputs: list[Node], device: str
) -> dict[int, int]:
    """Pair each output that is a rewrite of a stored value with that value, if nothing else can see it."""
    if all(node.nbytes < OVERWRITE_FROM for node in outputs):
        return {}
    settling = set(outputs)
    survivors = [node for node in order if node in shared and node not in settling]
    visible = set(topological(survivors, settling))
    pairs, places = {}, {node: place for place, node in enumerate(inputs)}
    for number, output in enumerate(outputs):
        origin = output
        # An overwrite cannot be interrupted, so it must be short: a large value takes only partial ones.
        while isinstance(origin.operation, Update | Scatter | Reshape) or (
            isinstance(origin.operation, Pointwise) and origin.nbytes < 8 * LARGE
        ):
            origin = origin.inputs[0]
        fits = (origin.shape, origin.dtype) == (
            output.shape,
            output.dtype,
        ) and origin.nbytes >= OVERWRITE_FROM
        if fits and origin not in visible and owns_its_memory(origin, device):
            visible.add(origin)
            pairs[number] = places[origin]
    return pairs


def owns_its_memory(node: Node, device: str) -> bool:
    """Whether the node is stored where the device can write, and nothing else reaches that memory."""
    if node.buffer is None or type(node.buffer) is not buffer_class(device):
        return False
    return holds_alone(node, "buffer") and node.buffer.reusable
