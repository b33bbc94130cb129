"""ONNX's use of a schema: values are checked but not converted, and an attribute may stand for an input."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from treadle._errors import ArgumentError, FormatError
from treadle._schema import Dialect, Reader, Schema
from treadle.onnx._operators import kinds


def _checker(annotation: Any) -> Reader:
    allowed = kinds.allowed(annotation)

    def check(value: Any) -> None:
        if not kinds.fits(value, allowed):
            raise ArgumentError(f"must be {' or '.join(allowed)}, not {kinds.kind_of(value)}")

    return check


# Unknown attributes are reported for the whole model at once, through `takes`.
_ONNX = Dialect("attribute", _checker, ignores=lambda name: True, supplied=["site"], malformed=FormatError)


class Signature(Schema):
    def __init__(self, function: Callable[..., Any], forwards: Callable[..., Any] | None) -> None:
        super().__init__(_ONNX, function, forwards)
        self._checkers = [_checker(x.annotation) for x in self.positional]
        self._named = {x.name: n for n, x in enumerate(self.positional) if x.kind is x.POSITIONAL_OR_KEYWORD}
        self.wants_site = "site" in self.supplied
        self.absent = {n: x.name for n, x in enumerate(self.positional) if x.annotation is None}
        """The names of the inputs that are not supported, by position."""
        self.choices = {
            x.name: get_args(x.annotation)
            for x in (*self.positional, *self.attributes.values())
            if get_origin(x.annotation) is Literal
        }
        """For an attribute of which only some values are supported, those values."""

    def takes(self, attribute: str) -> bool:
        return attribute in self.attributes or attribute in self._named

    def check_node(self, count: int, attributes: Mapping[str, Any]) -> None:
        self.check_count(count, named=attributes)
        for name, position in self._named.items():
            if name in attributes:
                if position < count:
                    raise FormatError(f"{name!r} is both an input and an attribute")
                self.value(f"attribute {name!r}", self._checkers[position], attributes[name])
        self.read(attributes)

    def check_inputs(self, inputs: Sequence[Any]) -> None:
        last = len(self._checkers) - 1  # which takes all that are left
        for position, value in enumerate(inputs):
            self.value(f"input {position}", self._checkers[min(position, last)], value)
