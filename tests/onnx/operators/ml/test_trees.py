"""Ensembles of trees, against onnxruntime and against their definition on the reference device."""

import itertools

import numpy as np
import pytest
from onnx import numpy_helper

import treadle as tr
from tests.onnx.operators.nodes import between, each, each_refusal, floats, ml, normal

MODES = ["LEQ", "LT", "GTE", "GT", "EQ", "NEQ", "MEMBER"]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"]
SPLITS = [-np.inf, -1.5, -1e-45, -0.0, 0.0, 1e-45, 1.0, 2.0, 3.0, np.inf]


def rows(count=40, dtype=np.float32):
    return (
        np.random.default_rng(count).choice([*SPLITS, np.nan, 0.5, -7, 1.0000001], (count, 3)).astype(dtype)
    )


def grown(modes, trees=11, width=3, targets=None, weights=(-1, 1), prefix="target"):
    """Random trees in the older form."""
    random, nodes, votes = np.random.default_rng(trees), [], []

    def grow(tree, ids, depth):
        own, place = next(ids), len(nodes)
        nodes.append((tree, own, "LEAF", 0, 0.0, 0, 0, 0))
        if depth < 6 and random.random() < 0.8:
            children = grow(tree, ids, depth + 1), grow(tree, ids, depth + 1)
            test = (
                f"BRANCH_{random.choice(modes)}",
                random.integers(3),
                random.choice(SPLITS),
                random.integers(2),
            )
            nodes[place] = tree, own, *test, *children
        else:
            chosen = targets or random.permutation(width)[: random.integers(1, width + 1)]
            votes.extend((tree, own, target, random.uniform(*weights)) for target in chosen)
        return own

    for tree in range(trees):
        grow(2 * tree, itertools.count(), 0)
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids falsenodeids"
    columns = zip([f"nodes_{x}" for x in names.split()], zip(*nodes, strict=True), strict=True)
    names = [f"{prefix}_{x}" for x in ("treeids", "nodeids", "ids", "weights")]
    return dict([*columns, *zip(names, zip(*votes, strict=True), strict=True)])


def regressor(x=None, modes=MODES[:6], trees=11, width=3, **attributes):
    attributes = grown(modes, trees, width, weights=(0, 1 / trees)) | {"n_targets": width} | attributes
    return ml("TreeEnsembleRegressor", rows() if x is None else x, version=3, **attributes)


def classifier(labels, targets=None, weights=(-1, 1), trees=3, **attributes):
    attributes |= grown(["LEQ"], trees, len(labels), targets, weights, "class")
    attributes["classlabels_strings" if isinstance(labels[0], str) else "classlabels_int64s"] = labels
    return ml("TreeEnsembleClassifier", rows(), outputs=2, **attributes)


def newer(x, modes, splits, true, false, **attributes):
    """On the first feature. A child is a branch's place, or `~place` of a leaf, which weighs its place."""
    leaves = -min(*true, *false)
    defaults = {
        "tree_roots": [0],
        "n_targets": 1,
        "nodes_modes": numpy_helper.from_array(np.uint8([MODES.index(mode) for mode in modes])),
        "nodes_splits": numpy_helper.from_array(np.array(splits, x.dtype)),
        "nodes_featureids": [0] * len(modes),
        "leaf_targetids": [0] * leaves,
        "leaf_weights": numpy_helper.from_array(np.arange(leaves, dtype=x.dtype)),
    }
    for side, children in ("true", true), ("false", false):
        defaults[f"nodes_{side}nodeids"] = [max(child, ~child) for child in children]
        defaults[f"nodes_{side}leafs"] = [int(child < 0) for child in children]
    return ml("TreeEnsemble", x, version=5, **defaults | attributes)


def members(*values):
    return numpy_helper.from_array(floats(values))


