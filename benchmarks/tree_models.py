"""Ensembles of 100 trees, fitted by scikit-learn, each with 1,000 rows that it has not seen."""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper
from sklearn import ensemble

FEATURES = 30


def write(model: Any, path: Path) -> dict[str, np.ndarray]:
    """As skl2onnx does. Gives the inputs."""
    x = np.random.default_rng(0).standard_normal((6000, FEATURES), np.float32)
    model.fit(x[1000:], np.sin(x[1000:, :10]).sum(axis=1) + x[1000:, 10] * x[1000:, 11])
    trees = [estimator.tree_ for estimator in np.ravel(model.estimators_)]

    def joined(read: Any) -> np.ndarray:
        return np.concatenate([read(tree) for tree in trees])

    ids, leaf = joined(lambda t: np.arange(t.node_count)), joined(lambda t: t.children_left < 0)
    owners = np.repeat(np.arange(len(trees)), [tree.node_count for tree in trees])
    attributes = {
        "nodes_treeids": owners,
        "nodes_nodeids": ids,
        "nodes_modes": np.where(leaf, "LEAF", "BRANCH_LEQ"),
        "nodes_featureids": joined(lambda t: t.feature.clip(0)),
        "nodes_values": joined(lambda t: t.threshold),
        "nodes_truenodeids": joined(lambda t: t.children_left.clip(0)),
        "nodes_falsenodeids": joined(lambda t: t.children_right.clip(0)),
        "target_treeids": owners[leaf],
        "target_nodeids": ids[leaf],
        "target_ids": 0 * ids[leaf],
        "target_weights": joined(lambda t: t.value.ravel())[leaf]
        * getattr(model, "learning_rate", 1 / len(trees)),
    }
    lists = {name: values.tolist() for name, values in attributes.items()}
    node = helper.make_node("TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **lists)
    given, made = (
        helper.make_tensor_value_info(n, 1, ["batch", size]) for n, size in [("x", FEATURES), ("y", 1)]
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph([node], "trees", [given], [made])
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return {"x": x[:1000]}


MODELS = {
    "boosted_trees": ensemble.GradientBoostingRegressor(max_depth=6, max_features=8, random_state=0),
    "deep_trees": ensemble.RandomForestRegressor(max_features=8, random_state=0),
}
