"""Pooling layers."""

from typing import Any, ClassVar

from treadle.compat.mxnet.gluon.nn._windows import Sizes, Windowed


class _Pooling(Windowed):
    _kind: ClassVar[str]

    def _alias(self) -> str:
        return "pool"

    def _summary(self) -> str:
        return (
            "size={kernel}, stride={stride}, padding={pad}, ceil_mode={0}, global_pool={global_pool}, "
            "pool_type={1}, layout={layout}"
        ).format(self._kwargs["pooling_convention"] == "full", self._kind, **self._kwargs)

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        return F.Pooling(x, pool_type=self._kind, name="fwd", **self._kwargs)


class _Sliding(_Pooling):
    def __init__(
        self,
        pool_size: Sizes = 2,
        strides: Sizes | None = None,
        padding: Sizes = 0,
        ceil_mode: Any = False,
        layout: Any = None,
        count_include_pad: bool = True,
        **kwargs: Any,
    ) -> None:
        if isinstance(ceil_mode, str):  # some of MXNet's classes take these two the other way round
            ceil_mode, layout = layout, ceil_mode
        super().__init__(layout, **kwargs)
        self._kwargs |= {
            "global_pool": False,
            "kernel": self._each_axis("pool_size", pool_size),
            "stride": self._each_axis("strides", pool_size if strides is None else strides),
            "pad": self._each_axis("padding", padding),
            "pooling_convention": "full" if ceil_mode else "valid",
            "count_include_pad": count_include_pad,
        }


class _Global(_Sliding):
    def __init__(self, layout: str | None = None, **kwargs: Any) -> None:
        super().__init__(1, ceil_mode=True, layout=layout, **kwargs)
        self._kwargs["global_pool"] = True


class MaxPool1D(_Sliding):
    _kind, _layout = "max", "NCW"


class MaxPool2D(_Sliding):
    _kind, _layout = "max", "NCHW"


class MaxPool3D(_Sliding):
    _kind, _layout = "max", "NCDHW"


class AvgPool1D(_Sliding):
    _kind, _layout = "avg", "NCW"


class AvgPool2D(_Sliding):
    _kind, _layout = "avg", "NCHW"


class AvgPool3D(_Sliding):
    _kind, _layout = "avg", "NCDHW"


class GlobalMaxPool1D(_Global):
    _kind, _layout = "max", "NCW"


class GlobalMaxPool2D(_Global):
    _kind, _layout = "max", "NCHW"


class GlobalMaxPool3D(_Global):
    _kind, _layout = "max", "NCDHW"


class GlobalAvgPool1D(_Global):
    _kind, _layout = "avg", "NCW"


class GlobalAvgPool2D(_Global):
    _kind, _layout = "avg", "NCHW"


class GlobalAvgPool3D(_Global):
    _kind, _layout = "avg", "NCDHW"
