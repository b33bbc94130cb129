"""The layers."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon._block import Block
from treadle.compat.mxnet.gluon._hybrid import HybridBlock, SymbolBlock
from treadle.compat.mxnet.gluon.nn._activations import ELU, GELU, SELU, Activation, LeakyReLU, PReLU, Swish
from treadle.compat.mxnet.gluon.nn._basic import Dense, Dropout, Embedding, Flatten, ReflectionPad2D
from treadle.compat.mxnet.gluon.nn._containers import HybridLambda, HybridSequential, Lambda, Sequential
from treadle.compat.mxnet.gluon.nn._convolution import (
    Conv1D,
    Conv1DTranspose,
    Conv2D,
    Conv2DTranspose,
    Conv3D,
    Conv3DTranspose,
)
from treadle.compat.mxnet.gluon.nn._normalization import (
    BatchNorm,
    BatchNormReLU,
    GroupNorm,
    InstanceNorm,
    LayerNorm,
)
from treadle.compat.mxnet.gluon.nn._pooling import (
    AvgPool1D,
    AvgPool2D,
    AvgPool3D,
    GlobalAvgPool1D,
    GlobalAvgPool2D,
    GlobalAvgPool3D,
    GlobalMaxPool1D,
    GlobalMaxPool2D,
    GlobalMaxPool3D,
    MaxPool1D,
    MaxPool2D,
    MaxPool3D,
)

# fmt: off
__all__ = [
    "ELU", "GELU", "SELU", "Activation", "AvgPool1D", "AvgPool2D", "AvgPool3D", "BatchNorm",
    "BatchNormReLU", "Block",
    "Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose", "Dense", "Dropout",
    "Embedding", "Flatten", "GlobalAvgPool1D", "GlobalAvgPool2D", "GlobalAvgPool3D", "GlobalMaxPool1D",
    "GlobalMaxPool2D", "GlobalMaxPool3D", "GroupNorm", "HybridBlock", "HybridLambda", "HybridSequential",
    "InstanceNorm", "Lambda", "LayerNorm", "LeakyReLU", "MaxPool1D", "MaxPool2D", "MaxPool3D", "PReLU",
    "ReflectionPad2D", "Sequential", "Swish", "SymbolBlock",
]
# fmt: on


explain_module(__name__, "activations", "basic_layers", "conv_layers")
