"""Images: data sets on disk, and transforms."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon.data.vision import datasets, transforms
from treadle.compat.mxnet.gluon.data.vision.datasets import (
    CIFAR10,
    CIFAR100,
    MNIST,
    FashionMNIST,
    ImageFolderDataset,
    ImageRecordDataset,
)

__all__ = [
    "CIFAR10",
    "CIFAR100",
    "MNIST",
    "FashionMNIST",
    "ImageFolderDataset",
    "ImageRecordDataset",
    "datasets",
    "transforms",
]

explain_module(__name__)
