"""Ensembles of decision trees, in the two forms that ONNX has for them."""

from collections.abc import Callable, Sized
from typing import Any, Literal, get_args

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._errors import ArgumentError, FormatError
from treadle._graph.dtypes import DType
from treadle._graph.forest import UNSCORED, Aggregate
from treadle._graph.node import placeholder
from treadle._storage import Array
from treadle._tensor.conversion import cast
from treadle._tensor.devices import ANY
from treadle.onnx._operators.common import integer
from treadle.onnx._operators.ml.common import (
    Floats,
    Integers,
    Texts,
    Transform,
    as_rows,
    both_classes,
    chosen,
    constant,
    listed,
    transformed,
)
from treadle.onnx._operators.ml.ensemble import Ensemble, Mode, Trees
from treadle.onnx._operators.registry import Site, operator
from treadle.onnx._values import AnyTensor

Function = Literal["AVERAGE", "SUM", "MIN", "MAX"]

_KINDS: dict[str, Aggregate] = {"AVERAGE": "add", "SUM": "add", "MIN": "minimum", "MAX": "maximum"}
_LEAF = -1
_MODES = {"LEAF": _LEAF} | {f"BRANCH_{mode.name}": mode.value for mode in Mode if mode != Mode.MEMBER}


def _no_rows() -> Tensor:
    """With every feature that a tree may read."""
    return Tensor(placeholder((0, (1 << 31) - 1), tr.float32), ANY)


def _prepared(x: Tensor, site: Site, read: Callable[[], Trees]) -> tuple[Tensor, Ensemble]:
    """All of a node's plans share its tables."""
    dtype: DType = tr.float64 if x.dtype == tr.float64 else tr.float32
    if dtype.name not in site.state:
        site.state[dtype.name] = Ensemble(read(), dtype)
    return as_rows(x, dtype), site.state[dtype.name]


def _floats(values: Floats, tensor: Tensor | None) -> Array:
    return np.asarray(values if tensor is None else tensor.numpy().ravel(), np.float64)


def _columns(prefix: str, *lists: Sized) -> None:
    if len(lengths := set(map(len, lists))) > 1:
        raise FormatError(f"the attributes {prefix}_* must have one length, not {sorted(lengths)}")


def _regressed(x: Tensor, ensemble: Ensemble, function: Function) -> Tensor:
    scores = ensemble.scores(x, kind := _KINDS[function])
    if kind != "add":
        return tr.where(scores == UNSCORED[kind], 0, scores)
    return scores / ensemble.trees + 0.0 if function == "AVERAGE" else scores + 0.0


def _with_base(scores: Tensor, base: Array) -> Tensor:
    if len(base) not in (0, scores.shape[1]):
        raise ArgumentError(f"base_values must have {scores.shape[1]} values or none, not {len(base)}")
    return scores + constant(base, scores.dtype) if len(base) else scores


@operator("ai.onnx.ml.TreeEnsemble", since=5, sample=_no_rows)
def tree_ensemble(
    x: Tensor,
    *,
    leaf_targetids: Integers,
    leaf_weights: Tensor,
    nodes_falseleafs: Integers,
    nodes_falsenodeids: Integers,
    nodes_featureids: Integers,
    nodes_modes: Tensor,
    nodes_splits: Tensor,
    nodes_trueleafs: Integers,
    nodes_truenodeids: Integers,
    tree_roots: Integers,
    aggregate_function: Literal[0, 1, 2, 3] = 1,
    membership_values: Tensor | None = None,
    n_targets: int | None = None,
    nodes_hitrates: Tensor | None = None,
    nodes_missing_value_tracks_true: Integers = (),
    post_transform: Literal[0, 1, 2, 3, 4] = 0,
    site: Site,
) -> Tensor:
    def read() -> Trees:
        modes, splits = nodes_modes.numpy().ravel().astype(np.int64), _floats((), nodes_splits)
        missing, weights = nodes_missing_value_tracks_true or (0,) * len(modes), _floats((), leaf_weights)
        places, are_leaves = [nodes_falsenodeids, nodes_truenodeids], [nodes_falseleafs, nodes_trueleafs]
        _columns("nodes", modes, splits, missing, nodes_featureids, *places, *are_leaves)
        _columns("leaf", weights, leaf_targetids)
        children, roots = np.array(places, np.int64).T, np.array(tree_roots, np.int64)
        if (lowest := min(children.min(initial=0), roots.min(initial=0))) < 0:
            raise FormatError(f"a root or a child is numbered {lowest}, and there is none such")
        return Trees(
            roots,
            np.array(nodes_featureids, np.int64),
            modes,
            splits,
            _members(_floats((), membership_values), modes),
            np.array(missing, bool),
            np.where(np.array(are_leaves, bool).T, ~children, children),
            len(weights),
            (np.arange(len(weights)), np.array(leaf_targetids, np.int64), weights + 0.0),
            max(leaf_targetids, default=0) + 1 if n_targets is None else n_targets,
        )

    scores = _regressed(*_prepared(x, site, read), get_args(Function)[aggregate_function])
    return cast(transformed(scores, get_args(Transform)[post_transform]), x.dtype)


