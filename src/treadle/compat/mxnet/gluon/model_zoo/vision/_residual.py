"""Networks whose blocks add their input to their output."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from treadle.compat.mxnet.gluon import nn
from treadle.compat.mxnet.gluon.model_zoo.vision._parts import Classifier, Layers, chain, relu, stem, unbiased


def _square(channels: int, stride: int, in_channels: int) -> nn.Block:
    return unbiased(channels, 3, stride, 1, in_channels=in_channels)


class BasicBlockV1(nn.HybridBlock):
    """Each convolution is followed by its normalization."""

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        convolutions = self._convolutions(channels, stride, in_channels)
        self.body = chain(())
        for convolution in convolutions:
            self.body.add(*[relu()] if len(self.body) else [], convolution, nn.BatchNorm())
        self.downsample = (
            chain([unbiased(channels, 1, stride, in_channels=in_channels), nn.BatchNorm()])
            if downsample
            else None
        )

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Block]:
        return [_square(channels, stride, in_channels), _square(channels, 1, channels)]

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Activation(self.body(x) + (self.downsample(x) if self.downsample else x), act_type="relu")


class BottleneckV1(BasicBlockV1):
    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Block]:
        return [
            nn.Conv2D(narrow := channels // 4, 1, stride),
            _square(narrow, 1, narrow),
            nn.Conv2D(channels, 1),
        ]


class BasicBlockV2(nn.HybridBlock):
    """Each convolution is preceded by its normalization."""

    def __init__(
        self, channels: int, stride: int, downsample: bool = False, in_channels: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        convolutions = self._convolutions(channels, stride, in_channels)
        self._depth = len(convolutions)
        for number, convolution in enumerate(convolutions, 1):
            setattr(self, f"bn{number}", nn.BatchNorm())
            setattr(self, f"conv{number}", convolution)
        self.downsample = unbiased(channels, 1, stride, in_channels=in_channels) if downsample else None

    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Block]:
        return [_square(channels, stride, in_channels), _square(channels, 1, channels)]

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        shortcut = x
        for number in range(1, self._depth + 1):
            x = F.Activation(getattr(self, f"bn{number}")(x), act_type="relu")
            if number == 1 and self.downsample:
                shortcut = self.downsample(x)
            x = getattr(self, f"conv{number}")(x)
        return x + shortcut


class BottleneckV2(BasicBlockV2):
    def _convolutions(self, channels: int, stride: int, in_channels: int) -> list[nn.Block]:
        return [unbiased(narrow := channels // 4, 1), _square(narrow, stride, narrow), unbiased(channels, 1)]


_BASIC, _NARROW = (BasicBlockV1, BasicBlockV2), [64, 64, 128, 256, 512]
_BOTTLENECK, _WIDE = (BottleneckV1, BottleneckV2), [64, 256, 512, 1024, 2048]
RESNETS = {
    18: (_BASIC, [2, 2, 2, 2], _NARROW),
    34: (_BASIC, [3, 4, 6, 3], _NARROW),
    50: (_BOTTLENECK, [3, 4, 6, 3], _WIDE),
    101: (_BOTTLENECK, [3, 4, 23, 3], _WIDE),
    152: (_BOTTLENECK, [3, 8, 36, 3], _WIDE),
}


class ResNetV1(Classifier):
    """A `thumbnail` network begins without reducing the image."""

    def __init__(
        self,
        block: Any,
        layers: Sequence[int],
        channels: Sequence[int],
        classes: int = 1000,
        thumbnail: bool = False,
        **kwargs: Any,
    ) -> None:
        def stage(count: int, before: int, after: int, stride: int) -> Layers:
            yield block(after, stride, after != before, in_channels=before, prefix="")
            yield from (block(after, 1, False, in_channels=after, prefix="") for _ in range(count - 1))

        def stages() -> Layers:
            yield from [_square(channels[0], 1, 0)] if thumbnail else stem(channels[0])
            for number, (count, widths) in enumerate(zip(layers, pairwise(channels), strict=True), 1):
                yield chain(stage(count, *widths, min(number, 2)), f"stage{number}_")

        super().__init__(**kwargs)
        self._assemble(self._around(stages()), classes, in_units=channels[-1])

    def _around(self, stages: Layers) -> Layers:
        yield from stages
        yield nn.GlobalAvgPool2D()


class ResNetV2(ResNetV1):
    def _around(self, stages: Layers) -> Layers:
        yield nn.BatchNorm(scale=False, center=False)
        yield from stages
        yield from (nn.BatchNorm(), relu(), nn.GlobalAvgPool2D(), nn.Flatten())


# Each stage's expansion, channels, number of blocks and first stride.
_MOBILENET_V2 = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


class RELU6(nn.HybridBlock):
    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.clip(x, 0, 6, name="relu6")


class LinearBottleneck(nn.HybridBlock):
    def __init__(self, in_channels: int, channels: int, t: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.use_shortcut, wide = stride == 1 and in_channels == channels, in_channels * t
        with self.name_scope():
            self.out = nn.HybridSequential()
            self.out.add(unbiased(wide, 1), nn.BatchNorm(), RELU6())
            self.out.add(unbiased(wide, 3, stride, 1, groups=wide), nn.BatchNorm(), RELU6())
            self.out.add(unbiased(channels, 1), nn.BatchNorm())

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.elemwise_add(self.out(x), x) if self.use_shortcut else self.out(x)


class MobileNetV2(Classifier):
    def __init__(self, multiplier: float = 1.0, classes: int = 1000, **kwargs: Any) -> None:
        def features() -> Layers:
            yield from (unbiased(width := int(32 * multiplier), 3, 2, 1), nn.BatchNorm(), RELU6())
            for expansion, channels, count, first in _MOBILENET_V2:
                for stride in [first] + [1] * (count - 1):
                    yield LinearBottleneck(width, width := int(channels * multiplier), expansion, stride)
            yield from (unbiased(int(1280 * max(multiplier, 1)), 1), nn.BatchNorm(), RELU6())
            yield nn.GlobalAvgPool2D()

        def head() -> Layers:
            yield from (unbiased(classes, 1, prefix="pred_"), nn.Flatten())

        super().__init__(**kwargs)
        with self.name_scope():
            self.features, self.output = chain(features(), "features_"), chain(head(), "output_")
