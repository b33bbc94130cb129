"""MXNet's optimizers, and the updater that holds their states."""

from treadle.compat._gaps import explain_module, module_of
from treadle.compat.mxnet.optimizer._base import Optimizer, create, register
from treadle.compat.mxnet.optimizer._table import *  # noqa: F403
from treadle.compat.mxnet.optimizer._table import GroupAdaGrad
from treadle.compat.mxnet.optimizer._table import __all__ as _optimizers
from treadle.compat.mxnet.optimizer._updater import Updater, get_updater

__all__ = ["Optimizer", "Updater", "contrib", "create", "get_updater", "register"]
__all__ += _optimizers

contrib = module_of(f"{__name__}.contrib", {"GroupAdaGrad": GroupAdaGrad})

explain_module(__name__, "optimizer")