def _members(values: Array, modes: Array) -> dict[int, Array]:
    """Each set ends with NaN, though the last need not."""
    tests = np.flatnonzero(modes == Mode.MEMBER).tolist()
    sets = [part for part in np.split(values, np.flatnonzero(np.isnan(values)) + 1) if len(part)]
    if len(sets) != len(tests):
        raise FormatError(f"membership_values has {len(sets)} sets, for {len(tests)} tests of membership")
    return dict(zip(tests, sets, strict=True))


def _listed_trees(
    votes: tuple[Integers, Integers, Integers, Array],
    width: int,
    *,
    nodes_falsenodeids: Integers = (),
    nodes_featureids: Integers = (),
    nodes_hitrates: Floats = (),
    nodes_hitrates_as_tensor: Tensor | None = None,
    nodes_missing_value_tracks_true: Integers = (),
    nodes_modes: Texts = (),
    nodes_nodeids: Integers = (),
    nodes_treeids: Integers = (),
    nodes_truenodeids: Integers = (),
    nodes_values: Floats = (),
    nodes_values_as_tensor: Tensor | None = None,
) -> Trees:
    """The older form, in which leaves are among the nodes, and a node is known by its tree and an id."""
    missing = nodes_missing_value_tracks_true or (0,) * len(nodes_modes)
    splits = _floats(nodes_values, nodes_values_as_tensor)
    lists = nodes_treeids, nodes_nodeids, nodes_featureids, nodes_falsenodeids, nodes_truenodeids, missing
    _columns("nodes", nodes_modes, splits, *lists)
    _columns("class_* or target", *votes)
    if unknown := set(nodes_modes) - _MODES.keys():
        raise FormatError(f"nodes_modes has {min(unknown)!r}, which is none of {', '.join(_MODES)}")
    trees, ids, features, false, true, tracks = np.array(lists, np.int64)
    modes = np.fromiter(map(_MODES.__getitem__, nodes_modes), np.int64)
    branch, find = modes != _LEAF, _finder(trees, ids)
    numbers = np.where(branch, branch.cumsum() - 1, -(~branch).cumsum())
    children = np.stack([numbers[find(trees[branch], x[branch])] for x in (false, true)], axis=1)
    voting_trees, voting_ids, targets = np.array(votes[:3], np.int64)
    voters = ~numbers[find(voting_trees, voting_ids)]
    counted = voters >= 0  # old converters gave weights to branches too
    return Trees(
        numbers[np.sort(np.unique(trees, return_index=True)[1])],  # a tree's first node is its root
        features[branch],
        modes[branch],
        splits[branch],
        {},
        tracks[branch] != 0,
        children,
        int((~branch).sum()),
        (voters[counted], targets[counted], votes[3][counted] + 0.0),
        width,
    )


