"""A saved Caffe2 model as a function of tensors, for `treadle convert`."""

from collections.abc import Callable
from pathlib import Path

from google.protobuf import text_format

import treadle as tr
from treadle import Tensor
from treadle.compat._engine import PathLike, UnsupportedError, reporting
from treadle.compat.caffe2._errors import NetFormatError
from treadle.compat.caffe2._execution import run_once
from treadle.compat.caffe2._messages import as_net
from treadle.compat.caffe2._program import Program
from treadle.compat.caffe2._workspace import predicting_net
from treadle.compat.caffe2.proto import caffe2_pb2


def _read(path: PathLike) -> bytes | caffe2_pb2.NetDef:
    with reporting("read", path):
        data = Path(path).read_bytes()
    if Path(path).suffix.lower() not in (".pbtxt", ".prototxt"):
        return data
    try:
        return text_format.Parse(data.decode("utf-8-sig"), caffe2_pb2.NetDef())
    except (text_format.ParseError, RecursionError, ValueError) as error:
        raise NetFormatError(f"{path} is not a Caffe2 NetDef as UTF-8 text: {error}") from None


def load_function(
    graph_path: PathLike, weights_path: PathLike
) -> tuple[Callable[..., list[Tensor]], list[str], list[str]]:
    """The function, the names of its inputs, and the names of its outputs.

    The inputs are the blobs that the init net does not fill. If it fills them all, as those of the model zoo
    do with a placeholder, the input is the first external one.
    """
    net = predicting_net(str(graph_path), _read(graph_path))
    init_net = as_net(str(weights_path), _read(weights_path))
    for message in (init_net, *init_net.op):
        message.ClearField("device_option")  # where a model once ran has no bearing on what it computes
    program, weights = Program(net), run_once(Program(init_net), {})
    shared: set[str] = set()
    for op in net.op:
        if op.type == "Alias":
            shared.update(op.input, op.output)
        elif written := shared.intersection(op.output):
            raise UnsupportedError(f"{graph_path}: {op.type} overwrites {min(written)!r}, which has an Alias")
    outputs = [program.slot(blob) for blob in net.external_output]
    reads = [blob for blob in dict.fromkeys([*net.external_input, *program.reads]) if blob in program.reads]
    inputs = [blob for blob in reads if blob not in weights] or reads[:1]
    constants = {program.reads[blob]: tr.asarray(weights[blob]) for blob in set(reads) - set(inputs)}

    def function(*tensors: Tensor) -> list[Tensor]:
        given = {program.reads[blob]: x for blob, x in zip(inputs, tensors, strict=True)}
        return program.compute(constants | given, outputs)

    return function, inputs, list(net.external_output)
