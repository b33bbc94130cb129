"""The plain data of onnxruntime's quantizers, which clients read as they are imported."""

from collections.abc import Iterator
from enum import Enum
from typing import Any, Self

from treadle._errors import ArgumentError, UnsupportedError

__all__ = [
    "CalibrationDataReader",
    "CalibrationMethod",
    "IntegerOpsRegistry",
    "QDQRegistry",
    "QLinearOpsRegistry",
    "QuantFormat",
    "QuantType",
    "QuantizationMode",
]


class _Named(Enum):
    def __str__(self) -> str:
        return self.name

    @classmethod
    def from_string(cls, name: str) -> Self:
        if name not in cls.__members__:
            raise ArgumentError(f"{cls.__name__} is one of {list(cls.__members__)}, not {name!r}")
        return cls[name]


class QuantizationMode(_Named):
    IntegerOps, QLinearOps = range(2)


class QuantFormat(_Named):
    QOperator, QDQ = range(2)


class QuantType(_Named):
    QInt8, QUInt8, QFLOAT8E4M3FN, QInt16, QUInt16, QInt4, QUInt4 = range(7)


class CalibrationMethod(Enum):
    MinMax, Entropy, Percentile, Distribution = range(4)


class CalibrationDataReader:
    def get_next(self) -> dict[str, Any] | None:
        raise UnsupportedError(f"{type(self).__name__} must define get_next")

    def __iter__(self) -> Iterator[dict[str, Any]]:
        while (feeds := self.get_next()) is not None:
            yield feeds


def _operators(names: str) -> dict[str, None]:
    return dict.fromkeys(names.split())


IntegerOpsRegistry = _operators("Attention Conv EmbedLayerNormalization Gather LSTM MatMul Transpose")
QLinearOpsRegistry = _operators("""
    Add ArgMax AveragePool Clip Concat Conv EmbedLayerNormalization Flatten Gather Gemm GlobalAveragePool
    LeakyRelu MatMul MaxPool Mul Pad Relu Reshape Resize Sigmoid Softmax Split Squeeze Transpose Unsqueeze
    Where""")
QDQRegistry = _operators("""
    AveragePool BatchNormalization Clip Conv ConvTranspose CumSum Flatten Gather GatherElements Gemm
    InstanceNormalization LayerNormalization MatMul MaxPool Pad Relu Reshape Resize Slice Split Squeeze TopK
    Transpose Unsqueeze Where""")
