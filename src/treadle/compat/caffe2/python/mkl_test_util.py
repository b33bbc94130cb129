"""The devices of operator tests that would also try MKL-DNN. There is none, so they are the usual ones."""

from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.proto.caffe2_pb2 import MKLDNN, DeviceOption
from treadle.compat.caffe2.python.hypothesis_test_util import cpu_do, device_options, gcs, gcs_cpu_only

__all__ = ["cpu_do", "device_options", "gcs", "gcs_cpu_only", "mkl_do"]

mkl_do = DeviceOption(device_type=MKLDNN)

explain_module(__name__)
