import zipfile
from pathlib import Path

import numpy as np
import pytest

from treadle.compat.caffe2.python import workspace


@pytest.fixture(autouse=True)
def empty_workspace():
    workspace.ResetWorkspace()


@pytest.fixture(scope="session")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    with zipfile.ZipFile(Path(__file__).parent / "recorded/models.zip") as archive:
        archive.extractall(folder)
    return folder


@pytest.fixture(scope="session")
def recorded():
    """From the name of one of `recorded/programs.py`, the blobs that it left on Caffe2."""
    arrays = dict(np.load(Path(__file__).parent / "recorded/programs.npz"))
    return lambda name: {key.split()[1]: x for key, x in arrays.items() if key.split()[0] == name}
