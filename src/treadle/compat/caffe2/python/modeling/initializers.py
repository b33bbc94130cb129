"""How a parameter gets its first value."""

from collections.abc import Mapping, Sequence
from typing import Any

from treadle.compat._engine import ArgumentError
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2.python._building import references
from treadle.compat.caffe2.python.core import BlobReference, DataType, Net
from treadle.compat.caffe2.python.modeling.parameter_info import ParameterInfo

__all__ = [
    "ExternalInitializer",
    "Initializer",
    "PseudoFP16Initializer",
    "ReversePseudoFP16Initializer",
    "update_initializer",
]

Fill = tuple[str, Mapping[str, Any]]
"""An operator, and its arguments."""


class Initializer:
    def __init__(self, operator_name: str | None = None, **kwargs: Any) -> None:
        self.operator_name, self.operator_kwargs = operator_name, kwargs

    def update(self, operator_name: str, kwargs: dict[str, Any]) -> None:
        if self.operator_name is not None:
            raise ArgumentError(f"this initializer already fills with {self.operator_name}")
        self.operator_name, self.operator_kwargs = operator_name, kwargs

    def _fill(self, name: Any, net: Net, shape: Sequence[int]) -> Any:
        return getattr(net, str(self.operator_name))([], name, shape=shape, **self.operator_kwargs)

    def create_param(self, param_name: Any, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        return ParameterInfo(None, self._fill(param_name, init_net, shape), shape=shape)


class ExternalInitializer:
    """Something else fills the parameter."""

    def create_param(self, param_name: Any, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        return ParameterInfo(None, BlobReference(references(param_name)[0], init_net), shape=shape)


class PseudoFP16Initializer(Initializer):
    """The parameter is float16, and its optimizer works on a float32 copy."""

    def create_param(self, param_name: Any, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        wide = self._fill(param_name + "_fp32", init_net, shape)
        return ParameterInfo(
            None, init_net.FloatToHalf(wide, param_name), shape=shape, blob_copy={DataType["FLOAT"]: wide}
        )


class ReversePseudoFP16Initializer(Initializer):
    """The parameter is float32, and has a float16 copy."""

    def create_param(self, param_name: Any, init_net: Net, shape: Sequence[int]) -> ParameterInfo:
        info = super().create_param(param_name, init_net, shape)
        info.blob_copy = {DataType["FLOAT16"]: init_net.FloatToHalf(info.blob, param_name + "_fp16")}
        return info


def update_initializer(
    initializer_class: type[Initializer] | None,
    operator_name_and_kwargs: Fill | None,
    default_operator_name_and_kwargs: Fill,
) -> Initializer:
    name, arguments = operator_name_and_kwargs or default_operator_name_and_kwargs
    return (initializer_class or Initializer)(name, **arguments)


explain_module(__name__)
