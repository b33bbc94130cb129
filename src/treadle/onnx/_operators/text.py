"""Counting n-grams of tokens."""

import itertools

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, DTypeError
from treadle._graph.indexing import Scatter
from treadle._graph.sizes import greatest
from treadle._storage import Array
from treadle._tensor.conversion import cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.primitives import gathered, positions
from treadle.onnx._operators.common import check_choice, check_rank, integer
from treadle.onnx._operators.lookup import places
from treadle.onnx._operators.registry import operator
from treadle.onnx._values import Strings, codes_of

MANY_SKIPS = 16


@operator("TfIdfVectorizer", since=9)
def tf_idf(
    x: Tensor | Strings,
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
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    check_rank(tokens := codes_of(x), "X", 1, 2)
    integer(max_skip_count, "max_skip_count", least=0)
    integer(max_gram_length, "max_gram_length", least=integer(min_gram_length, "min_gram_length", least=1))
    if isinstance(x, Strings) != bool(pool_strings):
        raise DTypeError("strings need pool_strings, and integers pool_int64s")
    pool = Strings.constant(pool_strings).codes.numpy() if pool_strings else np.array(pool_int64s, np.int64)
    bounds = enumerate(itertools.pairwise([*ngram_counts, len(pool)]), 1)
    groups = [pool[start:end].reshape(-1, length) for length, (start, end) in bounds]
    if len(ngram_indexes) != (total := sum(map(len, groups))) or min(ngram_indexes, default=-1) < 0:
        raise ArgumentError(f"ngram_indexes needs a position for each of the {total} n-grams")
    words, rows = np.unique(pool), tokens if x.ndim == 2 else tokens[None]
    numbers, width = places(rows, words), max(ngram_indexes) + 1
    # It is rare for skips to outnumber the tokens, so only then does the plan depend on how many there are.
    skips = max_skip_count if max_skip_count <= MANY_SKIPS else min(max_skip_count, rows.shape[1])
    counts, first = tr.zeros((rows.shape[0], width)), 0
    for length, grams in enumerate(groups, 1):
        columns = np.array([*ngram_indexes[first : (first := first + len(grams))], 0])
        if min_gram_length <= length <= max_gram_length and len(grams):
            for stride in range(1, skips + 2 if length > 1 else 2):
                found = _matches(numbers, np.searchsorted(words, grams), len(words) + 1, stride)
                where = positions(found.shape, 0), gathered(tr.asarray(columns), found)
                counts = apply(Scatter("add"), counts, cast(found < len(grams), tr.float32), *where)
    scores = cast(counts > 0, tr.float32) if mode == "IDF" else counts
    if weights and mode != "TF":
        if len(weights) != total:
            raise ArgumentError(f"weights needs a value for each of the {total} n-grams, not {len(weights)}")
        by_column = np.zeros(width, np.float32)
        by_column[list(ngram_indexes)] = weights
        scores = scores * tr.asarray(by_column)
    return scores if x.ndim == 2 else scores[0]


def _matches(numbers: Tensor, grams: Array, base: int, stride: int) -> Tensor:
    """Which of `grams` starts at each place in a row, or `len(grams)`. Words are numbers below `base`.

    A prefix that some n-gram has is numbered too, and with the next word makes the key of a longer one.
    """
    length = grams.shape[1]
    starts = greatest(numbers.shape[1] - (length - 1) * stride, 0)
    keys, found = grams[:, 0], numbers[:, :starts]
    for place in range(1, length):
        prefixes, ranks = np.unique(keys, return_inverse=True)
        keys = ranks * base + grams[:, place]
        found = places(found, prefixes) * base + numbers[:, place * stride :][:, :starts]
    return places(found, keys)
