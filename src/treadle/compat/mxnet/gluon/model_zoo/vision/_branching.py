"""Networks whose blocks join the channels of several branches."""

from collections.abc import Sequence
from typing import Any

from treadle.compat.mxnet.gluon import nn
from treadle.compat.mxnet.gluon._errors import insist
from treadle.compat.mxnet.gluon.contrib.nn import Identity
from treadle.compat.mxnet.gluon.model_zoo.vision._parts import (
    Classifier,
    Layers,
    branches,
    chain,
    relu,
    stem,
    unbiased,
)

# The first channels, their growth in each layer, and the layers of each stage.
DENSENETS = {
    121: (64, 32, [6, 12, 24, 16]),
    161: (96, 48, [6, 12, 36, 24]),
    169: (64, 32, [6, 12, 32, 32]),
    201: (64, 32, [6, 12, 48, 32]),
}


class DenseNet(Classifier):
    def __init__(
        self,
        num_init_features: int,
        growth_rate: int,
        block_config: Sequence[int],
        bn_size: int = 4,
        dropout: float = 0,
        classes: int = 1000,
        **kwargs: Any,
    ) -> None:
        def news() -> Layers:
            yield from (nn.BatchNorm(), relu(), unbiased(bn_size * growth_rate, 1))
            yield from (nn.BatchNorm(), relu(), unbiased(growth_rate, 3, 1, 1))
            yield from [nn.Dropout(dropout)] if dropout else []

        def features() -> Layers:
            yield from stem(width := num_init_features)
            for number, count in enumerate(block_config, 1):
                yield chain((branches([Identity(), chain(news())]) for _ in range(count)), f"stage{number}_")
                width = (width + count * growth_rate) // 2
                if number < len(block_config):
                    yield chain([nn.BatchNorm(), relu(), unbiased(width, 1), nn.AvgPool2D(2, 2)])
            yield from (nn.BatchNorm(), relu(), nn.AvgPool2D(7), nn.Flatten())

        super().__init__(**kwargs)
        self._assemble(features(), classes)


# The first convolution, and after each pooling the squeezed channels of each "fire".
_SQUEEZENETS = {
    "1.0": ((96, 7, 2), [[16, 16, 32], [32, 48, 48, 64], [64]]),
    "1.1": ((64, 3, 2), [[16, 16], [32, 32], [48, 48, 64, 64]]),
}


def _rectified(*sizes: Any) -> list[nn.Block]:
    return [nn.Conv2D(*sizes), relu()]


class SqueezeNet(Classifier):
    def __init__(self, version: str, classes: int = 1000, **kwargs: Any) -> None:
        def features() -> Layers:
            first, stages = _SQUEEZENETS[version]
            yield from _rectified(*first)
            for stage in stages:
                yield nn.MaxPool2D(3, 2, ceil_mode=True)
                for width in stage:
                    squeeze, *expansions = (
                        chain(_rectified(*sizes))
                        for sizes in [(width, 1), (4 * width, 1), (4 * width, 3, 1, 1)]
                    )
                    yield chain([squeeze, branches(expansions)])
            yield nn.Dropout(0.5)

        insist(version in _SQUEEZENETS, f"a SqueezeNet's version is '1.0' or '1.1', not {version!r}")
        super().__init__(**kwargs)
        self._assemble(features(), classes)

    def _head(self, classes: int, **options: Any) -> Any:
        return chain([*_rectified(classes, 1), nn.AvgPool2D(13), nn.Flatten()])


def _inception() -> list[Any]:
    """A tuple is a convolution, a list a chain, a word a pooling, and a dict holds a prefix's branches."""

    def across(channels: int, size: int = 7) -> Any:
        return channels, (1, size), 1, (0, size // 2)

    def down(channels: int, size: int = 7) -> Any:
        return channels, (size, 1), 1, (size // 2, 0)

    def a(pooled: int) -> Any:
        return [[(64, 1)], [(48, 1), (64, 5, 1, 2)], [(64, 1), *[(96, 3, 1, 1)] * 2], ["avg", (pooled, 1)]]

    def c(n: int) -> Any:
        twice = [(n, 1), down(n), across(n), down(n), across(192)]
        return [[(192, 1)], [(n, 1), across(n), down(192)], twice, ["avg", (192, 1)]]

    b = [[(384, 3, 2)], [(64, 1), (96, 3, 1, 1), (96, 3, 2)], ["max"]]
    d = [[(192, 1), (320, 3, 2)], [(192, 1), across(192), down(192), (192, 3, 2)], ["max"]]
    fork = {"": [[across(384, 3)], [down(384, 3)]]}
    e = [[(320, 1)], [[(384, 1)], fork], [[(448, 1), (384, 3, 1, 1)], fork], ["avg", (192, 1)]]
    mixed = {"A1": a(32), "A2": a(64), "A3": a(64), "B": b, "C1": c(128), "C2": c(160), "C3": c(160)}
    mixed |= {"C4": c(192), "D": d, "E1": e, "E2": e}
    start = [(32, 3, 2), (32, 3), (64, 3, 1, 1), "max", (80, 1), (192, 3), "max"]
    return [*start, *[{f"{name}_": parts} for name, parts in mixed.items()]]


def _built(part: Any) -> Any:
    if isinstance(part, tuple):
        return chain([unbiased(*part), nn.BatchNorm(epsilon=0.001), relu()])
    if isinstance(part, list):
        return chain(map(_built, part))
    if isinstance(part, dict):
        ((prefix, parts),) = part.items()
        return branches(map(_built, parts), prefix)
    return nn.MaxPool2D(3, 2) if part == "max" else nn.AvgPool2D(3, 1, 1)


class Inception3(Classifier):
    def __init__(self, classes: int = 1000, **kwargs: Any) -> None:
        def features() -> Layers:
            yield from map(_built, _inception())
            yield from (nn.AvgPool2D(8), nn.Dropout(0.5))

        super().__init__(**kwargs)
        self._assemble(features(), classes)
