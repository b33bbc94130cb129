"""The operators whose names begin with an underscore."""

from treadle.compat._gaps import missing
from treadle.compat.mxnet.ndarray import _calls

__getattr__ = missing(__name__)
globals().update({f"_{name}": function for name, function in _calls.functions("_").items()})
