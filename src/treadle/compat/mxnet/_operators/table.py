"""The table of operators. Their parameters have MXNet's names, and come in MXNet's order."""

from __future__ import annotations

import re
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np

import treadle as tr
from treadle import Tensor, TraceError, TreadleError
from treadle.compat._engine import (
    ArgumentError,
    Dialect,
    Reader,
    Schema,
    UnsupportedError,
    beside,
    is_taped,
    printable,
    sizes,
    standing_for,
)
from treadle.compat.mxnet._modes import is_np_shape
from treadle.compat.mxnet.base import MXNetError, NotImplementedByTreadle, as_mxnet_error

Function = TypeVar("Function", bound=Callable[..., Any])
Ints = tuple[int, ...]
Bounds = tuple[int | None, ...]
Floats = tuple[float, ...]
DType = np.dtype[Any]
Arguments = Mapping[str, Any]
ShapeRule = Callable[[Ints], Ints]
Implied = Callable[[Arguments], Mapping[str, ShapeRule]]

OPERATORS: dict[str, Operator] = {}
FIRST, ALL = slice(1), slice(None)

# These tune or place the work, or count the inputs, and change no result.
_HINTS = {"ctx", "cudnn_off", "cudnn_tune", "is_int", "num_args", "sparse_grad", "workspace"}
_NOT_AS_FLOATS = {"Cast", "Custom", "_mod", "_mod_scalar", "_rmod_scalar", "broadcast_mod"}
"""On integers, these have gradients of their own, or none."""
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def _number(value: Any) -> float:
    """Integers stay exact."""
    if isinstance(value, str):
        return int(value.rstrip("L")) if re.fullmatch(r"[-+]?\d+L?", value) else float(value)
    if isinstance(value, bool | np.bool_):
        return int(value)
    return sizes.as_size(value) if isinstance(value, int | np.integer) else float(value)


def _integer(value: Any) -> int:
    number: Any = _number(value) if isinstance(value, str) else value
    return int(number) if isinstance(number, float) and number.is_integer() else sizes.as_size(number)


def _converter(annotation: Any) -> Reader:
    """From a Python value, or the text that a symbol file has for it, to a value of the annotated type."""
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    if type(None) in options:
        present = _converter(options[0])
        return lambda value: None if _is_none(value) else present(value)
    if origin is tuple:
        item = _converter(options[0])
        return lambda value: tuple(map(item, _items(value)))
    if origin is Literal:
        return lambda value: _choice(value, options)
    readers: dict[Any, Reader] = {
        bool: lambda value: _TRUTHS[str(value).lower()],
        int: _integer,
        float: _number,
        str: str,
        DType: lambda value: np.dtype(np.float64) if value is float else tr.result_type(np.dtype(value)),
    }
    return readers[annotation]


def _is_none(value: Any) -> bool:
    return value is None or (isinstance(value, str) and value == "None")


def _items(value: Any) -> Any:
    if isinstance(value, str):
        return re.findall(r"[^\s,()\[\]]+", value)
    return value if np.iterable(value) else [value]


def _choice(value: Any, options: tuple[Any, ...]) -> Any:
    if value not in options:
        raise UnsupportedError(f"cannot be {value!r}; use one of {', '.join(map(repr, options))}")
    return value


def _reader(annotation: Any) -> Reader:
    convert = _converter(annotation)

    def read(value: Any) -> Any:
        try:
            return convert(value)
        except (KeyError, OverflowError, TypeError, ValueError):
            raise ArgumentError(f"cannot be {value!r}") from None

    return read


_MXNET = Dialect(
    "argument", _reader, lambda name: name in _HINTS or name.startswith("__"), supplied=["bodies"]
)


