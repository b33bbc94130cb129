"""An operator is a function, and its signature is its schema.

Positional parameters are its inputs. Keyword-only ones are its attributes, each read as its annotation says.
One that is annotated with a keyword-only dataclass takes all the attributes that are its fields.
"""

import dataclasses
import inspect
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter
from typing import Any

from treadle._errors import ArgumentError, TreadleError, UnsupportedError, printable

Reader = Callable[[Any], Any]
"""It refuses a value with an ArgumentError or UnsupportedError, whose text follows the attribute's name."""


@dataclasses.dataclass(frozen=True)
class Dialect:
    """All that differs between the libraries whose operators are bound."""

    noun: str
    """Its word for an attribute."""
    reader: Callable[[Any], Reader]
    """From an annotation."""
    ignores: Callable[[str], bool]
    """Whether an attribute may be passed over by an operator that lacks it."""
    supplied: Collection[str] = ()
    """Keyword parameters that are no attributes, as the caller fills them."""
    malformed: type[TreadleError] = ArgumentError


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    return list(inspect.signature(function, eval_str=True).parameters.values())


class Schema:
    def __init__(
        self, dialect: Dialect, function: Callable[..., Any], forwards: Callable[..., Any] | None = None
    ) -> None:
        """A function with `**keywords` also has the attributes of the one that it `forwards` them to."""
        self._dialect, own = dialect, _parameters(function)
        self.positional = [x for x in own if x.kind not in (x.KEYWORD_ONLY, x.VAR_KEYWORD)]
        self.inputs = tuple(x.name for x in self.positional if x.kind is not x.VAR_POSITIONAL)
        self.variadic = len(self.inputs) < len(self.positional)
        self.fewest_inputs = sum(x.default is x.empty for x in self.positional) - self.variadic

        keywords = [x for x in own + (_parameters(forwards) if forwards else []) if x.kind is x.KEYWORD_ONLY]
        self.supplied = {x.name for x in keywords if x.name in dialect.supplied}
        self.attributes: dict[str, Parameter] = {}
        self._groups: dict[str, tuple[Any, list[str]]] = {}
        for x in keywords:
            if x.name in self.supplied:
                continue
            if _is_group(x.annotation):
                fields = {field.name: field for field in _parameters(x.annotation)}
                self.attributes |= fields
                self._groups[x.name] = x.annotation, list(fields)
            else:
                self.attributes[x.name] = x
        self.readers = {name: dialect.reader(x.annotation) for name, x in self.attributes.items()}
        self.defaults = {name: x.default for name, x in self.attributes.items() if x.default is not x.empty}

    def check_count(self, count: int, named: Collection[str] = ()) -> None:
        """That so many inputs will do, beside those that are `named`."""
        if count > len(self.inputs) and not self.variadic:
            raise self._dialect.malformed(f"it takes at most {len(self.inputs)} inputs, not {count}")
        for position in range(count, self.fewest_inputs):
            if self.inputs[position] not in named:
                known = ", ".join(self.inputs)
                raise self._dialect.malformed(f"it lacks input {position}; its inputs are {known}")

    def read(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """The function's keyword arguments, defaults included."""
        noun, values = self._dialect.noun, dict(self.defaults)
        for name, value in given.items():
            if name in self.readers:
                values[name] = self.value(f"{noun} {name!r}", self.readers[name], value)
            elif not self._dialect.ignores(name):
                known = ", ".join(self.readers) or "none"
                raise UnsupportedError(
                    f"{noun} '{printable(name)}' is not implemented; the {noun}s are: {known}"
                )
        if len(values) < len(self.readers):
            lacking = " and ".join(repr(name) for name in self.readers if name not in values)
            raise self._dialect.malformed(f"it lacks {noun} {lacking}")
        for name, (group, fields) in self._groups.items():
            values[name] = group(**{field: values.pop(field) for field in fields})
        return values

    def value(self, subject: str, reader: Reader, given: Any) -> Any:
        try:
            return reader(given)
        except ArgumentError as error:
            raise self._dialect.malformed(f"{subject} {error}") from None
        except UnsupportedError as error:
            raise UnsupportedError(f"{subject} {error}") from None


def _is_group(annotation: Any) -> bool:
    """A dataclass that is itself one value, as a graph is, takes its fields by position."""
    return dataclasses.is_dataclass(annotation) and all(x.kw_only for x in dataclasses.fields(annotation))
