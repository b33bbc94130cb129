"""From the trees of a model to the tables of a `Forest`, in which every test is one comparison of integers.

A feature becomes a *key*: an integer in the order of the floats, with NaN below or above them all, as its
test wants. A test for equality or membership becomes a small search tree.
"""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._errors import FormatError, ShapeError
from treadle._graph.dtypes import DType
from treadle._graph.elementwise import Bitcast
from treadle._graph.forest import ABREAST, COLUMN, LOW, THRESHOLD, Aggregate, Forest
from treadle._graph.node import stored
from treadle._storage import Array, Buffer
from treadle._tensor.devices import ANY
from treadle._tensor.dispatch import apply

Mode = enum.IntEnum("Mode", "LEQ LT GTE GT EQ NEQ MEMBER", start=0)


@dataclass(frozen=True)
class Trees:
    """As a file describes them. A child or a root is the place of a branch, or `~place` of a leaf."""

    roots: Array
    features: Array
    modes: Array
    splits: Array
    members: Mapping[int, Array]
    """Of each branch whose mode is MEMBER."""
    missing_is_true: Array
    children: Array
    """For each branch, the false one and the true one."""
    leaves: int
    votes: tuple[Array, Array, Array]
    """Leaves, their targets, and the weights."""
    width: int


class Ensemble:
    """Trees that are ready for features of one float dtype."""

    def __init__(self, trees: Trees, dtype: DType) -> None:
        _check(trees)
        self.trees, self._word = len(trees.roots), np.dtype(f"i{dtype.itemsize}")
        nodes = _branches(trees, dtype)
        self._depth = _depth(nodes[:, LOW:])
        columns, nodes[:, COLUMN] = np.unique(nodes[:, COLUMN], return_inverse=True)
        self._features, above = np.divmod(columns, 2)
        self._missing = np.where(above, np.iinfo(self._word).max, np.iinfo(self._word).min).astype(self._word)
        # One more leaf, which has no weights, fills up the roots. In the table, the leaves count backward.
        leaves = np.zeros((trees.leaves + 1, 4), np.int64)
        leaves[:, LOW:] = np.arange(-len(leaves), 0)[:, None]
        roots = np.pad(trees.roots, (0, -self.trees % ABREAST), constant_values=~trees.leaves)
        voters, targets, weights = trees.votes
        self.voted, self.is_positive = np.unique(targets).tolist(), bool((weights >= 0).all())
        order, counts = np.argsort(-voters, kind="stable"), np.bincount(voters, minlength=len(leaves))[::-1]
        self._width, self._longest = trees.width, int(counts.max())
        tables = np.concatenate([leaves, nodes]), roots, np.append(0, counts.cumsum()), targets[order]
        self._tables = [
            *[Buffer.copy_of(x, self._word) for x in tables],
            Buffer.copy_of(weights[order], dtype),
        ]

    def scores(self, x: Tensor, kind: Aggregate) -> Tensor:
        """A target that no leaf gave a weight is `UNSCORED`."""
        if not len(self._features):
            keys = tr.zeros((x.shape[0], 1), dtype=self._word)
        elif (last := int(self._features[-1])) >= x.shape[1]:
            raise ShapeError(f"the trees read feature {last}, but X has only {x.shape[1]}")
        else:
            used = tr.take(x.detach(), self._features, axis=1)
            keys = tr.where(tr.isnan(used), self._missing, _ordered(apply(Bitcast(self._word), used + 0.0)))
        tables = [Tensor(stored(table), ANY) for table in self._tables]
        return apply(Forest(kind, self._width, self._depth, self._longest), keys, *tables)


def _ordered(bits: Any) -> Any:
    """The keys of floats that are neither NaN nor -0.0, from their bits. Neighbours differ by 1, but at 0."""
    return bits ^ (bits >> (8 * bits.dtype.itemsize - 1) & np.iinfo(bits.dtype).max)


def _bracket(values: Array, dtype: DType) -> tuple[Array, Array]:
    """The greatest key that is below each value, and the greatest that is not above it."""
    with np.errstate(over="ignore"):
        near = values.astype(dtype) + dtype.type(0)
    keys = _ordered(near.view(f"i{dtype.itemsize}")).astype(np.int64)
    return keys - (near >= values), keys - (near > values)


