"""`io_binding_helper` is ours. The other modules here are tools, which an installed onnxruntime lends."""

from treadle.compat.onnxruntime import _tools

__getattr__ = _tools.finder(__name__)
