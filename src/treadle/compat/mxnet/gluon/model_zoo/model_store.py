"""Where the zoo's weights lie on disk."""

from treadle.compat._engine import ArgumentError, MissingFileError, PathLike
from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon._folders import folder_of

__all__ = ["get_model_file", "short_hash"]

# MXNet names a file after the start of its checksum.
_FILES = """
    alexnet-44335d1f densenet121-f27dbf2d densenet161-b6c8a957 densenet169-2603f878 densenet201-1cdbc116
    inceptionv3-ed47ec45 mobilenet0.25-9f83e440 mobilenet0.5-8e9d539c mobilenet0.75-529b2c7f
    mobilenet1.0-6b8c5106 mobilenetv2_1.0-36da4ff1 mobilenetv2_0.75-e2be7b72 mobilenetv2_0.5-aabd26cd
    mobilenetv2_0.25-ae8f9392 resnet18_v1-a0666292 resnet34_v1-48216ba9 resnet50_v1-0aee57f9
    resnet101_v1-d988c13d resnet152_v1-671c637a resnet18_v2-a81db45f resnet34_v2-9d6b80bb
    resnet50_v2-ecdde353 resnet101_v2-18e93e4f resnet152_v2-f2695542 squeezenet1.0-264ba497
    squeezenet1.1-33ba0f93 vgg11-dd221b16 vgg11_bn-ee79a809 vgg13-6bc5de58 vgg13_bn-7d97a06c vgg16-e660d456
    vgg16_bn-7f01cf05 vgg19-ad2f660d vgg19_bn-f360b758
"""
_HASHES = dict(stem.split("-") for stem in _FILES.split())


def short_hash(name: str) -> str:
    if name not in _HASHES:
        raise ArgumentError(f"MXNet published no weights for {name!r}")
    return _HASHES[name]


def get_model_file(name: str, root: PathLike | None = None) -> str:
    """The file that MXNet left in `root`, or else NAME.params there."""
    stems = [f"{name}-{_HASHES[name]}", name] if name in _HASHES else [name]
    paths = [folder_of(root, "models") / f"{stem}.params" for stem in stems]
    if (found := next((path for path in paths if path.is_file()), None)) is None:
        raise MissingFileError(f"there is no {paths[0]}; Treadle downloads nothing, so put it there")
    return str(found)


explain_module(__name__)