def _check(trees: Trees) -> None:
    voters, targets, _ = trees.votes
    ranges = {
        "a root": (trees.roots, -trees.leaves, len(trees.modes)),
        "a child": (trees.children, -trees.leaves, len(trees.modes)),
        "a mode": (trees.modes, 0, len(Mode)),
        "a feature": (trees.features, 0, 1 << 31),
        "a target or class": (targets, 0, min(trees.width, 1 << 31)),
    }
    if not len(trees.roots) or not len(voters):
        raise FormatError("it has no trees, or no weights")
    for name, (values, low, high) in ranges.items():
        if len(wrong := values[(values < low) | (values >= high)]):
            number = ~wrong[0] if low and wrong[0] < 0 else wrong[0]
            raise FormatError(f"{name} is numbered {number}, and there is none such")


def _branches(trees: Trees, dtype: DType) -> Array:
    """Their nodes, in which a column is twice the feature, plus 1 if NaN is to be above all."""
    modes, limits = trees.modes, np.iinfo(f"i{dtype.itemsize}")
    true_is_high = (modes == Mode.GT) | (modes == Mode.GTE)
    below, at_most = _bracket(trees.splits, dtype)
    nodes = np.empty((len(modes), 4), np.int64)
    nodes[:, THRESHOLD] = np.where((modes == Mode.LT) | (modes == Mode.GTE), below, at_most)
    never = np.isnan(trees.splits)
    nodes[never, THRESHOLD] = np.where(true_is_high[never], limits.max - 1, limits.min)
    nodes[:, COLUMN] = 2 * trees.features + (trees.missing_is_true == true_is_high)
    nodes[:, LOW:] = np.where(true_is_high[:, None], trees.children, trees.children[:, ::-1])
    added: list[Sequence[int]] = []
    for place, members, outside, inside, missing in _sets(trees):
        below, at_most = _bracket(members[~np.isnan(members)], dtype)
        outcomes = {limits.min: missing}  # for the keys up to each of these
        for key in np.unique(at_most[below < at_most]).tolist():
            outcomes.setdefault(key - 1, outside)
            outcomes[key] = inside
        spans = [*outcomes.items(), (limits.max, outside)][missing == outside and len(outcomes) > 1 :]
        nodes[place] = _search(spans, 2 * int(trees.features[place]), added, len(nodes))
    return np.concatenate([nodes, np.array(added, np.int64).reshape(-1, 4)])


def _sets(trees: Trees) -> list[tuple[int, Array, int, int, int]]:
    """Each test of a set: its place and members, and its children for a value outside, inside and missing.

    Before MEMBER, a set was spelled as a chain of EQ. The first of those now tests for them all.
    """
    modes, (false, true), missing = trees.modes, trees.children.T, trees.missing_is_true
    parents, after = np.bincount(trees.children[trees.children >= 0], minlength=len(modes)), false.clip(0)
    goes_on = (modes == Mode.EQ) & (false >= 0) & (modes[after] == Mode.EQ) & (parents[after] == 1)
    goes_on &= (
        (trees.features[after] == trees.features) & (true[after] == true) & ~np.isin(after, trees.roots)
    )
    found = []
    for first in np.setdiff1d(np.flatnonzero(modes >= Mode.EQ), after[goes_on]).tolist():
        chain = [first]
        while goes_on[chain[-1]]:
            chain.append(false[chain[-1]])
        no, yes = int(false[chain[-1]]), int(true[first])
        members = trees.members.get(first, trees.splits[chain])
        if modes[first] == Mode.NEQ:  # which holds for NaN
            found.append((first, members, yes, no, yes))
        else:
            found.append((first, members, no, yes, yes if missing[chain].any() else no))
    return found


def _search(
    spans: Sequence[tuple[int, int]], column: int, added: list[Sequence[int]], first: int
) -> Sequence[int]:
    """The top of a balanced tree over two or more spans. The rest is `added`, to go from `first` on."""
    middle, children = len(spans) // 2, []
    for half in spans[:middle], spans[middle:]:
        if len(half) > 1:
            added.append(_search(half, column, added, first))
        children.append(half[0][1] if len(half) == 1 else first + len(added) - 1)
    return spans[middle - 1][0], column, *children


def _depth(children: Array) -> int:
    """The length of the longest path. Branches are taken away once nothing leads to them."""
    parents = np.bincount(children[children >= 0], minlength=len(children))
    level, depth = np.flatnonzero(parents == 0), 0
    while len(level):
        below = children[level]
        below, counts = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= counts
        level, depth = below[parents[below] == 0], depth + 1
    if parents.any():
        raise FormatError("its branches form a cycle, so that a descent might never end")
    return depth
