"""Checking a node against the parameters of the function that defines its operator."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from treadle._errors import FormatError
from treadle.onnx._operators import kinds


class Signature:
    """An operator's parameters, with those of the function to which it forwards its other keywords."""

    def __init__(self, function: Callable[..., Any], forwards: Callable[..., Any] | None) -> None:
        own = inspect.signature(function, eval_str=True).parameters
        more = inspect.signature(forwards, eval_str=True).parameters if forwards else {}
        self._parameters = {name: x for name, x in own.items() if x.kind is not x.VAR_KEYWORD}
        self._parameters |= {name: x for name, x in more.items() if x.kind is x.KEYWORD_ONLY}
        self._kinds = {name: kinds.allowed(x.annotation) for name, x in self._parameters.items()}
        self._inputs = [x for x in self._parameters.values() if x.kind is not x.KEYWORD_ONLY]
        self.wants_site = "site" in self._parameters
        self.absent = {n: x.name for n, x in enumerate(self._inputs) if x.annotation is None}
        """The names of the inputs that are not supported, by position."""
        self.choices = {
            name: get_args(x.annotation)
            for name, x in self._parameters.items()
            if get_origin(x.annotation) is Literal
        }
        """For an attribute of which only some values are supported, those values."""

    def takes(self, attribute: str) -> bool:
        found = self._parameters.get(attribute)
        named = found is not None and found.kind in (found.KEYWORD_ONLY, found.POSITIONAL_OR_KEYWORD)
        return named and attribute != "site"

    def check_node(self, count: int, attributes: Mapping[str, Any]) -> None:
        """That so many inputs, and these attributes, give each parameter one value of its kind."""
        if count > len(self._inputs) and not any(x.kind is x.VAR_POSITIONAL for x in self._inputs):
            raise FormatError(f"it takes at most {len(self._inputs)} inputs, not {count}")
        for position, (name, x) in enumerate(self._parameters.items()):
            given = position < count and x.kind is not x.KEYWORD_ONLY
            if name in attributes:
                if given:
                    raise FormatError(f"{name!r} is both an input and an attribute")
                self._check_kind(f"attribute {name!r}", name, attributes[name])
            elif not given and x.default is x.empty and x.kind is not x.VAR_POSITIONAL and name != "site":
                lack = f"attribute {name!r}" if x.kind is x.KEYWORD_ONLY else f"input {position}"
                raise FormatError(f"it lacks {lack}")

    def check_inputs(self, inputs: Sequence[Any]) -> None:
        last = len(self._inputs) - 1  # which takes all that are left
        for position, value in enumerate(inputs):
            self._check_kind(f"input {position}", self._inputs[min(position, last)].name, value)

    def _check_kind(self, subject: str, parameter: str, value: Any) -> None:
        if not kinds.fits(value, allowed := self._kinds[parameter]):
            raise FormatError(f"{subject} must be {' or '.join(allowed)}, not {kinds.kind_of(value)}")
