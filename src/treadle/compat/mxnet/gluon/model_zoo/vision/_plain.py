"""Networks that are one chain of layers."""

from collections.abc import Sequence
from typing import Any

from treadle.compat.mxnet.gluon import nn
from treadle.compat.mxnet.gluon.model_zoo.vision._parts import Classifier, Layers, relu, unbiased
from treadle.compat.mxnet.initializer import Xavier

# Between poolings: each convolution's channels, kernel, stride and padding.
_ALEXNET = [[(64, 11, 4, 2)], [(192, 5, 1, 2)], [(384, 3, 1, 1), (256, 3, 1, 1), (256, 3, 1, 1)]]
# The number of convolutions between poolings.
VGGS = {11: [1, 1, 2, 2, 2], 13: [2, 2, 2, 2, 2], 16: [2, 2, 3, 3, 3], 19: [2, 2, 4, 4, 4]}
# Each separable convolution's channels and stride.
_MOBILENET = [
    (64, 1),
    (128, 2),
    (128, 1),
    (256, 2),
    (256, 1),
    (512, 2),
    *[(512, 1)] * 5,
    (1024, 2),
    (1024, 1),
]


def _hidden_layers(init: Any = None) -> Layers:
    for _ in range(2):
        yield from (nn.Dense(4096, "relu", weight_initializer=init), nn.Dropout(0.5))


class AlexNet(Classifier):
    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        def features() -> Layers:
            for stage in _ALEXNET:
                yield from (nn.Conv2D(*sizes, activation="relu") for sizes in stage)
                yield nn.MaxPool2D(3, 2)
            yield nn.Flatten()
            yield from _hidden_layers()

        super().__init__(**kwargs)
        self._assemble(features(), classes)


class VGG(Classifier):
    def __init__(
        self,
        layers: Sequence[int],
        filters: Sequence[int],
        classes: int = 1000,
        batch_norm: bool = False,
        **kwargs: Any,
    ) -> None:
        def features() -> Layers:
            for count, channels in zip(layers, filters, strict=True):
                for _ in range(count):
                    yield nn.Conv2D(channels, 3, padding=1, weight_initializer=Xavier("gaussian", "out", 2))
                    yield from (nn.BatchNorm(), relu()) if batch_norm else (relu(),)
                yield nn.MaxPool2D(2, 2)
            yield from _hidden_layers("normal")

        super().__init__(**kwargs)
        self._assemble(features(), classes, weight_initializer="normal")


class MobileNet(Classifier):
    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        def features() -> Layers:
            width = int(32 * multiplier)
            yield from (unbiased(width, 3, 2, 1), nn.BatchNorm(), relu())
            for channels, stride in _MOBILENET:
                yield from (unbiased(width, 3, stride, 1, groups=width), nn.BatchNorm(), relu())
                yield from (unbiased(width := int(channels * multiplier), 1), nn.BatchNorm(), relu())
            yield from (nn.GlobalAvgPool2D(), nn.Flatten())

        super().__init__(**kwargs)
        self._assemble(features(), classes)
