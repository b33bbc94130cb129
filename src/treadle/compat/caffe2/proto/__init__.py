"""Caffe2's protobuf messages."""

from treadle.compat._gaps import explain_module

__all__: list[str] = []

explain_module(__name__)
