"""The devices of operator tests that would also try MKL-DNN. There is none, so they are the usual ones."""

from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.python.hypothesis_test_util import cpu_do, device_options, gcs, gcs_cpu_only

__all__ = ["cpu_do", "device_options", "gcs", "gcs_cpu_only"]

explain_module(__name__)
