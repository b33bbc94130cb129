"""`mx.mod`: graphs with their weights and an optimizer."""

from treadle.compat._gaps import explain_module
from treadle.compat.mxnet.module import executor_group
from treadle.compat.mxnet.module._base import BaseModule
from treadle.compat.mxnet.module._bucketing import BucketingModule
from treadle.compat.mxnet.module._module import Module
from treadle.compat.mxnet.module._sequential import SequentialModule

__all__ = ["BaseModule", "BucketingModule", "Module", "SequentialModule", "executor_group"]

explain_module(__name__, "base_module", "bucketing_module", "module", "sequential_module")
