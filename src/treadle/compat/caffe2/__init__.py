"""Caffe2's Python interface. After `treadle.compat.install("caffe2")`, `import caffe2` gives this."""

from treadle.compat._gaps import explain_module

__all__: list[str] = []

explain_module(__name__)
