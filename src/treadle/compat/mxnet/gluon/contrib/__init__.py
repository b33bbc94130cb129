"""Further layers, cells and samplers."""

from treadle.compat._gaps import explain_module, module_of
from treadle.compat.mxnet.gluon.contrib import nn, rnn
from treadle.compat.mxnet.gluon.data._loader import IntervalSampler

__all__ = ["data", "nn", "rnn"]

data = module_of(f"{__name__}.data", {"IntervalSampler": IntervalSampler})

explain_module(__name__)
