"""Linear models and support vector machines."""

import numpy as np

from tests.onnx.operators.nodes import between, each, each_refusal, microsoft, ml, normal, strings

X = normal(30, 4)
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]


def listed(count):
    return normal(count).tolist()


def linear(x, labels, rows, **attributes):
    attributes["classlabels_strings" if isinstance(labels[0], str) else "classlabels_ints"] = labels
    return ml(
        "LinearClassifier", x, outputs=2, coefficients=listed(4 * rows), intercepts=listed(rows), **attributes
    )


def machine(counts, kernel="RBF", probabilities=False, **attributes):
    classes, total = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    defaults = {
        "kernel_type": kernel,
        "kernel_params": [0.3, 0.5, 3],
        "classlabels_strings": list("abcde"[:classes]),
        "vectors_per_class": counts,
        "support_vectors": listed(4 * total),
        "coefficients": listed((classes - 1) * total),
        "rho": listed(pairs),
    }
    if probabilities:
        defaults |= {"prob_a": [-2.0] * pairs, "prob_b": listed(pairs)}
    return ml("SVMClassifier", X, outputs=2, **defaults | attributes)


def regression(kernel, **attributes):
    attributes |= {"n_supports": 5, "support_vectors": listed(20), "coefficients": listed(5), "rho": [0.2]}
    return ml("SVMRegressor", X, kernel_type=kernel, kernel_params=[0.3, 0.5, 2], **attributes)


@each(
    *[linear(X, ["a", "b", "c"], 3, post_transform=x) for x in TRANSFORMS],
    *[linear(X, [5, 7], rows, post_transform=x) for x in TRANSFORMS[:3] for rows in (1, 2)],
    linear(X[0], [5, 7, 1], 3),
    linear(between(-5, 5, 3, 4), [5, 7, 1], 3),
    linear(X.astype(np.float64), [5, 7, 1], 3),
    ml("LinearRegressor", X, coefficients=listed(4)),
    ml(
        "LinearRegressor", X, coefficients=listed(8), intercepts=[1.0, 2], targets=2, post_transform="SOFTMAX"
    ),
    *[machine([2, 3, 1], x) for x in ("LINEAR", "POLY", "RBF", "SIGMOID")],
    *[machine([2, 3], post_transform=x) for x in TRANSFORMS[:3]],
    *[machine(counts, probabilities=True) for counts in ([2, 3], [2, 3, 1], [1, 2, 3, 2, 1])],
    ml(
        "SVMClassifier",
        X,
        outputs=2,
        coefficients=listed(12),
        rho=[0.5],
        kernel_params=[0.0] * 3,
        classlabels_ints=[3, 1, 2],
    ),
    *[regression(x) for x in ("LINEAR", "POLY", "RBF", "SIGMOID")],
    regression("RBF", one_class=1),
    linear(normal(2, 2), [1, 2, 3], 3),
    linear(normal(2, 3), [1, 2], 1),
    ml("LinearRegressor", normal(2, 2), coefficients=listed(6), intercepts=listed(2), targets=2),
    ml("SVMRegressor", X, coefficients=listed(4), rho=[0.5], kernel_params=[0.0] * 3),
    *[
        microsoft("CDist", normal(5, 3, dtype=x), normal(7, 3, dtype=x), metric="euclidean")
        for x in ("f4", "f8")
    ],
    microsoft("CDist", normal(5, 3), normal(7, 3), metric="sqeuclidean"),
    *[
        microsoft("MurmurHash3", between(-(2**31), 2**31, 9, dtype=x), seed=7)
        for x in ("i4", "u4", "i8", "f4", "f8")
    ],
    microsoft("MurmurHash3", strings([["", "a", "ab"], ["abc", "abcd", "élan vital"]]), positive=0),
)
def test_agrees_with_onnxruntime(node):
    node.check_against_onnxruntime(tolerance=5e-5)


def test_near_points_keep_their_distance():
    far = np.float32([[1000, 2000], [1000.125, 2000]])
    microsoft("CDist", far, far, metric="euclidean").check(np.float32([[0, 0.125], [0.125, 0]]))


@each_refusal(
    (linear(normal(2, 5), [1, 2, 3], 3), "X has 5 features, but coefficients has 12 values for 3 rows"),
    (ml("LinearClassifier", X, outputs=2, coefficients=listed(4)), "needs classlabels"),
    (machine([2, 3], rho=[1.0, 2]), "rho must have 1 values"),
    (machine([2, 3], vectors_per_class=[5]), "a count for each"),
    (machine([2, 3], "CUBIC"), "kernel_type='CUBIC'"),
    (microsoft("CDist", normal(5, 3), normal(7, 2)), "equally many columns"),
)
def test_refuses(node, message):
    node.check_refused(message)