class Operator(Schema):
    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        mixed: bool = False,
        implied: Implied = lambda arguments: {},
        outputs: Callable[[Arguments], Sequence[str]] = lambda arguments: ["output"],
        states: Sequence[str] = (),
        alike: slice = slice(0),
    ) -> None:
        """If `mixed`, the inputs may differ in dtype. The function writes to those that `states` names.

        The others tell a graph what it must know before it runs. `implied` gives the inputs whose shapes
        follow from the data's, and `outputs` the ends of the results' names. The inputs that are `alike` have
        the shape of the first result.
        """
        super().__init__(_MXNET, function)
        self.name, self.function, self.mixed = name, function, mixed
        self.implied, self.outputs, self.alike = implied, outputs, alike
        self.states = [self.inputs.index(state) for state in states]
        self.optional = {k for k, x in self.attributes.items() if type(None) in typing.get_args(x.annotation)}

    def specialized(self, attributes: Arguments) -> Operator:
        """The operator that these attributes stand for. Only `Custom` stands for others."""
        return self

    def is_defined(self, attributes: Arguments) -> bool:
        return True

    def slots(self, arguments: Arguments) -> list[str]:
        """The names of the inputs that it reads with these arguments."""
        needed = self.inputs[: self.fewest_inputs] or ["data"] * bool(self.implied(arguments))
        return list(dict.fromkeys([*needed, *self.implied(arguments)]))

    def parse(self, attributes: Arguments) -> dict[str, Any]:
        """Every attribute's value, from Python values or from text. Where None is none, it is the default."""
        try:
            return self.read({k: x for k, x in attributes.items() if k in self.optional or not _is_none(x)})
        except TreadleError as error:
            raise as_mxnet_error(self.name, error) from None

    def __call__(self, /, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
        supplied = {key: attributes.pop(key, ()) for key in self.supplied}
        parsed, given = self.parse(attributes) | supplied, [x for x in inputs if x is not None]
        try:
            self.check_count(len(inputs))
            if len(given) < len(inputs):  # only those before a gap count as given
                self.check_count([x is None for x in inputs].index(True))
            require(given or not self.variadic, "needs one or more arrays")
            if not self.mixed and len(found := {x.dtype for x in given}) > 1:
                names = " and ".join(sorted(map(str, found)))
                raise MXNetError(f"the inputs are {names}, but need one dtype; cast with astype")
            with beside(x.device for x in given):
                results = _listed(self.function(*inputs, **parsed))
                if given and is_taped_integer(*given[: 1 if self.mixed else None]) and not self.supplied:
                    results = self._with_gradients(results, inputs, parsed)
        except TraceError:
            raise
        except TreadleError as error:
            raise as_mxnet_error(self.name, error) from error
        return results

    def _with_gradients(
        self, results: list[Tensor], inputs: Sequence[Any], parsed: Arguments
    ) -> list[Tensor]:
        """In MXNet integers have gradients too: those that floats would have, truncated."""
        if self.states or self.name in _NOT_AS_FLOATS:
            return results
        floats = [
            as_float(x) if x is not None and not (self.mixed and n) else x for n, x in enumerate(inputs)
        ]
        return list(map(standing_for, results, _listed(self.function(*floats, **parsed))))


def _listed(result: Any) -> list[Tensor]:
    return [with_axis(x) for x in ([result] if isinstance(result, Tensor) else result)]


def is_taped_integer(*tensors: Tensor) -> bool:
    return tensors[0].dtype.kind in "iu" and is_taped(*tensors)


def as_float(x: Tensor) -> Tensor:
    return standing_for(tr.astype(x.detach(), tr.float64), x)


def with_axis(x: Tensor) -> Tensor:
    """Outside `np_shape`, MXNet has no arrays without axes."""
    return x if x.ndim or is_np_shape() else x.reshape(1)


def operator(*names: str, **options: Any) -> Callable[[Function], Function]:
    """Enter a function under its names, with the options of `Operator`."""

    def enter(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(names, Operator(names[0], function, **options)))
        return function

    return enter


def vectors(*names: str, axis: int = 1) -> dict[str, ShapeRule]:
    """Implied inputs that are as long as one axis of the data."""
    return dict.fromkeys(names, lambda data: (data[axis],))


def per_sequence(given: Arguments, axis: int = 0) -> dict[str, ShapeRule]:
    """The input that holds a length for each sequence, where `axis` is that of time."""
    return vectors("sequence_length", axis=1 - axis) if given["use_sequence_length"] else {}


def find(name: str) -> Operator:
    if name not in OPERATORS:
        raise NotImplementedByTreadle(f"the MXNet operator {printable(name)} is not implemented")
    return OPERATORS[name]


def require(condition: object, message: str | Callable[[], str]) -> None:
    """A message that shows sizes comes as a function, since writing a symbolic one out pins it."""
    if not condition:
        raise MXNetError(message() if callable(message) else message)


def refuse(condition: object, what: str) -> None:
    if condition:
        raise NotImplementedByTreadle(f"{what} is not implemented")
