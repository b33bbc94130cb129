"""The table of operators. An argument's annotation says which field of the message it must arrive in."""

import difflib
import functools
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from treadle import Tensor
from treadle.compat._dtypes import FLOATS
from treadle.compat._engine import ArgumentError, Dialect, DType, DTypeError, Reader, Schema, UnsupportedError
from treadle.compat.caffe2._messages import read_argument
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.random import Generator

Function = TypeVar("Function", bound=Callable[..., Tensor | Sequence[Tensor]])
HostFunction = TypeVar("HostFunction", bound=Callable[..., Sequence[Any] | None])
Ints = tuple[int, ...]
Floats = np.ndarray
Strings = list[bytes] | tuple[()]

# fmt: off
_HINTS = frozenset({
    "algo", "convolution_transform_strategy", "cudnn_exhaustive_search", "cudnn_state", "deterministic",
    "enable_tensor_core", "exhaustive_search", "float16_compute", "force_algo", "force_algo_dgrad",
    "force_algo_fwd", "force_algo_wgrad", "init_net", "no_gradient_to_input", "run_once", "shared_buffer",
    "use_cudnn", "ws_nbytes_limit",
    # Model builders put these on every operator, including those to which they can mean nothing.
    "is_test", "order",
})
# fmt: on
_KINDS = {
    int: "an integer",
    float: "a float",
    str: "a string",
    caffe2_pb2.NetDef: "a net",
    tuple: "integers",
    np.ndarray: "floats",
    list: "strings",
}


def _reader(annotation: Any) -> Reader:
    members = typing.get_args(annotation) if isinstance(annotation, types.UnionType) else [annotation]
    kinds = [typing.get_origin(member) or member for member in members if member is not type(None)]

    def read(argument: caffe2_pb2.Argument) -> Any:
        if type(value := read_argument(argument)) not in kinds:
            wanted = " or ".join(_KINDS[kind] for kind in kinds)
            raise ArgumentError(f"must be {wanted}, but is {_KINDS[type(value)]}: {value}")
        return value

    return read


_CAFFE2 = Dialect(
    "argument", _reader, ignores=_HINTS.__contains__, supplied=["call", "draw", "others", "run"]
)
_schema = functools.cache(functools.partial(Schema, _CAFFE2))


def read_known(function: Callable[..., Any], given: Mapping[str, caffe2_pb2.Argument]) -> dict[str, Any]:
    """The keyword arguments of `function`. All else that is given is passed over."""
    schema = _schema(function)
    return schema.read({name: argument for name, argument in given.items() if name in schema.readers})


@dataclass(frozen=True)
class Call:
    """What an operator may know beyond its inputs and arguments. It asks by the parameter `call`."""

    inputs: Sequence[str]
    outputs: Sequence[str]
    generator: Generator
    memory: dict[str, Any] = field(default_factory=dict)
    """What a host operator keeps from one run of its net to the next."""


@dataclass(frozen=True)
class Definition:
    function: Callable[..., Any]
    accepts: Sequence[DType]
    """The dtypes of the first input."""
    gradient: slice | Callable[[Mapping[str, Any]], slice]
    """The inputs that have one. It may depend on the arguments."""
    rows: int | None
    """The input that picks rows of the first, whose gradient is then sparse."""
    random: bool
    locks: int = 0
    """How many inputs come first that are mutexes. The function is not given those."""
    host: bool = False
    """Whether it works on whole blobs, outside any plan. Its function has the keyword `run`."""
    opaque: bool = False
    """Whether it may touch blobs that it does not name."""

    def prepare(self, given: Mapping[str, caffe2_pb2.Argument], call: Call) -> dict[str, Any]:
        """The function's keywords. If it asks for `others`, it is given all arguments to read for itself."""
        schema = _schema(self.function)
        schema.check_count(len(call.inputs) - self.locks)
        known = read_known(self.function, given) if "others" in schema.supplied else schema.read(given)
        return known | {
            name: x for name, x in {"call": call, "others": given}.items() if name in schema.supplied
        }

    def bind(self, given: Mapping[str, caffe2_pb2.Argument], call: Call) -> Callable[..., list[Tensor]]:
        """The operator as a function of its inputs alone."""
        if self.host:
            raise UnsupportedError("it is no function of tensors, and runs only in a workspace")
        keywords = self.prepare(given, call)

        def bound(*inputs: Tensor, **more: Tensor) -> list[Tensor]:
            if inputs and inputs[0].dtype not in self.accepts:
                known = ", ".join(map(str, self.accepts))
                raise DTypeError(f"the first input is {inputs[0].dtype}, not one of {known}; Cast it")
            results = self.function(*inputs, **keywords, **more)
            results = [results] if isinstance(results, Tensor) else results
            if len(results) < len(call.outputs):
                raise ArgumentError(f"it has {len(results)} outputs here, not {len(call.outputs)}")
            return list(results[: len(call.outputs)])

        return bound


DEFINITIONS: dict[str, Definition] = {}
ALL, FIRST, NONE = slice(None), slice(1), slice(0)


def operator(
    *names: str,
    accepts: Sequence[DType] = FLOATS,
    gradient: slice | Callable[[Mapping[str, Any]], slice] = ALL,
    rows: int | None = None,
    random: bool = False,
    locks: int = 0,
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        DEFINITIONS.update(dict.fromkeys(names, Definition(function, accepts, gradient, rows, random, locks)))
        return function

    return register


def host_operator(*names: str, opaque: bool = False) -> Callable[[HostFunction], HostFunction]:
    """One that moves blobs, or runs nets. It takes its inputs' values and the `run`."""

    def register(function: HostFunction) -> HostFunction:
        definition = Definition(function, (), NONE, None, False, host=True, opaque=opaque)
        DEFINITIONS.update(dict.fromkeys(names, definition))
        return function

    return register


def lookup(name: str) -> Definition:
    if name not in DEFINITIONS:
        near = difflib.get_close_matches(name, DEFINITIONS, 1, 0.8)
        raise UnsupportedError(
            f"operator {name!r} is not implemented" + (f"; the nearest is {near[0]!r}" if near else "")
        )
    return DEFINITIONS[name]
