"""Classifiers of images. Each has `features` and an `output`, and MXNet's names for its parameters."""

from collections.abc import Callable
from functools import partial
from typing import Any

from treadle.compat._engine import ArgumentError, PathLike
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon._errors import insist
from treadle.compat.mxnet.gluon.model_zoo.model_store import get_model_file
from treadle.compat.mxnet.gluon.model_zoo.vision._branching import DENSENETS, DenseNet, Inception3, SqueezeNet
from treadle.compat.mxnet.gluon.model_zoo.vision._parts import Classifier
from treadle.compat.mxnet.gluon.model_zoo.vision._plain import VGG, VGGS, AlexNet, MobileNet
from treadle.compat.mxnet.gluon.model_zoo.vision._residual import (
    RESNETS,
    BasicBlockV1,
    BasicBlockV2,
    BottleneckV1,
    BottleneckV2,
    LinearBottleneck,
    MobileNetV2,
    ResNetV1,
    ResNetV2,
)

# fmt: off
__all__ = [
    "VGG", "AlexNet", "BasicBlockV1", "BasicBlockV2", "BottleneckV1", "BottleneckV2", "DenseNet",
    "Inception3", "LinearBottleneck", "MobileNet", "MobileNetV2", "ResNetV1", "ResNetV2", "SqueezeNet",
    "get_densenet", "get_mobilenet", "get_mobilenet_v2", "get_model", "get_resnet", "get_squeezenet",
    "get_vgg",
]
# fmt: on


def _made(
    name: str,
    build: Callable[..., Classifier],
    pretrained: bool = False,
    ctx: Any = None,
    root: PathLike | None = None,
    **kwargs: Any,
) -> Classifier:
    network = build(**kwargs)
    if pretrained:
        network.load_parameters(get_model_file(name, root), ctx)
    return network


def _row(table: dict[int, Any], num_layers: int) -> Any:
    insist(num_layers in table, f"num_layers must be one of {list(table)}, not {num_layers}")
    return table[num_layers]


def get_resnet(version: int, num_layers: int, *args: Any, **kwargs: Any) -> Classifier:
    insist(version in (1, 2), f"a ResNet's version is 1 or 2, not {version}")
    blocks, *sizes = _row(RESNETS, num_layers)
    build = partial((ResNetV1, ResNetV2)[version - 1], blocks[version - 1], *sizes)
    return _made(f"resnet{num_layers}_v{version}", build, *args, **kwargs)


def get_vgg(num_layers: int, *args: Any, **kwargs: Any) -> Classifier:
    name = f"vgg{num_layers}{'_bn' if kwargs.get('batch_norm') else ''}"
    return _made(name, partial(VGG, _row(VGGS, num_layers), [64, 128, 256, 512, 512]), *args, **kwargs)


def get_densenet(num_layers: int, *args: Any, **kwargs: Any) -> Classifier:
    return _made(f"densenet{num_layers}", partial(DenseNet, *_row(DENSENETS, num_layers)), *args, **kwargs)


def get_squeezenet(version: str, *args: Any, **kwargs: Any) -> Classifier:
    return _made(f"squeezenet{version}", partial(SqueezeNet, version), *args, **kwargs)


def get_mobilenet(multiplier: float, *args: Any, **kwargs: Any) -> Classifier:
    return _made(f"mobilenet{float(multiplier)}", partial(MobileNet, multiplier), *args, **kwargs)


def get_mobilenet_v2(multiplier: float, *args: Any, **kwargs: Any) -> Classifier:
    return _made(f"mobilenetv2_{float(multiplier)}", partial(MobileNetV2, multiplier), *args, **kwargs)


_WIDTHS = (1.0, 0.75, 0.5, 0.25)
_MODELS: dict[str, Callable[..., Classifier]] = {
    "alexnet": partial(_made, "alexnet", AlexNet),
    "inceptionv3": partial(_made, "inceptionv3", Inception3),
    **{f"resnet{depth}_v{n}": partial(get_resnet, n, depth) for n in (1, 2) for depth in RESNETS},
    **{f"vgg{depth}": partial(get_vgg, depth) for depth in VGGS},
    **{f"vgg{depth}_bn": partial(get_vgg, depth, batch_norm=True) for depth in VGGS},
    **{f"densenet{depth}": partial(get_densenet, depth) for depth in DENSENETS},
    **{f"squeezenet{version}": partial(get_squeezenet, version) for version in ("1.0", "1.1")},
    **{f"mobilenet{width}": partial(get_mobilenet, width) for width in _WIDTHS},
    **{f"mobilenetv2_{width}": partial(get_mobilenet_v2, width) for width in _WIDTHS},
}


def get_model(name: str, **kwargs: Any) -> Classifier:
    """With `pretrained=True`, the weights come from a file in `root`."""
    if name.lower() not in _MODELS:
        raise ArgumentError(f"there is no model {name!r}; these are: {', '.join(_MODELS)}")
    return _MODELS[name.lower()](**kwargs)


for _name, _function in _MODELS.items():
    _name = _name.replace(".", "_").replace("netv2", "net_v2").replace("ionv3", "ion_v3")
    globals()[_name] = _function
    __all__ += [_name]

explain_module(__name__, "densenet", "inception", "mobilenet", "resnet", "squeezenet", "vgg")
