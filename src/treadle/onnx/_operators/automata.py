"""Matching regular expressions in linear time, with the longest match at each place, as RE2 does.

Python's `re` can do neither. A pattern becomes a graph of positions, and the sets of them that texts
reach become the states of a deterministic automaton.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator

from treadle._limits import MOST_PATTERN_PARTS, check_count
from treadle.onnx._operators import patterns
from treadle.onnx._operators.patterns import Boundary, Character, Choice, Repeat, Series, Tree

MOST_MOVES = 100_000
"""That are remembered."""

_END = 0
_Place = tuple[frozenset[int], int]


class _State(dict[str, "tuple[bool, _State | None]"]):
    """From the next character, or "" at the end, to whether a match ends before it, and the next state."""

    __slots__ = ("automaton", "before", "positions")

    def __init__(self, automaton: Automaton, positions: frozenset[int], before: str) -> None:
        self.automaton, self.positions, self.before = automaton, positions, before

    def __missing__(self, character: str) -> tuple[bool, _State | None]:
        self[character] = move = self.automaton.move(self, character)
        return move


class Automaton:
    def __init__(self, pattern: str) -> None:
        self._tests: list[Character | Boundary | None] = [None]
        self._next: list[list[int]] = [[]]
        self._first = frozenset([self._add(tree := patterns.parse(pattern), _END)])
        self._run = _as_run(tree)
        self._states: dict[tuple[frozenset[int], str], _State] = {}
        self._starts: dict[str, _State] = {}
        """By the character before."""
        self._moves = 0

    def _position(self, test: Character | Boundary | None, following: list[int]) -> int:
        check_count("the pattern, written out,", len(self._tests), "parts", MOST_PATTERN_PARTS)
        self._tests.append(test)
        self._next.append(following)
        return len(self._tests) - 1

    def _add(self, tree: Tree, then: int) -> int:
        """The position from which the tree is matched, on the way to `then`."""
        match tree:
            case Series(parts):
                return functools.reduce(lambda rest, part: self._add(part, rest), reversed(parts), then)
            case Choice(options):
                return self._position(None, [self._add(option, then) for option in options])
            case Repeat(part, least, most):
                if most is None:
                    rest = self._position(None, [then])
                    self._next[rest].append(self._add(part, rest))
                else:
                    rest = then
                    for _ in range(most - least):
                        rest = self._position(None, [self._add(part, rest), then])
                return self._add(Series([part] * least), rest)
        return self._position(tree, [then])

    def _state(self, positions: frozenset[int], before: str) -> _State:
        if before not in ("", "\n"):  # boundaries tell no more apart than this
            before = "a" if patterns.is_word(before) else " "
        return self._states.setdefault((positions, before), _State(self, positions, before))

    def _start(self, before: str) -> _State:
        self._starts[before] = state = self._state(self._first, before)
        return state

    def move(self, state: _State, character: str) -> tuple[bool, _State | None]:
        self._moves += 1 + len(state.positions) // 16
        if self._moves > MOST_MOVES:
            self._states, self._starts, self._moves = {}, {}, 0
        seen, waiting, after = set[int](), list(state.positions), set[int]()
        while waiting:
            if (position := waiting.pop()) in seen:
                continue
            seen.add(position)
            if isinstance(test := self._tests[position], Character):
                after.update(self._next[position] if character and test.test(character) else ())
            elif test is None or test.test(state.before, character):
                waiting += self._next[position]
        return _END in seen, self._state(frozenset(after), character) if after else None

    def matches(self, text: str) -> bool:
        """Whether all of the text does."""
        state: _State | None = self._starts.get("") or self._start("")
        for character in text:
            assert state is not None
            if (state := state[character][1]) is None:
                return False
        return state is not None and state[""][0]

    def tokens(self, text: str, shortest: int) -> list[str]:
        if self._run and shortest == 1 and text.isascii():
            return self._run.findall(text)
        return [text[start:end] for start, end in self._spans(text, shortest)]

    def split(self, text: str) -> list[str]:
        if self._run and text.isascii():
            return self._run.split(text)
        parts, position = [], 0
        for start, end in self._spans(text, 0):
            parts.append(text[position:start])
            position = max(end, start + 1)  # in onnxruntime, a match of nothing takes a character
        return [*parts, text[position:]]

    def _spans(self, text: str, shortest: int) -> Iterator[tuple[int, int]]:
        """The matches from left to right, each as long as it can be. Those below `shortest` take nothing."""
        characters, start, starts = [*text, ""], 0, self._starts
        hopeless: set[_Place] = set()  # or each start could read to the end in vain
        while start <= len(text):
            state: _State | None = starts.get(characters[start - 1])
            state = self._start(characters[start - 1]) if state is None else state
            end, position = -1, start
            tail: list[_Place] = []
            while state is not None:
                ends, following = state[characters[position]]
                if ends:
                    end, tail = position, []
                elif position > start:
                    if (place := (state.positions, position)) in hopeless:
                        break
                    tail.append(place)
                state, position = following, position + 1
            if tail:
                hopeless.update(tail)
            if end - start >= shortest:
                yield start, end
                start = max(end, start + 1)
            else:
                start += 1


def _as_run(tree: Tree) -> re.Pattern[str] | None:
    """Most patterns are a run of one class. On ASCII, `re` finds those rightly, and much faster."""
    match tree:
        case Choice([Series([Character() as part])]):
            return _as_run(Choice([Series([Repeat(part, 1, 1)])]))
        case Choice([Series([Repeat(Character(test), least, most)])]) if least:
            members = re.escape("".join(filter(test, map(chr, range(128)))))
            return re.compile(f"[{members}]{{{least},{most or ''}}}") if members else None
    return None


automaton = functools.lru_cache(64)(Automaton)
