"""Sentences as batches of numbers."""

from __future__ import annotations

import bisect
import itertools
import random
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from treadle.compat._engine import ArgumentError
from treadle.compat.mxnet import ndarray as nd
from treadle.compat.mxnet.io import DataBatch, DataDesc, DataIter


def encode_sentences(
    sentences: Iterable[Iterable[Any]],
    vocab: dict[Any, int] | None = None,
    invalid_label: int = -1,
    invalid_key: Any = "\n",
    start_label: int = 0,
    unknown_token: Any = None,
) -> tuple[list[list[int]], dict[Any, int]]:
    """Each word as a number. Without a `vocab`, one is made, and given back."""
    known = {invalid_key: invalid_label} if vocab is None else vocab
    taken = set(known.values()) | {invalid_label}
    free = (x for x in itertools.count(start_label) if x not in taken)

    def number(word: Any) -> int:
        if word not in known and vocab is not None and not unknown_token:
            raise ArgumentError(f"encode_sentences: {word!r} is not in vocab; give an unknown_token")
        word = word if word in known else unknown_token or word
        if word not in known:
            known[word] = next(free)
        return known[word]

    return [list(map(number, sentence)) for sentence in sentences], known


class BucketSentenceIter(DataIter):
    """Each sentence is padded to the shortest bucket that holds it. A word's label is the next word."""

    def __init__(
        self,
        sentences: Sequence[Sequence[int]],
        batch_size: int,
        buckets: Sequence[int] | None = None,
        invalid_label: int = -1,
        data_name: str = "data",
        label_name: str = "softmax_label",
        dtype: Any = "float32",
        layout: str = "NT",
    ) -> None:
        super().__init__(batch_size)
        lengths = sorted(
            buckets or [x for x, count in Counter(map(len, sentences)).items() if count >= batch_size]
        )
        rows: dict[int, list[list[int]]] = {length: [] for length in lengths}
        for sentence in sentences:
            for length in lengths[bisect.bisect_left(lengths, len(sentence)) :][:1]:
                rows[length].append([*sentence, *[invalid_label] * (length - len(sentence))])
        self.buckets, self.data = (
            [x for x in rows if rows[x]],
            [np.array(x, dtype) for x in rows.values() if x],
        )
        if not self.buckets or layout not in ("NT", "TN"):
            raise ArgumentError(
                "BucketSentenceIter: needs a sentence that fits a bucket, and layout 'NT' or 'TN'"
            )
        if dropped := len(sentences) - sum(map(len, self.data)):
            warnings.warn(f"discarded {dropped} sentences longer than the largest bucket", stacklevel=3)
        self.invalid_label, self.layout, self.data_name, self.label_name = (
            invalid_label,
            layout,
            data_name,
            label_name,
        )
        self.default_bucket_key = self.buckets[-1]
        self.provide_data, self.provide_label = self._described(self.default_bucket_key)
        starts = [range(0, len(x) - batch_size + 1, batch_size) for x in self.data]
        self.idx = [(bucket, start) for bucket, each in enumerate(starts) for start in each]
        self.reset()

    def _described(self, length: int) -> list[list[DataDesc]]:
        shape = (self.batch_size, length) if self.layout == "NT" else (length, self.batch_size)
        return [[DataDesc(name, shape, layout=self.layout)] for name in (self.data_name, self.label_name)]

    def reset(self) -> None:
        self.curr_idx = 0
        random.shuffle(self.idx)
        for rows in self.data:
            np.random.shuffle(rows)

    def next(self) -> DataBatch:
        if self.curr_idx == len(self.idx):
            raise StopIteration
        bucket, start = self.idx[self.curr_idx]
        self.curr_idx += 1
        words = self.data[bucket][start : start + self.batch_size]
        following = np.full_like(words, self.invalid_label)
        following[:, :-1] = words[:, 1:]
        data, label = (
            [nd.array(x if self.layout == "NT" else x.T, dtype=x.dtype)] for x in (words, following)
        )
        return DataBatch(data, label, 0, None, self.buckets[bucket], *self._described(self.buckets[bucket]))
