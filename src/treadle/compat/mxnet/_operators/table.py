"""The table of operators, and the parsing of their attributes.

An operator's positional parameters are its inputs, and its keyword-only ones are its attributes, under
MXNet's names and in MXNet's order. An attribute's annotation says how to read it.
"""

from __future__ import annotations

import inspect
import re
import typing
from collections.abc import Callable, Mapping
from typing import Any, Literal, TypeVar

import numpy as np

from treadle._errors import TraceError, TreadleError, UnsupportedError, printable
from treadle._graph.dtypes import as_dtype
from treadle._graph.sizes import as_size
from treadle._tensor.devices import beside
from treadle._tensor.tensor import Tensor
from treadle.compat.mxnet.base import MXNetError, NotImplementedByTreadle

Function = TypeVar("Function", bound=Callable[..., Any])
Ints = tuple[int, ...]
Bounds = tuple[int | None, ...]
Floats = tuple[float, ...]
DType = np.dtype[Any]

OPERATORS: dict[str, Operator] = {}

# These tune or place the work, or count the inputs, and change no result.
_HINTS = {"ctx", "cudnn_off", "cudnn_tune", "is_int", "num_args", "sparse_grad", "workspace"}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def _number(value: Any) -> float:
    """Integers stay exact."""
    if isinstance(value, str):
        return int(value.rstrip("L")) if re.fullmatch(r"[-+]?\d+L?", value) else float(value)
    if isinstance(value, bool | np.bool_):
        return int(value)
    return as_size(value) if isinstance(value, int | np.integer) else float(value)


def _integer(value: Any) -> int:
    number: Any = _number(value) if isinstance(value, str) else value
    return int(number) if isinstance(number, float) and number.is_integer() else as_size(number)


def _reader(annotation: Any) -> Callable[[Any], Any]:
    """From a Python value, or the text that a symbol file has for it, to a value of the annotated type."""
    origin, options = typing.get_origin(annotation), typing.get_args(annotation)
    if type(None) in options:
        present = _reader(options[0])
        return lambda value: None if _is_none(value) else present(value)
    if origin is tuple:
        item = _reader(options[0])
        return lambda value: tuple(map(item, _items(value)))
    if origin is Literal:
        return lambda value: _choice(value, options)
    readers: dict[Any, Callable[[Any], Any]] = {
        bool: lambda value: _TRUTHS[str(value).lower()],
        int: _integer,
        float: _number,
        str: str,
        DType: lambda value: np.dtype(np.float64) if value is float else as_dtype(value),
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
        raise NotImplementedByTreadle(f"use one of {', '.join(map(repr, options))}")
    return value


class Operator:
    def __init__(self, name: str, function: Callable[..., Any], mixed: bool) -> None:
        self.name, self.function, self.mixed = name, function, mixed
        parameters = inspect.signature(function, eval_str=True).parameters.values()
        inputs = [x for x in parameters if x.kind is x.POSITIONAL_OR_KEYWORD]
        attributes = [x for x in parameters if x.kind is x.KEYWORD_ONLY]
        self.variadic = any(x.kind is x.VAR_POSITIONAL for x in parameters)
        self.inputs = tuple(x.name for x in inputs)
        self.fewest_inputs = max(sum(x.default is x.empty for x in inputs), self.variadic)
        self.readers = {x.name: _reader(x.annotation) for x in attributes}
        self.defaults = {x.name: x.default for x in attributes if x.default is not x.empty}
        self.optional = {x.name for x in attributes if type(None) in typing.get_args(x.annotation)}

    def parse(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Every attribute's value, from Python values or from text."""
        parsed = dict(self.defaults)
        for key, value in attributes.items():
            if key not in self.readers:
                if key in _HINTS or key.startswith("__") or _is_none(value):
                    continue
                known = ", ".join(self.readers) or "none"
                raise NotImplementedByTreadle(
                    f"{self.name}: {printable(key)} is not among its arguments ({known})"
                )
            if key in self.optional or not _is_none(value):
                parsed[key] = self._read(key, value)
        if len(parsed) < len(self.readers):
            raise MXNetError(f"{self.name}: needs {', '.join(x for x in self.readers if x not in parsed)}")
        return parsed

    def _read(self, key: str, value: Any) -> Any:
        try:
            return self.readers[key](value)
        except NotImplementedByTreadle as error:
            raise NotImplementedByTreadle(f"{self.name}: {key} cannot be {value!r}; {error}") from None
        except (KeyError, OverflowError, TypeError, ValueError):
            raise MXNetError(f"{self.name}: {key} cannot be {value!r}") from None

    def __call__(self, /, *inputs: Tensor | None, **attributes: Any) -> list[Tensor]:
        parsed, given = self.parse(attributes), [x for x in inputs if x is not None]
        lacking = len(inputs) < self.fewest_inputs or any(x is None for x in inputs[: self.fewest_inputs])
        if lacking or (len(inputs) > len(self.inputs) and not self.variadic):
            wanted = "one or more" if self.variadic else ", ".join(self.inputs) or "none"
            raise MXNetError(f"{self.name}: got {len(given)} arrays, but its inputs are: {wanted}")
        if not self.mixed and len(found := {x.dtype for x in given}) > 1:
            names = " and ".join(sorted(map(str, found)))
            raise MXNetError(f"{self.name}: the inputs are {names}, but need one dtype; cast with astype")
        try:
            with beside(x.device for x in given):
                result = self.function(*inputs, **parsed)
        except TraceError:
            raise
        except TreadleError as error:
            kind = NotImplementedByTreadle if isinstance(error, UnsupportedError) else MXNetError
            raise kind(f"{self.name}: {error}") from error
        # Outside its NumPy mode, MXNet has no arrays without axes.
        return [x if x.ndim else x.reshape(1) for x in ([result] if isinstance(result, Tensor) else result)]


def operator(*names: str, mixed: bool = False) -> Callable[[Function], Function]:
    """Enter a function. If `mixed`, its inputs may differ in dtype."""

    def enter(function: Function) -> Function:
        OPERATORS.update(dict.fromkeys(names, Operator(names[0], function, mixed)))
        return function

    return enter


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