@each(
    *[regressor(modes=[mode]) for mode in MODES[:6]],
    *[regressor(aggregate_function=x, trees=2) for x in ("AVERAGE", "MIN", "MAX")],
    *[regressor(post_transform=x, trees=2) for x in TRANSFORMS[:4]],
    *[regressor(post_transform=x, width=1) for x in ("LOGISTIC", "PROBIT")],
    *[regressor(rows(count)) for count in (1, 9, 2100)],
    regressor(rows(dtype=np.float64)),
    regressor(base_values=[1.0, 2, 3]),
    regressor(trees=16),
    *[classifier(["a", "b", "c"], post_transform=x, trees=1) for x in TRANSFORMS[:4]],
    classifier([7, 3, 5], base_values=[0.5, 0, -0.5]),
    *[classifier([7, 3], [0], post_transform=x, base_values=[0.25]) for x in TRANSFORMS[:3]],
    *[classifier(["no", "yes"], [0], (0, 0.3), post_transform=x) for x in TRANSFORMS[:3]],
    classifier([7, 3], [1], post_transform="LOGISTIC"),
    *[
        newer(
            rows(dtype=dtype),
            [mode, "LT"],
            [1, 0],
            [1, -2],
            [-1, -3],
            nodes_missing_value_tracks_true=[missing, 0],
        )
        for mode in MODES[:6]
        for dtype, missing in [(np.float32, 0), (np.float64, 1)]
    ],
    newer(
        rows(),
        ["MEMBER"] * 2,
        [0, 0],
        [-1, -2],
        [1, -3],
        membership_values=members(3, 1, np.nan, 2, 0.5, np.nan),
    ),
    *[
        newer(rows(), ["LT"], [1], [-1], [-2], n_targets=2, leaf_targetids=[1, 1], post_transform=n)
        for n in (0, 3)
    ],
    newer(rows(), ["LT", "GT"], [1, 2], [-1, -3], [-2, -4], tree_roots=[0, 1], aggregate_function=0),
)
def test_agrees_with_onnxruntime(node):
    node.check_against_onnxruntime()


@each(
    regressor(), regressor(rows(dtype=np.float64), aggregate_function="MIN"), classifier([1, 2, 3], trees=1)
)
def test_the_kernel_has_the_bits_of_its_definition(node):
    with tr.settings(device="reference"):
        expected = node.run()
    node.check(*expected, tolerance=0)


def test_one_kernel_serves_every_batch_on_any_threads():
    node = regressor()
    node.model.graph.input[0].type.tensor_type.shape.dim.add(dim_param="N")
    node.model.graph.input[0].type.tensor_type.shape.dim.add(dim_value=3)
    runner, x = tr.Runner(node.model, threads=3), rows(3000)
    whole = tr.Runner(node.model, threads=1).run({"x0": x})["y0"]
    assert [step.kind for step in runner.profile({"x0": x})].count("forest") == 1
    before = tr.stats().plans_built
    for count in 2999, 700, 3000:
        np.testing.assert_array_equal(runner.run({"x0": x[:count]})["y0"], whole[:count])
    assert tr.stats().plans_built == before
    assert runner.run({"x0": x[:0]})["y0"].shape == (0, 3)


def stump(x, **attributes):
    defaults = {
        "nodes_treeids": [0, 0, 0],
        "nodes_nodeids": [0, 1, 2],
        "nodes_featureids": [0, 0, 0],
        "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
        "nodes_values": [0.5, 0, 0],
        "nodes_truenodeids": [1, 0, 0],
        "nodes_falsenodeids": [2, 0, 0],
        "target_treeids": [0, 0],
        "target_nodeids": [1, 2],
        "target_ids": [0, 0],
        "target_weights": [1.0, 2.0],
        "n_targets": 1,
    }
    return ml("TreeEnsembleRegressor", x, version=3, **defaults | attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("mode", "test"), [("LEQ", np.less_equal), ("GTE", np.greater_equal), ("EQ", np.equal)]
)
@pytest.mark.parametrize("split", [0.1, 0.7, -1e-60, 1e300, np.nan])
def test_a_float64_threshold_is_not_rounded(split, mode, test, dtype):
    x = np.array([[0.1], [0.7], [0], [np.inf], [-np.inf], [3e38]], dtype)
    splits = numpy_helper.from_array(np.array([split, 0, 0]))
    node = stump(
        x, nodes_values=None, nodes_values_as_tensor=splits, nodes_modes=[f"BRANCH_{mode}", "LEAF", "LEAF"]
    )
    node.check(np.where(test(x.astype(np.float64), split), 1, 2).astype(np.float32))


