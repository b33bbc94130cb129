"""Images: data sets on disk, and transforms."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.gluon.data.vision import datasets, transforms
from treadle.compat.mxnet.gluon.data.vision.datasets import (
    MNIST,
    FashionMNIST,
    ImageFolderDataset,
    ImageRecordDataset,
)

__all__ = ["MNIST", "FashionMNIST", "ImageFolderDataset", "ImageRecordDataset", "datasets", "transforms"]

explain_module(__name__)
