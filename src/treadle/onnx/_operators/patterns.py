"""Regular expressions in RE2's syntax, parsed into trees."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from treadle._errors import FormatError, UnsupportedError
from treadle._limits import MOST_DEPTH

MOST_REPEATS = 1000
"""RE2's limit."""

Test = Callable[[str], bool]


class Character(NamedTuple):
    test: Test


class Boundary(NamedTuple):
    """It tests the characters on either side of a position. Beyond the text, they are ""."""

    test: Callable[[str, str], bool]


class Series(NamedTuple):
    parts: list[Any]


class Choice(NamedTuple):
    options: list[Any]


class Repeat(NamedTuple):
    part: Any
    least: int
    most: int | None


Tree = Character | Boundary | Series | Choice | Repeat


def _within(ends: str) -> Test:
    """Each pair of characters is a range."""
    ranges = list(zip(ends[::2], ends[1::2], strict=True))
    return lambda c: any(low <= c <= high for low, high in ranges)


is_word = _within("09AZ__az")
_NAMED = {
    "alnum": "09AZaz",
    "alpha": "AZaz",
    "ascii": "\0\x7f",
    "blank": "\t\t  ",
    "cntrl": "\0\x1f\x7f\x7f",
    "digit": "09",
    "graph": "!~",
    "lower": "az",
    "print": " ~",
    "punct": "!/:@[`{~",
    "space": "\t\r  ",
    "upper": "AZ",
    "word": "09AZ__az",
    "xdigit": "09AFaf",
}
_SHORT = {"d": _within("09"), "s": _within("\t\n\f\r  "), "w": is_word}
_CONTROLS = {"a": "\a", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_BOUNDARIES: dict[str, Callable[[str, str], bool]] = {
    "A": lambda before, after: not before,
    "z": lambda before, after: not after,
    "b": lambda before, after: is_word(before) != is_word(after),
    "B": lambda before, after: is_word(before) == is_word(after),
    "^": lambda before, after: before in ("", "\n"),
    "$": lambda before, after: after in ("", "\n"),
}
_CATEGORY = "C[cfos]?|L[lmotu]?|M[cen]?|N[dlo]?|P[cdefios]?|S[ckmo]?|Z[lps]?"


def parse(pattern: str) -> Tree:
    parser = _Parser(pattern)
    tree = parser.choice(frozenset(), 0)
    if parser.take(r"\)"):
        parser.refuse("a ) closes nothing")
    return tree


def _either_case(test: Test) -> Test:
    return lambda c: any(test(x) for x in (c, c.lower(), c.upper(), c.upper().lower()) if len(x) == 1)


class _Parser:
    def __init__(self, pattern: str) -> None:
        self._pattern, self._position = pattern, 0

    def take(self, syntax: str) -> re.Match[str] | None:
        if found := re.compile(syntax, re.DOTALL | re.ASCII).match(self._pattern, self._position):
            self._position = found.end()
        return found

    def refuse(self, reason: str) -> NoReturn:
        raise FormatError(
            f"the pattern {self._pattern[:80]!r} is not valid RE2 at {self._position}: {reason}"
        )

    def choice(self, flags: frozenset[str], depth: int) -> Tree:
        if depth > MOST_DEPTH:
            self.refuse(f"groups nest more than {MOST_DEPTH} deep")
        options: list[list[Tree]] = [[]]
        while not self.take(r"(?=\))|\Z"):
            if self.take(r"\|"):
                options.append([])
            elif found := self.take(r"\(\?([imsU]*)(?:-([imsU]+))?([:)])"):
                changed = flags.union(found[1]).difference(found[2] or "")
                if found[3] == ":":
                    options[-1].append(self._repeated(self._group(changed, depth)))
                else:
                    flags = changed
            elif found := self.take(r"\\Q(.*?)(?:\\E|\Z)"):
                quoted = [Character(self._cased(c.__eq__, flags)) for c in found[1]]
                options[-1] += [*quoted[:-1], *map(self._repeated, quoted[-1:])]
            else:
                options[-1].append(self._repeated(self._atom(flags, depth)))
        return Choice(list(map(Series, options)))

    def _group(self, flags: frozenset[str], depth: int) -> Tree:
        tree = self.choice(flags, depth + 1)
        return tree if self.take(r"\)") else self.refuse("a ) is missing")

    def _repeated(self, part: Tree) -> Tree:
        """Whether a repetition is lazy changes neither the longest match nor a full one."""
        if found := self.take(r"([*+?])\??"):
            return Repeat(part, int(found[1] == "+"), 1 if found[1] == "?" else None)
        if not (found := self.take(r"\{(\d{1,9})(,(\d{0,9}))?\}\??")):
            return part
        least = int(found[1])
        most = int(found[3]) if found[3] else None if found[2] else least
        if not least <= (least if most is None else most) <= MOST_REPEATS:
            self.refuse(f"counts must ascend, and be at most {MOST_REPEATS}")
        return Repeat(part, least, most)

    def _atom(self, flags: frozenset[str], depth: int) -> Tree:
        if self.take(r"\((?:\?P?<\w+>|(?!\?))"):
            return self._group(flags, depth)
        if self.take(r"\("):
            self.refuse("there is no such group; RE2 cannot look around")
        if self.take(r"[*+?]|\{\d+(,\d*)?\}"):
            self.refuse("there is nothing to repeat")
        if found := self.take(r"\\([AzbB])|([$^])"):
            return Boundary(_BOUNDARIES[found[1] or (found[2] if "m" in flags else "Az"[found[2] == "$"])])
        if self.take(r"\."):
            return Character(lambda c: c != "\n" or "s" in flags)
        if found := self.take(r"\[(\^?)"):
            members = [self._member(flags)]  # which may be a ]
            while not self.take(r"\]"):
                members.append(self._member(flags))
            return Character(lambda c, negated=bool(found[1]): any(x(c) for x in members) != negated)  # type: ignore[misc]
        return Character(self._class(flags) or self._cased(self._literal().__eq__, flags))

    def _cased(self, test: Test, flags: frozenset[str], negated: bool = False) -> Test:
        cased = _either_case(test) if "i" in flags else test
        return (lambda c: not cased(c)) if negated else cased

    def _member(self, flags: frozenset[str]) -> Test:
        if found := self.take(r"\[:(\^?)(\w*):\]"):
            ends = _NAMED.get(found[2]) or self.refuse(f"there is no class {found[0]}")
            return self._cased(_within(ends), flags, bool(found[1]))
        if test := self._class(flags):
            return test
        low = self._literal()
        if (high := self._literal() if self.take(r"-(?!\])") else low) < low:
            self.refuse("a range must ascend")
        return self._cased(_within(low + high), flags)

    def _class(self, flags: frozenset[str]) -> Test | None:
        if found := self.take(r"\\([dswDSW])"):
            return self._cased(_SHORT[found[1].lower()], flags, found[1].isupper())
        if not (found := self.take(r"\\([pP])(?:\{(\^?)(\w*)\}|(\w))")):
            return None
        name, negated = found[3] or found[4] or "", (found[1] == "P") != bool(found[2])
        if name != "Any" and not re.fullmatch(_CATEGORY, name):
            raise UnsupportedError(
                f"{found[0]} is not one of Unicode's general categories; list a script's ranges"
            )
        return self._cased(
            lambda c: name == "Any" or unicodedata.category(c).startswith(name), flags, negated
        )

    def _literal(self) -> str:
        if found := self.take(r"\\x(?:([\da-fA-F]{2})|\{0*((?:10|[\da-fA-F])?[\da-fA-F]{1,4})\})"):
            return chr(int(found[1] or found[2], 16))
        if found := self.take(r"\\(0[0-7]{0,2}|[1-7][0-7]{1,2})"):
            return chr(int(found[1], 8))
        if found := self.take(r"\\([afnrtv]|[^a-zA-Z\d])"):
            return _CONTROLS.get(found[1], found[1])
        return (self.take(r"[^\\]") or self.refuse("it ends too soon, or has an escape that RE2 lacks"))[0]
