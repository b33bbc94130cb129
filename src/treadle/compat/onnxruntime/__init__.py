"""onnxruntime's interface for inference on the CPU, over `treadle.Runner`."""

from treadle.compat._redirect import ONNXRUNTIME_RELEASE as _RELEASE
from treadle.compat.onnxruntime import _interface, _tools, capi
from treadle.compat.onnxruntime._interface import *  # noqa: F403

__version__ = version = _RELEASE
package_name, cuda_version = "onnxruntime", ""

__all__ = ["capi"]
__all__ += _interface.__all__

globals().update(_interface.STAND_INS)
__getattr__ = _tools.finder(__name__)
