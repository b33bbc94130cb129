"""ONNX's standard Backend interface. Pass this module wherever a backend is asked for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from treadle._backends import is_available
from treadle._errors import ArgumentError, DeviceError, UnsupportedError
from treadle._settings import settings
from treadle.onnx._interpreter import cut
from treadle.onnx._loading import load_model
from treadle.onnx._runner import Runner
from treadle.onnx._support import unsupported

__all__ = ["Backend", "BackendRep", "is_compatible", "prepare", "run_model", "run_node", "supports_device"]


class BackendRep(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, model: onnx.ModelProto) -> None:
        loaded = load_model(model)
        self._runner = Runner._of(loaded)
        self._required = [declared.name for declared in loaded.graph.required_inputs]
        self._inputs = [declared.name for declared in loaded.graph.inputs]
        self._outputs = [declared.name for declared in loaded.graph.outputs]
        self._result = base.namedtupledict("Outputs", self._outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Take inputs by name, by position or as one array. Index the outputs by name or by position."""
        if not isinstance(inputs, Mapping):
            inputs = inputs if isinstance(inputs, Sequence) else [inputs]
            names = self._inputs if len(inputs) == len(self._inputs) else self._required
            if len(inputs) != len(names):
                raise ArgumentError(f"run: the model takes the inputs {names}, but got {len(inputs)} values")
            inputs = dict(zip(names, inputs, strict=True))
        results = self._runner.run(inputs)
        return self._result(*[results[name] for name in self._outputs])


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU" or (device in ("CUDA", "CUDA:0") and is_available("cuda"))

    @classmethod
    def is_compatible(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            return cls.supports_device(device) and not unsupported(cut(load_model(model).graph))
        except UnsupportedError:
            return False

    @classmethod
    def prepare(cls, model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> BackendRep:
        if not cls.supports_device(device):
            raise DeviceError(f"prepare: device {device!r} is not supported; use 'CPU'")
        with settings(device="cuda" if device.startswith("CUDA") else None):
            return BackendRep(model)

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        names = [name for name in node.input if name]
        if not isinstance(inputs, Mapping):
            if len(inputs) != len(names):
                raise ArgumentError(f"run_node: the node takes {names}, but got {len(inputs)} values")
            inputs = dict(zip(names, inputs, strict=True))
        graph = helper.make_graph(
            [node],
            node.op_type,
            [_declare(name, value) for name, value in inputs.items()],
            [helper.make_empty_tensor_value_info(name) for name in node.output if name],
        )
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        classical = helper.make_opsetid(onnx.defs.ONNX_ML_DOMAIN, onnx.defs.onnx_ml_opset_version())
        return cls.prepare(helper.make_model(graph, opset_imports=[opset, classical]), device).run(inputs)


def _declare(name: str, value: Any) -> onnx.ValueInfoProto:
    if isinstance(value, list) and all(isinstance(item, np.ndarray) for item in value):
        return helper.make_tensor_sequence_value_info(name, onnx.TensorProto.UNDEFINED, None)
    return helper.make_empty_tensor_value_info(name)


is_compatible = Backend.is_compatible
prepare = Backend.prepare
run_model = Backend.run_model
run_node = Backend.run_node
supports_device = Backend.supports_device
