"""References to blobs, single operators, and gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from treadle.compat._engine import ArgumentError, ArgumentTypeError, SpellingError
from treadle.compat.caffe2._backward import Backward, Gradient, GradientSlice
from treadle.compat.caffe2._differentiation import differentiable
from treadle.compat.caffe2._messages import blob_name, make_argument
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python.scope import CurrentDeviceScope, CurrentNameScope

if TYPE_CHECKING:
    from treadle.compat.caffe2.python._net import Net


class BlobReference:
    """The name of a blob. Calling an operator on it adds that operator to its net, with it as first input."""

    def __init__(self, name: Any, net: Net | None = None) -> None:
        self._name, self._net = blob_name(name), net
        self.meta: dict[str, Any] = {}

    def __str__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f'BlobReference("{self._name}")'

    def __hash__(self) -> int:
        return hash(self._name)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, str | bytes | BlobReference) and self._name == blob_name(other)

    def __add__(self, suffix: str) -> BlobReference:
        return BlobReference(self._name + suffix, self._net)

    def __radd__(self, prefix: str) -> BlobReference:
        return BlobReference(prefix + self._name, self._net)

    def Net(self) -> Net | None:
        return self._net

    def GetNameScope(self) -> str:
        return self._name[: self._name.rfind("/") + 1]

    def GetUnscopedName(self) -> str:
        return self._name.rpartition("/")[2]

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_") or self._net is None:
            raise SpellingError(f"a BlobReference has no attribute {op_type!r}; operators need it in a net")
        add = getattr(self._net, op_type)
        return lambda inputs=None, *args, **kwargs: add([self, *references(inputs)], *args, **kwargs)


def ScopedName(name: str) -> str:
    return CurrentNameScope() + name


def ScopedBlobReference(name: str, net: Net | None = None) -> BlobReference:
    return BlobReference(ScopedName(name), net)


def references(blobs: Any, net: Net | None = None) -> list[BlobReference]:
    """One blob or several. Strings get the current prefix, and references already have theirs."""
    if blobs is None:
        return []
    several = isinstance(blobs, Iterable) and not isinstance(blobs, str | bytes)
    return [
        blob if isinstance(blob, BlobReference) else ScopedBlobReference(blob_name(blob), net)
        for blob in (blobs if several else [blobs])
    ]


def CreateOperator(
    operator_type: str,
    inputs: Any,
    outputs: Any,
    name: str = "",
    control_input: Any = None,
    device_option: caffe2_pb2.DeviceOption | None = None,
    arg: Iterable[caffe2_pb2.Argument] | None = None,
    engine: str | None = None,
    debug_info: str | None = None,
    **kwargs: Any,
) -> caffe2_pb2.OperatorDef:
    """Other keywords become its arguments, except for `random_seed` and those that are None."""
    if not isinstance(device_option, caffe2_pb2.DeviceOption | None):
        raise ArgumentTypeError(
            f"{operator_type}: device_option must be a DeviceOption, not {device_option!r}"
        )
    op = caffe2_pb2.OperatorDef(
        type=operator_type,
        name=name,
        input=map(str, references(inputs)),
        output=map(str, references(outputs)),
        control_input=map(str, references(control_input)),
        device_option=CurrentDeviceScope() if device_option is None else device_option,
        arg=arg,
        engine=engine,
        debug_info=debug_info,
    )
    if (seed := kwargs.pop("random_seed", None)) is not None:
        op.device_option.random_seed = seed
    op.arg.extend(make_argument(key, value) for key, value in kwargs.items() if value is not None)
    return op


def _renamed(gradient: Any, rename: Callable[[Any], Any]) -> Any:
    if isinstance(gradient, GradientSlice):
        return GradientSlice(*map(rename, gradient))
    return None if gradient is None else rename(gradient)


class GradientRegistry:
    """Gradient operators, all of which come from Treadle's autograd."""

    @staticmethod
    def GetGradientForOp(
        op: caffe2_pb2.OperatorDef, g_output: Sequence[Any]
    ) -> tuple[list[caffe2_pb2.OperatorDef], list[Gradient | None]]:
        """From a gradient blob or None for each output: the operators, and the same for each input."""
        if len(g_output) != len(op.output):
            raise ArgumentError(f"{op.type} has {len(op.output)} outputs, but got {len(g_output)} gradients")
        seeds = {y: _renamed(g, blob_name) for y, g in zip(op.output, g_output, strict=True) if g}
        backward = Backward([op], seeds)
        wanted = differentiable(op) if seeds else ()
        found = [backward.gradients[x] if n in wanted else None for n, x in enumerate(op.input)]
        return backward.operators, found

    @staticmethod
    def GetBackwardPass(
        operators: Sequence[caffe2_pb2.OperatorDef], ys: Any
    ) -> tuple[list[caffe2_pb2.OperatorDef], dict[BlobReference, Any]]:
        """The operators, and each blob's gradient. `ys` lists losses, or maps blobs to their gradients."""
        if not isinstance(ys, Mapping | list | tuple):
            raise ArgumentTypeError(f"ys must be a list of blobs or a dict of their gradients, not {ys!r}")
        given = ys if isinstance(ys, Mapping) else dict.fromkeys(ys)
        backward = Backward(operators, {blob_name(y): _renamed(g, blob_name) for y, g in given.items()})
        found = {BlobReference(x): _renamed(g, BlobReference) for x, g in backward.gradients.items()}
        return backward.operators, found
