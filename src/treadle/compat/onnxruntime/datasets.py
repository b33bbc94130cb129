"""The models of onnxruntime's tutorials, which are its files and so come from an installed copy."""

import os

from treadle._errors import MissingFileError
from treadle.compat._gaps import explain_module
from treadle.compat.onnxruntime._tools import original_folder

__all__ = ["get_example"]


def get_example(name: str) -> str:
    if (folder := original_folder()) is None:
        raise MissingFileError(f"example {name!r} is a file of onnxruntime's, which is not installed")
    if not os.path.isfile(path := os.path.join(folder, "datasets", name)):
        raise MissingFileError(f"onnxruntime has no example {name!r}")
    return path


explain_module(__name__)