def _finder(trees: Array, ids: Array) -> Callable[[Array, Array], Array]:
    """A function from trees and ids to places among the nodes."""
    if not len(trees):
        raise FormatError("it has no trees")
    all_trees, all_ids = np.unique(trees), np.unique(ids)

    def keys(in_trees: Array, of_ids: Array) -> Array:
        return np.searchsorted(all_trees, in_trees) * len(all_ids) + np.searchsorted(all_ids, of_ids)

    known, places, counts = np.unique(keys(trees, ids), return_index=True, return_counts=True)
    if len(twice := places[counts > 1]):
        raise FormatError(f"tree {trees[twice[0]]} has more than one node {ids[twice[0]]}")

    def find(in_trees: Array, of_ids: Array) -> Array:
        found: Array = places[np.searchsorted(known, keys(in_trees, of_ids)).clip(max=len(known) - 1)]
        if len(lost := np.flatnonzero((trees[found] != in_trees) | (ids[found] != of_ids))):
            raise FormatError(
                f"it refers to node {of_ids[lost[0]]} of tree {in_trees[lost[0]]}, and there is none such"
            )
        return found

    return find


@operator("ai.onnx.ml.TreeEnsembleRegressor", forwards=_listed_trees, sample=_no_rows)
def tree_regressor(
    x: Tensor,
    *,
    aggregate_function: Function = "SUM",
    base_values: Floats = (),
    base_values_as_tensor: Tensor | None = None,
    n_targets: int = 1,
    post_transform: Transform = "NONE",
    target_ids: Integers = (),
    target_nodeids: Integers = (),
    target_treeids: Integers = (),
    target_weights: Floats = (),
    target_weights_as_tensor: Tensor | None = None,
    site: Site,
    **nodes: Any,
) -> Tensor:
    def read() -> Trees:
        votes = target_treeids, target_nodeids, target_ids, _floats(target_weights, target_weights_as_tensor)
        return _listed_trees(votes, integer(n_targets, "n_targets", least=1), **nodes)

    scores = _regressed(*_prepared(x, site, read), aggregate_function)
    scores = _with_base(scores, _floats(base_values, base_values_as_tensor))
    return cast(transformed(scores, post_transform), tr.float32)


@operator("ai.onnx.ml.TreeEnsembleClassifier", forwards=_listed_trees, sample=_no_rows)
def tree_classifier(
    x: Tensor,
    *,
    base_values: Floats = (),
    base_values_as_tensor: Tensor | None = None,
    class_ids: Integers = (),
    class_nodeids: Integers = (),
    class_treeids: Integers = (),
    class_weights: Floats = (),
    class_weights_as_tensor: Tensor | None = None,
    classlabels_int64s: Integers = (),
    classlabels_strings: Texts = (),
    post_transform: Transform = "NONE",
    site: Site,
    **nodes: Any,
) -> tuple[AnyTensor, Tensor]:
    def read() -> Trees:
        votes = class_treeids, class_nodeids, class_ids, _floats(class_weights, class_weights_as_tensor)
        return _listed_trees(votes, labels.size, **nodes)

    labels = listed("classlabels", classlabels_int64s, classlabels_strings)
    x, ensemble = _prepared(x, site, read)
    sums, base = ensemble.scores(x, "add"), _floats(base_values, base_values_as_tensor)
    if labels.size == 2 and len(ensemble.voted) == 1:
        # The weights of one class alone are for the positive one, whichever it is.
        column, is_probability = ensemble.voted[0], ensemble.is_positive
        scores = _with_base(sums + 0.0, base.repeat(2) * (np.arange(2) == column) if len(base) == 1 else base)
        winner = scores[:, column] > (0.5 if is_probability else 0)
        if column == 0 and len(base) < 2:
            return chosen(labels, winner), cast(
                both_classes(scores[:, :1], post_transform, is_probability), tr.float32
            )
    else:
        scores = _with_base(sums + 0.0, np.append(base, 0) if (len(base), labels.size) == (1, 2) else base)
        unscored = (sums == 0) & tr.signbit(sums) & (not len(base))
        winner = tr.argmax(tr.where(unscored, -np.inf, scores), axis=1)
    return chosen(labels, winner), cast(transformed(scores, post_transform), tr.float32)
