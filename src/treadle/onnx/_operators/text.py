"""Counting n-grams of integer tokens."""

import itertools

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, UnsupportedError
from treadle._tensor.conversion import cast
from treadle.onnx._operators.common import check_choice, check_rank, integer
from treadle.onnx._operators.registry import operator


@operator("TfIdfVectorizer", since=9)
def tf_idf(
    x: Tensor,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: tuple[int, ...],
    ngram_indexes: tuple[int, ...],
    pool_int64s: tuple[int, ...] = (),
    pool_strings: tuple[str, ...] = (),
    weights: tuple[float, ...] = (),
) -> Tensor:
    if pool_strings:
        raise UnsupportedError("pool_strings is not supported; number the tokens, and use pool_int64s")
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    check_rank(x, "X", 1, 2)
    integer(max_skip_count, "max_skip_count", least=0)
    integer(max_gram_length, "max_gram_length", least=integer(min_gram_length, "min_gram_length", least=1))
    counts = []
    for length, (start, end) in enumerate(itertools.pairwise([*ngram_counts, len(pool_int64s)]), 1):
        grams = tr.asarray(pool_int64s[start:end], dtype=tr.int64).reshape((-1, length))
        skips = max_skip_count if length > 1 else 0
        strides = range(1, skips + 2) if min_gram_length <= length <= max_gram_length else range(0)
        counts.append(_occurrences(x, grams, strides))
    found = tr.concat(counts, axis=-1)
    if len(ngram_indexes) != found.shape[-1] or min(ngram_indexes, default=-1) < 0:
        raise ArgumentError(f"ngram_indexes needs a position for each of the {found.shape[-1]} n-grams")
    scores = cast(found > 0 if mode == "IDF" else found, tr.float32)
    if weights and mode != "TF":
        scores = scores * tr.asarray(weights)
    return tr.scatter_add(tr.zeros((*x.shape[:-1], max(ngram_indexes) + 1)), ngram_indexes, scores, axis=-1)


def _occurrences(x: Tensor, grams: Tensor, strides: range) -> Tensor:
    """How often each row of `grams` occurs along the last axis of `x`, at any of the strides."""
    total, length = tr.zeros((*x.shape[:-1], grams.shape[0]), dtype=tr.int64), grams.shape[1]
    for stride in itertools.takewhile(lambda stride: stride <= x.shape[-1], strides):
        starts = tr.arange(x.shape[-1] - (length - 1) * stride)
        windows = tr.take(x, starts[:, None, None] + tr.arange(length) * stride, axis=-1)
        total = total + tr.count_nonzero(tr.all(windows == grams, axis=-1), axis=-2)
    return total
