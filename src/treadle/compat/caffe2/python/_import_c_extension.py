"""Caffe2's name for the module that `workspace.C` is."""

import sys

from treadle.compat.caffe2.python.workspace import C

sys.modules[__name__] = C