def test_the_newer_form_numbers_its_transforms_as_the_standard_does():
    """onnxruntime swaps these two."""
    for number, expected in (1, [1 / (1 + np.e), np.e / (1 + np.e)]), (2, [0.5, np.e / (1 + np.e)]):
        node = newer(
            floats([[5]]), ["LT"], [1], [-1], [-2], n_targets=2, leaf_targetids=[1, 1], post_transform=number
        )
        node.check(floats([expected]))


def test_ids_may_be_any_numbers():
    ids = {"nodes_nodeids": [2**40, 7, -3], "nodes_truenodeids": [-3, 0, 0], "nodes_falsenodeids": [7, 0, 0]}
    stump(floats([[0], [1]]), target_nodeids=[7, -3], **ids).check(floats([[2], [1]]))


def test_a_target_without_weights_has_its_base_value():
    stump(floats([0]), n_targets=2, base_values=[0.5, 7], aggregate_function="MIN").check(floats([[1.5, 7]]))


def test_integers_are_features_too():
    stump(between(-2, 3, 9, 1)).check(np.where(between(-2, 3, 9, 1) < 1, 1, 2).astype(np.float32))


def test_a_chain_of_equalities_shares_its_branch():
    x, count = floats([[n] for n in [*range(-1, 50), np.nan]]), 20
    node = newer(x, ["EQ"] * count, range(0, 2 * count, 2), [-2] * count, [*range(1, count), -1])
    node.check(floats(np.isin(x, range(0, 2 * count, 2))))


def test_a_tree_may_be_very_deep():
    x, depth = floats([[-1], [1234.5], [1e9]]), 3000
    node = newer(x, ["LT"] * depth, range(depth), [~n for n in range(depth)], [*range(1, depth), ~depth])
    node.check(floats([[0], [1235], [depth]]))


def test_two_classes_with_weights_of_their_own_give_the_likelier_label():
    labels, scores = classifier([7, 3], [0, 1], (0, 1)).run()
    assert labels.tolist() == np.array([7, 3])[scores.argmax(axis=1)].tolist()


@each_refusal(
    (stump(normal(2, 1), nodes_truenodeids=[0, 0, 0]), "form a cycle"),
    (stump(normal(2, 1), nodes_truenodeids=[9, 0, 0]), "node 9 of tree 0, and there is none"),
    (stump(normal(2, 1), target_treeids=[0, 1]), "node 2 of tree 1, and there is none"),
    (stump(normal(2, 1), nodes_nodeids=[0, 1, 1]), "more than one node 1"),
    (stump(normal(2, 1), nodes_featureids=[-1, 0, 0]), "a feature is numbered -1"),
    (stump(normal(2, 1), target_ids=[0, 1]), "a target or class is numbered 1"),
    (stump(normal(2, 1), nodes_values=[0.5]), r"nodes_\* must have one length, not \[1, 3\]"),
    (stump(normal(2, 1), nodes_modes=["BRANCH_ODD", "LEAF", "LEAF"]), "'BRANCH_ODD'"),
    (stump(normal(2, 1), base_values=[1.0, 2]), "base_values must have 1"),
    (stump(normal(2, 1), post_transform="EXP"), "post_transform='EXP'"),
    (ml("TreeEnsembleRegressor", normal(2, 1)), "no trees"),
    (newer(rows(), ["EQ", "EQ"], [1, 2], [-1, -1], [1, 0]), "form a cycle"),
    (newer(rows(), ["EQ", "EQ", "EQ"], [1, 2, 3], [-1, -1, -1], [1, 2, 1]), "form a cycle"),
    (newer(rows(), ["LT"], [1], [-1], [5]), "a child is numbered 5"),
    (newer(rows(), ["LT"], [1], [-1], [-2], nodes_truenodeids=[2]), "a child is numbered 2"),
    (newer(rows(), ["LT"], [1], [-1], [-2], tree_roots=[1]), "a root is numbered 1"),
    (newer(rows(), ["MEMBER"], [0], [-1], [-2]), "0 sets, for 1 tests"),
)
def test_a_malformed_ensemble_is_refused_at_load(node, message):
    with pytest.raises(tr.TreadleError, match=message):
        tr.Runner(node.model)


def test_too_few_features_are_refused():
    stump(normal(2, 1), nodes_featureids=[1, 0, 0]).check_refused("read feature 1, but X has only 1")
