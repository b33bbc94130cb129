"""The gradient operator of any operator: it runs that one again, under autograd.

Its inputs are the forward inputs, the mask if it is a Dropout in training, and the gradients of outputs.
It carries the forward arguments, and three more that say which gradients come in and go out.
Within one plan, the repeated forward work is shared with the forward operator's.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import treadle as tr
from treadle import Tensor
from treadle.compat._dtypes import FLOATS
from treadle.compat._engine import ArgumentError, ShapeError, limits
from treadle.compat.caffe2._messages import make_argument
from treadle.compat.caffe2._operators.registry import DEFINITIONS, Call, Definition, lookup
from treadle.compat.caffe2.proto import caffe2_pb2

SUFFIX = "Gradient"
SAVED, _TURN = " before ", " in place, turn "
_SEEDED, _WANTED, _OUTPUTS = "seeded_outputs", "wanted_inputs", "forward_outputs"


def _flags(op: caffe2_pb2.OperatorDef) -> dict[str, int]:
    return {argument.name: argument.i for argument in op.arg}


def forward_type(op: caffe2_pb2.OperatorDef) -> str | None:
    """The operator that `op` is the gradient of, if any."""
    name: str = op.type.removesuffix(SUFFIX)
    return name if op.type not in DEFINITIONS and name in DEFINITIONS else None


def differentiable(op: caffe2_pb2.OperatorDef) -> range:
    """The positions of the inputs that have a gradient."""
    if forward_type(op):
        return range(0)
    chosen = lookup(op.type).gradient
    return range(len(op.input))[chosen if isinstance(chosen, slice) else chosen(_flags(op))]


def draws(op: caffe2_pb2.OperatorDef) -> bool:
    """Whether running `op` again would give other results."""
    return op.type in DEFINITIONS and DEFINITIONS[op.type].random and not _flags(op).get("is_test")


def row_indices(op: caffe2_pb2.OperatorDef) -> int | None:
    """The input that holds the indices of the first input's gradient, if that is sparse."""
    return None if _flags(op).get("axis") else lookup(forward_type(op) or op.type).rows


def saved_name(op: caffe2_pb2.OperatorDef, blob: str) -> str:
    """The hidden blob in which an operator that works in place leaves its input."""
    return f"{blob}{SAVED}{op.type}({', '.join(op.input)}){op.debug_info.partition(_TURN)[2]}"


def set_apart(op: caffe2_pb2.OperatorDef, turn: int) -> None:
    """Give `op` hidden blobs of its own, where an earlier operator is just like it."""
    op.debug_info += f"{_TURN}{turn}"


def gradient_operator(
    op: caffe2_pb2.OperatorDef, inputs: Sequence[str], seeds: Mapping[int, str], results: Mapping[int, str]
) -> caffe2_pb2.OperatorDef:
    """`seeds` names gradients by the position of their output, and `results` by that of their input."""
    gradient = caffe2_pb2.OperatorDef(
        type=op.type + SUFFIX,
        input=[*inputs, *seeds.values()],
        output=results.values(),
        arg=op.arg,
        device_option=op.device_option if op.HasField("device_option") else None,
        is_gradient_op=True,
    )
    layout = {_SEEDED: list(seeds), _WANTED: list(results), _OUTPUTS: len(op.output)}
    gradient.arg.extend(make_argument(*item) for item in layout.items())
    return gradient


def bind_gradient(
    op: caffe2_pb2.OperatorDef, definition: Definition, given: dict[str, caffe2_pb2.Argument], call: Call
) -> Callable[..., list[Tensor]]:
    seeded, wanted, outputs = given.pop(_SEEDED).ints, given.pop(_WANTED).ints, given.pop(_OUTPUTS).i
    masked = definition.random and not _flags(op).get("is_test")
    count, rows = len(op.input) - len(seeded) - masked, row_indices(op)
    fits = all(0 <= n < outputs for n in seeded) and all(0 <= n < count for n in wanted)
    if not (fits and seeded and len(wanted) == len(op.output) and outputs <= limits.MOST_OUTPUTS):
        raise ArgumentError(f"{_SEEDED}, {_WANTED} and {_OUTPUTS} do not fit its inputs and outputs")
    forward = definition.bind(given, Call(op.input[:count], [""] * outputs, call.generator))

    def gradients(*tensors: Tensor) -> list[Tensor]:
        inputs, seeds = list(tensors[:count]), tensors[count + masked :]
        draw = {"draw": tensors[count]} if masked else {}
        if rows is not None:  # differentiate in the rows that were picked, not in the whole table
            picks = inputs[rows]
            inputs[0] = tr.take(inputs[0], picks.reshape(-1), axis=0)
            inputs[rows] = tr.arange(picks.size).reshape(picks.shape)

        found = pull_back(
            functools.partial(forward, **draw), inputs, dict(zip(seeded, seeds, strict=True)), wanted
        )
        if rows is not None and wanted[0] == 0:
            found[0] = found[0].reshape(picks.shape + inputs[0].shape[1:])
        return found

    return gradients


def is_ours(given: Mapping[str, caffe2_pb2.Argument]) -> bool:
    """Whether a gradient operator with these arguments came from here, rather than from Caffe2."""
    return {_SEEDED, _WANTED, _OUTPUTS} <= given.keys()


def pull_back(
    forward: Callable[..., list[Tensor]],
    inputs: Sequence[Tensor],
    seeds: Mapping[int, Tensor],
    wanted: Sequence[int],
) -> list[Tensor]:
    def weighted(variables: dict[int, Tensor]) -> Tensor:
        results = forward(*[variables.get(n, x) for n, x in enumerate(inputs)])
        terms = [_weighted(results[n], seed) for n, seed in seeds.items()]
        return sum(terms[1:], terms[0])

    found = tr.grad(weighted)({n: inputs[n] for n in wanted if inputs[n].dtype in FLOATS})
    return [found[n] if n in found else tr.zeros_like(inputs[n]) for n in wanted]


def _weighted(y: Tensor, seed: Tensor) -> Tensor:
    if seed.size != y.size:
        raise ShapeError(f"the gradient has shape {seed.shape}, but its output has {y.shape}")
    dtype = y.dtype if y.dtype in FLOATS else tr.float32
    return tr.sum(tr.astype(y, dtype) * tr.astype(seed, dtype).reshape(y.shape))
