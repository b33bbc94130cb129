import itertools

import numpy as np

from tests.onnx.operators.nodes import Node, between, each, each_refusal, microsoft, normal

X, SKIP, GAMMA, BETA = normal(2, 3, 8), normal(2, 3, 8)[::-1] * 2, normal(8), normal(9)[1:]
IMAGE, KERNEL = normal(2, 4, 5, 5), normal(6, 2, 3, 3)
IDS, SEGMENTS = between(0, 7, 2, 3, dtype=np.int32), between(0, 2, 2, 3, dtype=np.int32)
MASK = np.array([[1, 1, 1], [1, 0, 0]], np.int32)
TABLES = normal(7, 8), normal(5, 8), normal(2, 8)


@each(
    microsoft("Gelu", X),
    microsoft("BiasGelu", X, BETA),
    microsoft("FastGelu", X),
    microsoft("FastGelu", X, BETA),
    microsoft("QuickGelu", X),
    microsoft("QuickGelu", X, alpha=1.0),
    microsoft("FusedMatMul", X, GAMMA, transB=1),
    *[
        microsoft(
            "FusedMatMul",
            normal(3, 3, 3, 3),
            normal(4, 3, 3, 3)[1:],
            alpha=0.5,
            transA=a,
            transB=b,
            transBatchA=c,
            transBatchB=d,
        )
        for a, b, c, d in itertools.product((0, 1), repeat=4)
    ],
    *[
        microsoft("FusedGemm", X[0], normal(8, 8), BETA, transB=1, beta=0.5, activation=name, **parameters)
        for names, parameters in [
            (["Relu", "Sigmoid", "Softplus", "Softsign", "Tanh"], {}),
            (["Elu", "LeakyRelu", "ThresholdedRelu"], {"activation_alpha": 0.3}),
            (
                ["HardSigmoid", "ScaledTanh", "ParametricSoftplus"],
                {"activation_alpha": 0.3, "activation_beta": 0.6},
            ),
            (["Selu"], {"activation_alpha": 0.3, "activation_gamma": 0.6}),
        ]
        for name in names
    ],
    microsoft("FusedConv", IMAGE, KERNEL, group=2, activation="Tanh", pads=[1, 0, 1, 0], strides=[2, 1]),
    microsoft("FusedConv", IMAGE, KERNEL, normal(6), normal(2, 6, 3, 3), group=2, activation="Relu"),
    *[
        microsoft("FusedConv", IMAGE, KERNEL, normal(6), group=2, activation=name, activation_params=values)
        for name, values in [("Clip", [0.0, 2.0]), ("LeakyRelu", [0.1]), ("HardSigmoid", [0.2, 0.4])]
    ],
)
def test_activations_and_products_agree(node):
    node.check_against_onnxruntime()


@each(
    Node("SimplifiedLayerNormalization", X, GAMMA, epsilon=0.1),
    Node("SimplifiedLayerNormalization", X, GAMMA, outputs=2),
    Node("SimplifiedLayerNormalization", X, normal(3, 8), axis=1),
    microsoft("SkipLayerNormalization", X, SKIP, GAMMA),
    microsoft("SkipLayerNormalization", X, SKIP[0], GAMMA, BETA, epsilon=0.1),
    microsoft("SkipLayerNormalization", X, SKIP, GAMMA, BETA, GAMMA, outputs=4),
    microsoft("SkipSimplifiedLayerNormalization", X[0], SKIP[0], GAMMA),
    microsoft("SkipSimplifiedLayerNormalization", X, SKIP[:1], GAMMA, BETA, outputs=4),
    microsoft("EmbedLayerNormalization", IDS, SEGMENTS, *TABLES, GAMMA, BETA, MASK, outputs=3),
    microsoft("EmbedLayerNormalization", IDS, None, *TABLES[:2], None, GAMMA, BETA, outputs=2, epsilon=0.1),
    microsoft("EmbedLayerNormalization", IDS, SEGMENTS, *TABLES, GAMMA, BETA, None, IDS[:1] % 5, outputs=2),
)
def test_norms_agree(node):
    node.check_against_onnxruntime()


@each(
    microsoft("SkipLayerNormalization", *(x.astype(np.float16) for x in (X, SKIP, GAMMA, BETA))),
    microsoft("FastGelu", X.astype(np.float16), BETA.astype(np.float16)),
)
def test_half_precision_agrees(node):
    node.check_against_onnxruntime(5e-3)


@each_refusal(
    (microsoft("BiasGelu", X, normal(3)), r"bias must have shape \(8,\)"),
    (microsoft("FusedGemm", X[0], normal(8, 8), activation="Erf"), "activation must be one of"),
    (microsoft("FusedConv", IMAGE, KERNEL, group=2, activation="Clip"), "takes 2 parameters"),
    (microsoft("SkipLayerNormalization", X[:1], SKIP, GAMMA), "does not broadcast"),
    (microsoft("EmbedLayerNormalization", -IDS, SEGMENTS, *TABLES, GAMMA, BETA), "out of"),
)
def test_misfits_are_refused(node, message):
    node.check_refused(message)
