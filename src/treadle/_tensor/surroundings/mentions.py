"""What a function's code mentions: paths such as `self.options["rate"]`, and names of other attributes.

Nothing is interpreted. An instruction that is not known here ends a path, which only makes the guards wider.
"""

from __future__ import annotations

import dis
import functools
import itertools
import operator
import re
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple

_BY_NAME = {"getattr", "hasattr", "setattr", "delattr"}
_ATTRIBUTE = {"LOAD_ATTR", "LOAD_METHOD", "STORE_ATTR", "DELETE_ATTR"}
_CONSTANT = {"LOAD_CONST", "LOAD_SMALL_INT"}
_VARIABLE = {*dis.haslocal, *dis.hasfree}
_BOOKKEEPING = {"MAKE_CELL", "LOAD_CLOSURE"}
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "%": operator.mod,
    "//": operator.floordiv,
    "&": operator.and_,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


class Item(NamedTuple):
    key: Hashable


Steps = tuple[str | Item, ...]


class Use(NamedTuple):
    """What happens on the spot to the value at the end of a path."""

    called: bool = False
    arithmetic: tuple[tuple[str, int], ...] = ()
    """Operators with constants, as in `step % 4 == 3`. Only the outcome matters, and that may well settle."""

    def outcome(self, read: Callable[[], Any]) -> Any:
        value = read()
        for symbol, constant in self.arithmetic if type(value) is int else ():
            value = _OPERATORS[symbol](value, constant)
        return type(read()), value


ANY_USE = Use()


class Path(NamedTuple):
    root: str
    is_global: bool
    steps: Steps
    use: Use


@dataclass
class Mentions:
    paths: dict[Path, None] = field(default_factory=dict)
    """From globals, and from the function's own variables."""
    names: set[str] = field(default_factory=set)
    """Of attributes of objects that only a run would tell."""
    imports: set[str] = field(default_factory=set)


def names_in(steps: Steps) -> list[str]:
    return [step for step in steps if isinstance(step, str)]


@functools.lru_cache(4096)
def mentions_of(code: CodeType) -> Mentions:
    """Those of the functions and comprehensions inside it too."""
    found = Mentions()
    for path, assigned in _paths(code, found):
        found.paths[path] = None
        if assigned:
            found.names.update(names_in(path.steps))
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            nested = mentions_of(inner)
            found.names |= nested.names
            found.imports |= nested.imports
            for path in nested.paths:
                if path.is_global or path.root in inner.co_freevars:
                    found.paths[path] = None
                else:
                    found.names.update(names_in(path.steps))
        elif isinstance(inner, str | tuple) and not _BY_NAME.isdisjoint(code.co_names):
            found.names.update(names_in(inner if isinstance(inner, tuple) else (inner,)))
        if isinstance(inner, str) and "format" in code.co_names:
            found.names.update(re.findall(r"\.(\w+)", inner))  # as in "{0.rate}"
    if "super" in code.co_names and code.co_argcount:
        found.paths[Path(code.co_varnames[0], False, (), ANY_USE)] = None
    return found


def _paths(code: CodeType, found: Mentions) -> Iterator[tuple[Path, bool]]:
    """Each with whether the code assigns to its root. What belongs to no path goes into `found`."""
    instructions = [x for x in dis.get_instructions(code) if x.opname != "EXTENDED_ARG" or x.is_jump_target]
    assigned = {name for x in instructions if "STORE" in x.opname for name in _roots(x)}
    calls = {_start(x) for x in instructions if x.opname.startswith("CALL")} - {None}
    position = 0
    while position < len(instructions):
        first, position = instructions[position], position + 1
        if _roots(first) == ("getattr",) and (spelled := _spelled_out(instructions, position)):
            path, position = spelled
            yield path, path.root in assigned
        elif roots := _roots(first):
            steps, position = _steps(instructions, position)
            following = instructions[position].opname if position < len(instructions) else ""
            use = Use(_start(first) in calls and "ATTR" not in following, _arithmetic(instructions, position))
            for root in roots[:-1]:
                yield Path(root, False, (), ANY_USE), False
            yield Path(roots[-1], first.opcode not in _VARIABLE, steps, use), roots[-1] in assigned
        elif first.opname == "IMPORT_NAME":
            found.imports.update([first.argval, first.argval.partition(".")[0]])
        elif first.opname == "MATCH_CLASS":
            found.names.add("__dict__")
        elif first.opcode in dis.hasname:
            found.names.add(first.argval)


def _roots(instruction: dis.Instruction) -> tuple[str, ...]:
    if instruction.opcode in _VARIABLE and instruction.opname not in _BOOKKEEPING:
        return instruction.argval if isinstance(instruction.argval, tuple) else (instruction.argval,)
    is_global = instruction.opname.endswith("_GLOBAL") or instruction.opname == "LOAD_NAME"
    return (instruction.argval,) if is_global else ()


def _steps(instructions: list[dis.Instruction], position: int) -> tuple[Steps, int]:
    steps: list[str | Item] = []
    while position + 1 < len(instructions) and not instructions[position].is_jump_target:
        this, then = instructions[position : position + 2]
        subscript = (then.opname.endswith("_SUBSCR") or then.argrepr == "[]") and not then.is_jump_target
        if this.opname in _ATTRIBUTE:
            steps.append(this.argval)
            position += 1
        elif this.opname in _CONSTANT and subscript and isinstance(this.argval, str | int):
            steps.append(Item(this.argval))
            position += 2
        else:
            break
        if not instructions[position - 1].opname.startswith(("LOAD", "BINARY")):
            break
    return tuple(steps), position


def _spelled_out(instructions: list[dis.Instruction], position: int) -> tuple[Path, int] | None:
    """The path in `getattr(options, "rate", 0)`. With a name that is computed, any attribute may be read."""
    first = instructions[position]
    steps, end = _steps(instructions, position + 1)
    constants = list(itertools.takewhile(lambda x: x.opname in _CONSTANT, instructions[end : end + 2]))
    end += len(constants)
    if len(_roots(first)) != 1 or not constants or not isinstance(constants[0].argval, str):
        return None
    if end == len(instructions) or "CALL" not in instructions[end].opname:
        return None
    return Path(first.argval, first.opcode not in _VARIABLE, (*steps, constants[0].argval), ANY_USE), end


def _arithmetic(instructions: list[dis.Instruction], position: int) -> tuple[tuple[str, int], ...]:
    found: list[tuple[str, int]] = []
    if instructions[position - 1].opname.startswith(("LOAD", "BINARY")):
        for n in range(position, len(instructions) - 1, 2):
            constant, operation = instructions[n : n + 2]
            symbol = operation.argrepr.removeprefix("bool(").removesuffix(")")
            fits = constant.opname in _CONSTANT and type(constant.argval) is int and symbol in _OPERATORS
            if (
                not fits
                or not operation.opname.endswith("_OP")
                or constant.is_jump_target
                or operation.is_jump_target
            ):
                break
            found.append((symbol, constant.argval))
    return tuple(found)


def _start(instruction: dis.Instruction) -> tuple[int | None, int] | None:
    """A call starts where its function does, in the source."""
    where = instruction.positions
    return None if where is None or where.col_offset is None else (where.lineno, where.col_offset)
