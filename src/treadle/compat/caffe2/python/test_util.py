"""A base class for tests that use the workspace."""

import unittest

from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.python import workspace

__all__ = ["TestCase"]


class TestCase(unittest.TestCase):
    """Each test starts with an empty current workspace, and with another of its own in `self.ws`."""

    def setUp(self) -> None:
        self.ws = workspace.C.Workspace()
        workspace.ResetWorkspace()

    def tearDown(self) -> None:
        workspace.ResetWorkspace()


explain_module(__name__)
