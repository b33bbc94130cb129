"""Building and running Caffe2 nets, and testing operators."""

from treadle.compat._gaps import explain_module

__all__: list[str] = []

explain_module(__name__)
