"""The operators on the text of strings."""

import functools
from collections.abc import Callable
from operator import add

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, ShapeError
from treadle._graph.sizes import greatest
from treadle.onnx._operators import hosted
from treadle.onnx._operators.automata import Automaton, automaton
from treadle.onnx._operators.common import check_choice, check_rank, integer
from treadle.onnx._operators.registry import operator
from treadle.onnx._values import Strings


@operator("StringConcat", since=20)
def concatenate(x: Strings, y: Strings) -> Strings:
    return hosted.as_strings(add, x, y)


@operator("RegexFullMatch", since=20)
def full_match(x: Strings, *, pattern: str = "") -> Tensor:
    return hosted.as_numbers(automaton(pattern).matches, x, dtype=tr.bool)


@operator("StringSplit", since=20)
def split(x: Strings, *, delimiter: str = "", maxsplit: int = -1) -> tuple[Strings, Tensor]:
    return hosted.expanded(functools.partial(_split, delimiter, maxsplit), x, "")


def _split(delimiter: str, most: int, text: str) -> list[str]:
    if delimiter:
        return text.split(delimiter, most) if text else []
    return text.strip().split(None, most)


@operator("StringNormalizer", since=10)
def normalize(
    x: Strings,
    *,
    case_change_action: str = "NONE",
    is_case_sensitive: int = 0,
    locale: str = "",
    stopwords: tuple[str, ...] = (),
) -> Strings:
    check_choice("case_change_action", case_change_action, ("NONE", "LOWER", "UPPER"))
    if x.ndim != 1 and (x.ndim != 2 or x.shape[0] != 1):
        raise ShapeError(f"X must have shape [C] or [1, C], not {x.shape}")
    lower, upper = (_ascii_lower, _ascii_upper) if locale in ("C", "POSIX") else (_lower, _upper)
    if stopwords:
        fold = str if is_case_sensitive else lower
        stops = frozenset(map(fold, stopwords))
        (kept,) = tr.nonzero(
            hosted.as_numbers(lambda text: fold(text) not in stops, x, dtype=tr.bool).reshape(-1)
        )
        blank = greatest(1 - kept.shape[0], 0)  # if nothing is left, there is one empty string
        x = Strings(tr.pad(tr.take(x.codes, kept, axis=-1), [(0, 0)] * (x.ndim - 1) + [(0, blank)]))
    if case_change_action == "NONE":
        return x
    return hosted.as_strings(lower if case_change_action == "LOWER" else upper, x)


def _ascii_lower(text: str) -> str:
    return text.encode(errors="surrogatepass").lower().decode(errors="surrogatepass")


def _ascii_upper(text: str) -> str:
    return text.encode(errors="surrogatepass").upper().decode(errors="surrogatepass")


def _lower(text: str) -> str:
    """Each character changes by itself, and into one, as in C."""
    return text.replace("Σ", "σ").replace("İ", "i").lower()  # noqa: RUF001


def _upper(text: str) -> str:
    if len(upper := text.upper()) == len(text):
        return upper
    return "".join(c.upper() if len(c.upper()) == 1 else c for c in text)


@operator("com.microsoft.Tokenizer")
def tokenize(
    x: Strings,
    *,
    mark: int,
    mincharnum: int,
    pad_value: str,
    separators: tuple[str, ...] = (),
    tokenexp: str = "",
) -> Strings:
    check_rank(x.codes, "X", 1, 2)
    integer(mincharnum, "mincharnum", least=1)
    if not separators and not tokenexp:
        raise ArgumentError("it needs either separators or tokenexp")
    if x.size == 0:
        return x
    find: Callable[[str], list[str]]
    if separators == ("",) or (not separators and tokenexp == "."):
        if mincharnum > 1:
            raise ArgumentError(f"mincharnum is {mincharnum}, but each token is one character")
        find = list
    elif separators:
        find = functools.partial(_separated, list(map(automaton, separators)), mincharnum)
    else:
        find = functools.partial(automaton(tokenexp).tokens, shortest=mincharnum)
    if not mark:
        return hosted.expanded(find, x, pad_value)[0]
    tokens = hosted.expanded(lambda text: ["\x02", *find(text), "\x03"], x, pad_value)[0]
    return tokens if tokens.shape[-1] > 2 else Strings(tokens.codes[..., :0])


def _separated(separators: list[Automaton], shortest: int, text: str) -> list[str]:
    tokens = [text]
    for separator in separators:
        tokens = [part for token in tokens for part in separator.split(token) if len(part) >= shortest]
    return tokens
