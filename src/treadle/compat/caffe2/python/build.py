"""How the library was built."""

from treadle.compat._gaps import explain_module

__all__ = ["CAFFE2_NO_OPERATOR_SCHEMA"]

CAFFE2_NO_OPERATOR_SCHEMA = False

explain_module(__name__)
