"""Operators that summarize whole arrays."""

import treadle as tr
from treadle import Tensor
from treadle.compat.mxnet._operators.table import Floats, operator, require
from treadle.compat.mxnet.base import MXNetError


@operator("_contrib_allclose")
def all_close(
    a: Tensor, b: Tensor, *, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True
) -> Tensor:
    return tr.astype(tr.all(tr.isclose(a, b, rtol, atol, equal_nan)), tr.uint8)


@operator("_histogram", mixed=True, outputs=lambda given: ["output0", "output1"])
def histogram(
    data: Tensor, bins: Tensor | None = None, *, bin_cnt: int | None = None, range: Floats | None = None
) -> list[Tensor]:
    """The counts, and the edges. The last bin includes its upper edge."""
    if bins is None:
        if bin_cnt is None or range is None or len(range) != 2:
            raise MXNetError("needs the edges of the bins, or their count and range")
        widening = 0.5 * (range[0] == range[1])
        bins = tr.linspace(range[0] - widening, range[1] + widening, bin_cnt + 1, dtype=tr.float64)
    require(bins.ndim == 1 and bins.size > 1, "needs two edges or more")
    edges, values = (tr.astype(x.detach(), tr.float64).ravel() for x in (bins, data))
    ordered = tr.sort(values)
    below = tr.concat([tr.searchsorted(ordered, edges[:-1]), tr.searchsorted(ordered, edges[-1:], "right")])
    return [below[1:] - below[:-1], tr.astype(bins.detach(), data.dtype)]
