"""A model: the net that computes, the net that fills its parameters, and what is known of those."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from treadle.compat._engine import ArgumentError, GradientError, SpellingError
from treadle.compat._gaps import explain_module
from treadle.compat.caffe2._errors import DuplicateError
from treadle.compat.caffe2._messages import blob_name
from treadle.compat.caffe2.proto import caffe2_pb2
from treadle.compat.caffe2.python.core import BlobReference, GradientSlice, Net
from treadle.compat.caffe2.python.modeling.parameter_info import ParameterInfo, ParameterTags
from treadle.compat.caffe2.python.modeling.parameter_sharing import parameter_sharing_context
from treadle.compat.caffe2.python.optimizer_context import DEFAULT_OPTIM, OptimizerContext
from treadle.compat.caffe2.python.scope import CurrentNameScope, as_prefix

__all__ = ["ExtractPredictorNet", "ModelHelper"]

_INITIAL = "/param_init_net"
Tags = str | list[str] | None


def _listed(tags: Tags) -> list[str]:
    return [tags] if isinstance(tags, str) else tags or []


def _within(namescope: str | None, params: Iterable[Any]) -> list[Any]:
    prefix = CurrentNameScope() if namescope is None else as_prefix(namescope)
    return [param for param in params if str(param).startswith(prefix)]


class ModelHelper:
    """Each operator is a method, as on `net`. With a `param_model`, the parameters are that one's."""

    def __init__(
        self,
        name: str | None = None,
        init_params: bool = True,
        allow_not_known_ops: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
        arg_scope: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name or "model"
        self.net = Net(self.name)
        self.param_init_net: Net = param_model.param_init_net if param_model else Net(f"{self.name}_init")
        self.params: list[Any] = param_model.params if param_model else []
        self.param_to_grad: dict[Any, Any] = param_model.param_to_grad if param_model else {}
        self._computed_params: list[Any] = param_model._computed_params if param_model else []
        self._parameters_info: dict[Any, ParameterInfo] = param_model._parameters_info if param_model else {}
        self.weights: list[BlobReference] = []
        self.biases: list[BlobReference] = []
        self.init_params, self.skip_sparse_optim = init_params, skip_sparse_optim
        self.allow_not_known_ops, self.gradient_ops_added = allow_not_known_ops, False
        self._arg_scope = {
            "order": "NCHW",
            "use_cudnn": True,
            "cudnn_exhaustive_search": False,
            **(arg_scope or {}),
        }

    @property
    def arg_scope(self) -> dict[str, Any]:
        return self._arg_scope

    def get_name(self) -> str:
        return self.name

    def Proto(self) -> caffe2_pb2.NetDef:
        return self.net.Proto()

    def InitProto(self) -> caffe2_pb2.NetDef:
        return self.param_init_net.Proto()

    def RunAllOnGPU(self, gpu_id: int = 0, use_cudnn: bool = False) -> None:
        for net in self.param_init_net, self.net:
            net.RunAllOnGPU(gpu_id, use_cudnn)

    def create_param(
        self, param_name: Any, shape: Sequence[int], initializer: Any, tags: Tags = None
    ) -> BlobReference:
        """A name that is already a parameter's gives that parameter."""
        plain = isinstance(param_name, str)
        name = parameter_sharing_context.get_parameter_name(param_name) if plain else blob_name(param_name)
        if known := self._parameters_info.get(name):
            if list(known.shape or ()) != list(shape):
                raise DuplicateError(
                    f"parameter {name!r} has shape {known.shape}, and cannot also have {shape}"
                )
            return known.blob
        info: ParameterInfo = initializer.create_param(
            param_name=BlobReference(name), init_net=self.param_init_net, shape=shape
        )
        chosen = OptimizerContext.current()
        for tag in filter(chosen.has_optimizer, [*_listed(tags), DEFAULT_OPTIM]):
            info.optimizer = info.optimizer or chosen.get_optimizer(tag)
        self._parameters_info[name] = info
        self.AddParameter(info.blob, tags)
        return info.blob

    def AddParameter(self, param: BlobReference, tags: Tags = None) -> None:
        tags = _listed(tags)
        (self._computed_params if ParameterTags.COMPUTED_PARAM in tags else self.params).append(param)
        for tag, members in (ParameterTags.WEIGHT, self.weights), (ParameterTags.BIAS, self.biases):
            if tag in tags:
                members.append(param)

    def get_param_info(self, param: BlobReference) -> ParameterInfo | None:
        return self._parameters_info.get(param)

    def GetParams(self, namescope: str | None = None, top_scope: bool = False) -> list[Any]:
        return _within(namescope, self.params)

    def GetComputedParams(self, namescope: str | None = None) -> list[Any]:
        """Those that no gradient changes, such as running means."""
        return _within(namescope, self._computed_params)

    def GetAllParams(self, namescope: str | None = None) -> list[Any]:
        return self.GetParams(namescope) + self.GetComputedParams(namescope)

    def _Validate(self) -> list[str]:
        return sorted(name for name, count in Counter(map(str, self.params)).items() if count > 1)

    def Validate(self) -> None:
        if repeated := self._Validate():
            raise DuplicateError(f"model {self.name!r} lists these parameters twice: {repeated}")

    def AddGradientOperators(self, ys: Any, skip: int = 0) -> dict[BlobReference, Any]:
        if self.gradient_ops_added:
            raise GradientError("AddGradientOperators was already called; give it all the losses at once")
        self.Validate()
        self.grad_map = self.net.AddGradientOperators(ys, skip)
        self.gradient_ops_added = True
        self.param_to_grad = self.get_param_to_grad(self.params)
        for param, gradient in self.param_to_grad.items():
            self._parameters_info.setdefault(param, ParameterInfo(None, BlobReference(param))).grad = gradient
        return self.grad_map

    def get_param_to_grad(self, params: Iterable[Any]) -> dict[Any, Any]:
        if not self.gradient_ops_added:
            raise GradientError("there are no gradients yet; call the model's AddGradientOperators first")
        return {param: self.grad_map[param] for param in params if param in self.grad_map}

    def GetOptimizationParamInfo(self, params: Iterable[Any] | None = None) -> list[ParameterInfo]:
        gradients = self.get_param_to_grad(params or ())
        return [
            self._parameters_info[param]
            for param, gradient in (gradients if params else self.param_to_grad).items()
            if not (self.skip_sparse_optim and isinstance(gradient, GradientSlice))
        ]

    def CreateDB(self, blob_out: Any, db: str, db_type: str, **kwargs: Any) -> Any:
        return self.param_init_net.CreateDB([], blob_out, db=db, db_type=db_type, **kwargs)

    def TensorProtosDBInput(
        self, unused_blob_in: Any, blob_out: Any, batch_size: int, db: str, db_type: str
    ) -> Any:
        reader = self.CreateDB(f"dbreader_{db}", db, db_type)
        return self.net.TensorProtosDBInput(reader, blob_out, batch_size=batch_size)

    def GetCompleteNet(self) -> Net:
        """Both nets as one, which `ConstructInitTrainNetfromNet` can part again."""
        whole = self.param_init_net.Clone(f"{self.name}_complete_net")
        for op in whole.Proto().op:
            op.debug_info += _INITIAL
        if self.Proto().HasField("type"):
            whole.Proto().type = self.Proto().type
        return whole.AppendNet(self.net)

    def ConstructInitTrainNetfromNet(self, net: Net) -> None:
        def part(name: str, initial: bool) -> Net:
            mask = [n for n, op in enumerate(net.Proto().op) if op.debug_info.endswith(_INITIAL) == initial]
            return net.Clone(f"{net}/generated_{name}", op_id_mask=mask, update_external_list=True)

        self.param_init_net, self.net = part("param_init_net", True), part("net", False)

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if not op_type[:1].isupper():
            raise SpellingError(f"ModelHelper has no attribute {op_type!r}")
        return self.net.__getattr__(op_type)


def ExtractPredictorNet(
    net_proto: caffe2_pb2.NetDef,
    input_blobs: Iterable[Any],
    output_blobs: Iterable[Any],
    device: caffe2_pb2.DeviceOption | None = None,
    renames: Mapping[Any, Any] | None = None,
    disabled_inputs: Iterable[Any] | None = None,
) -> tuple[Net, list[str]]:
    """The operators from the inputs' first reader to the outputs' last writer, and their parameters."""
    inputs, outputs, ops = (
        dict.fromkeys(map(str, input_blobs)),
        dict.fromkeys(map(str, output_blobs)),
        net_proto.op,
    )
    readers = [n for n, op in enumerate(ops) if inputs.keys() & set(op.input) and op.type != "StopGradient"]
    writers = [n for n, op in enumerate(ops) if outputs.keys() & set(op.output)]
    if not readers or not writers:
        raise ArgumentError(
            f"ExtractPredictorNet: the net must read {list(inputs)} and write {list(outputs)}"
        )
    external, count = set(net_proto.external_input), len(inputs)
    known, part = (external | set(inputs)) - set(map(str, disabled_inputs or ())), caffe2_pb2.NetDef()
    for op in ops[readers[0] : writers[-1] + 1]:
        if known.issuperset(op.input):
            if any(argument.name == "is_test" and not argument.i for argument in op.arg):
                raise ArgumentError(
                    f"ExtractPredictorNet: {op.type} has is_test=0; extract from the test model"
                )
            part.op.append(op)
            known.update(op.output)
            inputs |= dict.fromkeys(x for x in op.input if x in external)
            outputs |= dict.fromkeys(x for x in op.output if x in net_proto.external_output)
    if device is not None:
        for op in part.op:
            op.device_option.device_type, op.device_option.device_id = device.device_type, device.device_id
    part.MergeFrom(caffe2_pb2.NetDef(external_input=inputs, external_output=outputs))
    net = Net(part).Clone(f"{net_proto.name}_predict", renames)
    return net, net.Proto().external_input[count:]


explain_module(__name__)
