"""What the architectures share. Layers are numbered as they are made, so the order of making them counts."""

from collections.abc import Iterable, Iterator
from typing import Any

from treadle.compat.mxnet.gluon import nn
from treadle.compat.mxnet.gluon.contrib.nn import HybridConcurrent

Layers = Iterator[nn.Block]


def _filled(container: Any, layers: Iterable[nn.Block]) -> Any:
    """A generator's layers are made here, and so take the container's prefix."""
    with container.name_scope():
        container.add(*layers)
    return container


def chain(layers: Iterable[nn.Block], prefix: str | None = "") -> Any:
    return _filled(nn.HybridSequential(prefix), layers)


def branches(layers: Iterable[nn.Block], prefix: str = "") -> Any:
    return _filled(HybridConcurrent(1, prefix), layers)


def relu() -> nn.Block:
    return nn.Activation("relu")


def unbiased(*sizes: Any, **options: Any) -> nn.Block:
    """A convolution by its channels, kernel, stride and padding."""
    options["use_bias"] = False
    return nn.Conv2D(*sizes, **options)


def stem(channels: int) -> list[nn.Block]:
    return [unbiased(channels, 7, 2, 3), nn.BatchNorm(), relu(), nn.MaxPool2D(3, 2, 1)]


class Classifier(nn.HybridBlock):
    features: Any
    output: Any

    def _assemble(self, features: Layers, classes: int, **options: Any) -> None:
        with self.name_scope():
            self.features = chain(features)
            self.output = self._head(classes, **options)

    def _head(self, classes: int, **options: Any) -> Any:
        return nn.Dense(classes, **options)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return self.output(self.features(x))
