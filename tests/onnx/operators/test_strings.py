"""The operators on strings, and those that only move them."""

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

from tests.onnx.operators.nodes import Fixed, Node, each, each_refusal, floats, ints, microsoft, strings

WORDS = strings([["b", "é", ""], ["a\0", "b", "The"]])
TEXTS = strings(["ab aw wé,,x y", "", "The  cat_1 sat.\nOn a-b", "xx"])


def tokenizer(x=TEXTS, **attributes):
    return microsoft("Tokenizer", x, **{"mark": 0, "mincharnum": 1, "pad_value": "#"} | attributes)


def normalizer(x, locale="C.UTF-8", **attributes):
    return Node("StringNormalizer", strings(x), locale=locale, **attributes)


def counter(x, mode):
    pool = {"pool_strings": list("ababbaabc"), "ngram_counts": [0, 2, 6], "ngram_indexes": [2, 0, 1, 5, 4]}
    lengths = {"min_gram_length": 1, "max_gram_length": 3, "max_skip_count": 1}
    return Node("TfIdfVectorizer", x, mode=mode, weights=[1.0, 2, 3, 4, 5], **pool, **lengths)


@each(
    Node("Concat", WORDS, Fixed(WORDS), axis=1),
    Node("Gather", Fixed(WORDS.ravel()), ints([1, 3, 0])),
    Node("Where", np.array([True, False, True]), WORDS, Fixed("other", object)),
    Node("Equal", WORDS, Fixed(["b", "a", "The"], object)),
    Node("Split", WORDS, axis=1, num_outputs=3, outputs=3),
    Node("ScatterElements", WORDS, ints([[1, 0, 1]]), strings([["x", "y", "z"]])),
    Node("OneHot", ints([1, 0]), ints(2), strings(["off", "on"])),
    Node("Unique", WORDS, outputs=4),
    Node("Unique", WORDS, outputs=4, axis=1, sorted=0),
    Node("Shape", WORDS),
    Node("StringConcat", WORDS, Fixed(["-"], object)),
    Node("StringConcat", Fixed(WORDS), Fixed(WORDS)),
    Node("StringSplit", TEXTS, delimiter=",", outputs=2),
    Node("StringSplit", strings([" a b  c ", "  "]), maxsplit=1, outputs=2),
    Node("StringSplit", strings([""]), outputs=2),
    *[
        normalizer(["Éß İΣ ΟΔΟΣ ǆ", "The"], case_change_action=x, stopwords=["the"])
        for x in ("LOWER", "UPPER")
    ],
    normalizer(
        [["Éa", "the", "The"]], "C", case_change_action="UPPER", stopwords=["the"], is_case_sensitive=1
    ),
    normalizer([["the", "The"]], stopwords=["THE"]),
    Node("Cast", floats([0.1, 1e10, 3, -0.0, np.nan, np.inf, -np.inf]), to=TensorProto.STRING),
    Node("Cast", np.array([2**64 - 1], np.uint64), to=TensorProto.STRING),
    Node("Cast", np.array([True, False]), to=TensorProto.STRING),
    Node("Cast", strings(["1.5", " -1E3x", "+INF", "nan", ".5"]), to=TensorProto.FLOAT),
    Node("Cast", strings(["100.5", "-3", str(2**63 - 1)]), to=TensorProto.INT64),
    *[
        tokenizer(tokenexp=x)
        for x in ("[a-zA-Z0-9_]+", r"\b\w\w+\b", "a|ab", ".", "[a-z]*", r"\S+?", r"^\w+|\pL$")
    ],
    *[tokenizer(separators=x) for x in ([" ", ",+"], ["x*"], [""], [r"\s|\."])],
    tokenizer(tokenexp=r"\w+", mincharnum=3, mark=1),
    tokenizer(TEXTS.reshape(2, 2), separators=[" "], mincharnum=2),
    tokenizer(strings([""]), tokenexp="a", mark=1),
    tokenizer(strings([]), tokenexp="a"),
    *[counter(strings([list("abacbc"), list("zzabca")]), mode) for mode in ("TF", "IDF", "TFIDF")],
    counter(strings(["a"]), "TF"),
)
def test_agrees_with_onnxruntime(node):
    node.check_against_onnxruntime()


