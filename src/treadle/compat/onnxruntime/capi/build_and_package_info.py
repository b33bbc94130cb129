"""Which build of onnxruntime this stands for: the plain one, which has no `cuda_version`."""

from treadle.compat._gaps import explain_module
from treadle.compat._redirect import ONNXRUNTIME_RELEASE

__all__ = ["package_name"]

__version__, package_name = ONNXRUNTIME_RELEASE, "onnxruntime"

explain_module(__name__)
