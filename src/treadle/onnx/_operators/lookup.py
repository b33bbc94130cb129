"""Finding elements among a model's constant keys, in kernels."""

import numpy as np

import treadle as tr
from treadle import Tensor
from treadle._graph.dtypes import is_float
from treadle._graph.elementwise import Bitcast
from treadle._storage import Array
from treadle._tensor.conversion import cast
from treadle._tensor.dispatch import apply
from treadle._tensor.functions.primitives import gathered

DENSEST = 1 << 12
"""Keys that span up to this, or a few times their number, get a table. Others are searched for."""


def places(x: Tensor, keys: Array) -> Tensor:
    """Where in `keys` each element is, or `len(keys)`. Of equal keys, the last counts. NaN equals NaN."""
    if is_float(x.dtype):
        wide = cast(x, tr.float64) + 0.0
        x = apply(Bitcast(tr.int64), tr.where(tr.isnan(wide), np.nan, wide))
        keys = np.where(np.isnan(keys), np.nan, keys.astype(np.float64) + 0.0).view(np.int64)
    x, absent = cast(x, tr.int64), len(keys)
    if not absent:
        return tr.zeros_like(x)
    distinct, from_end = np.unique(keys[::-1].astype(np.int64), return_index=True)
    low, high, found = int(distinct[0]), int(distinct[-1]), absent - 1 - from_end
    if high - low <= max(DENSEST, 4 * absent):
        table = np.full(high - low + 2, absent)
        table[distinct - low] = found
        return gathered(tr.asarray(table), tr.where((x >= low) & (x <= high), x - low, len(table) - 1))
    ordered = tr.asarray(distinct)
    nearest = tr.minimum(tr.searchsorted(ordered, x), len(distinct) - 1)
    return tr.where(gathered(ordered, nearest) == x, gathered(tr.asarray(found), nearest), absent)