def test_what_is_filled_in_is_empty():
    Node("Pad", strings(["a"]), ints([1, 0])).check(strings(["", "a"]))
    Node("NonZero", strings(["", "a"])).check(ints([[1]]))
    fill = numpy_helper.from_array(strings(["x"]))
    Node("ConstantOfShape", ints([2]), value=fill).check(strings(["x", "x"]))


SYNTAX = r"""
    a b 1 é - ] { . \d \W \s \b \B ^ $ \A \z \. \x61 \x{e9} \141 \n \pL \p{Lu} \P{^Nd} \Qa.\E
    [a-c] [^a] []a] [a-] [\d\-] [^\W] [[:upper:]] [[:^alpha:]b] (?i) (?s) (?m) (?i:A) (?P<n>a)
"""
PIECES = SYNTAX.split()


def pattern(random, depth=2):
    parts = []
    for _ in range(random.integers(1, 3)):
        nested = depth and random.random() < 0.4
        parts.append(
            f"({pattern(random, depth - 1)}|{pattern(random, 0)})" if nested else random.choice(PIECES)
        )
        if not parts[-1].startswith("(?"):
            parts[-1] += random.choice(["", "", "*", "+", "?", "{2}", "{1,2}", "{0,}", "+?"])
    return "".join(parts)


@pytest.mark.parametrize("seed", range(40))
def test_random_patterns_mean_what_they_do_in_re2(seed):
    random = np.random.default_rng(seed)
    texts = strings(["".join(random.choice(list("aaabAÉé1 .\n-]"), random.integers(5))) for _ in range(150)])
    Node("RegexFullMatch", texts, pattern=(regex := pattern(random))).check_against_onnxruntime()
    if r"\B" not in regex:  # RE2 finds that between the bytes of a character too
        tokenizer(texts, tokenexp=regex).check_against_onnxruntime()


def test_no_pattern_backtracks():
    text = strings(["a" * 20_000])
    Node("RegexFullMatch", text, pattern="(a+)+b").check(np.array([False]))
    tokenizer(text, tokenexp="(a|aa)*b").check(np.empty((1, 0), object))


@each_refusal(
    *[
        (Node("RegexFullMatch", WORDS, pattern=regex), message)
        for regex, message in [
            ("(a", r"a \) is missing"),
            ("a)", "closes nothing"),
            ("[a", "ends too soon"),
            ("a**", "nothing to repeat"),
            ("(?=a)", "cannot look around"),
            (r"(a)\1", "an escape that RE2 lacks"),
            ("a{1001}", "at most 1000"),
            ("((a{1000}){1000}){1000}", "more than 100,000 parts"),
            ("(((){1000}){1000}){1000}", "more than 100,000 parts"),
            ("(" * 100, "nest more than"),
            (r"\p{Greek}", "general categories"),
        ]
    ],
    (Node("Cast", strings(["one"]), to=TensorProto.FLOAT), "'one' is not a number"),
    (Node("Cast", strings(["9" * 20]), to=TensorProto.INT64), "not an integer of 64 bits"),
    (Node("Add", WORDS, WORDS), "must be a tensor, not a tensor of strings"),
    (Node("Concat", WORDS, ints([[1, 2, 3]]), axis=0), "one type, not int64 and string"),
    (Node("Equal", WORDS, ints(1)), "only with strings"),
    (Node("ScatterND", WORDS, ints([[0]]), WORDS[:1], reduction="add"), "not a tensor of strings"),
    (normalizer(WORDS), r"\[C\] or \[1, C\]"),
    (tokenizer(), "either separators or tokenexp"),
)
def test_refuses(node, message):
    node.check_refused(message)
