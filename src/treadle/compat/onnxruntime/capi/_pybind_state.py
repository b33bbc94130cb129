"""Another name for the native module."""

import sys

from treadle.compat.onnxruntime.capi import onnxruntime_pybind11_state

sys.modules[__name__] = onnxruntime_pybind11_state
