"""A base class for tests that use the workspace."""

import os
import unittest

import numpy as np

from treadle.compat._engine import Array
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.python import workspace

__all__ = ["TestCase", "caffe2_flaky", "rand_array", "str_compare"]


def rand_array(*dims: int) -> Array:
    return np.asarray(np.random.rand(*dims) - 0.5, np.float32)


def str_compare(a: str | bytes, b: str | bytes, encoding: str = "utf8") -> bool:
    return len({x.decode(encoding) if isinstance(x, bytes) else x for x in (a, b)}) == 1


caffe2_flaky = unittest.skipUnless(os.environ.get("CAFFE2_RUN_FLAKY_TESTS") == "1", "it is marked as flaky")


class TestCase(unittest.TestCase):
    """Each test starts with an empty current workspace, and with another of its own in `self.ws`."""

    def setUp(self) -> None:
        self.ws = workspace.C.Workspace()
        workspace.ResetWorkspace()

    def tearDown(self) -> None:
        workspace.ResetWorkspace()


explain_module(__name__)
