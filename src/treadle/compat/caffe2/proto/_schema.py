"""The wire format, as descriptors. They have a pool of their own, so a real caffe2.proto may load too."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_Field = descriptor_pb2.FieldDescriptorProto

# Each field is "number name type". After the type, [] repeats it, [packed] packs it, and = gives a default.
_MESSAGES = {
    "DeviceOption": """1 device_type int32=0; 2 device_id int32; 3 random_seed uint32; 4 node_name string;
        5 numa_node_id int32; 6 extra_info string[]""",
    "TensorProto": """1 dims int64[]; 2 data_type TensorProto.DataType=FLOAT; 3 float_data float[packed];
        4 int32_data int32[packed]; 5 byte_data bytes; 6 string_data bytes[]; 7 name string;
        8 device_detail DeviceOption; 9 double_data double[packed]; 10 int64_data int64[packed];
        11 segment TensorProto.Segment; 12 storage_type TensorProto.StorageType=TYPED; 13 raw_data bytes""",
    "TensorProto.Segment": "1 begin int64; 2 end int64",
    "TensorProtos": "1 protos TensorProto[]",
    "Argument": """1 name string; 2 f float; 3 i int64; 4 s bytes; 5 floats float[]; 6 ints int64[];
        7 strings bytes[]; 8 n NetDef; 9 nets NetDef[]; 10 t TensorProto; 11 tensors TensorProto[]""",
    "OperatorDef": """1 input string[]; 2 output string[]; 3 name string; 4 type string; 5 arg Argument[];
        6 device_option DeviceOption; 7 engine string; 8 control_input string[]; 9 is_gradient_op bool;
        10 debug_info string; 11 domain string; 12 op_version int64""",
    "PartitionInfo": "1 name string; 2 device_id int32[]; 3 extra_info string",
    "NetDef": """1 name string; 2 op OperatorDef[]; 3 type string; 4 num_workers int32;
        5 device_option DeviceOption; 6 arg Argument[]; 7 external_input string[];
        8 external_output string[]; 9 partition_info PartitionInfo[]""",
    "ExecutionStep": """1 name string; 2 substep ExecutionStep[]; 3 network string[]; 4 num_iter int64;
        5 criteria_network string; 6 concurrent_substeps bool; 7 report_net string; 8 report_interval int32;
        9 should_stop_blob string; 10 only_once bool; 11 run_every_ms int64; 12 create_workspace bool;
        13 num_concurrent_instances int32""",
    "PlanDef": "1 name string; 2 network NetDef[]; 3 execution_step ExecutionStep[]",
    "BlobProto": """1 name string; 2 type string; 3 tensor TensorProto; 4 content bytes;
        6 content_num_chunks int32; 7 content_chunk_id int32""",
    "DBReaderProto": "1 name string; 2 source string; 3 db_type string; 4 key string",
    "ModelInfo": """1 project string; 2 modelClass string; 3 version string;
        4 predictorType string=SINGLE_PREDICTOR; 5 modelId string""",
    "BlobsMap": "1 key string; 2 value string[]",
    "NetsMap": "1 key string; 2 value NetDef",
    "PlansMap": "1 key string; 2 value PlanDef",
    "StringMap": "1 key string; 2 value string",
    "MetaNetDef": """1 blobs BlobsMap[]; 2 nets NetsMap[]; 3 modelInfo ModelInfo; 4 plans PlansMap[];
        5 applicationSpecificInfo StringMap[]; 6 blobsOrder string[]; 7 preLoadBlobs string[]""",
}

# The members in order from 0. A dash marks a number that is not used.
_ENUMS = {
    "TensorProto.DataType": "UNDEFINED FLOAT INT32 BYTE STRING BOOL UINT8 INT8 UINT16 INT16 INT64 - "
    "FLOAT16 DOUBLE",
    "TensorProto.StorageType": "- TYPED RAW EXTERNAL NO_CONTENT",
    "DeviceTypeProto": "PROTO_CPU PROTO_CUDA PROTO_MKLDNN PROTO_OPENGL PROTO_OPENCL PROTO_IDEEP PROTO_HIP",
}


def _field(text: str) -> _Field:
    number, name, kind = text.split()
    kind, _, default = kind.partition("=")
    kind, repeated, packed = kind.removesuffix("]").partition("[")
    label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
    field = _Field(name=name, number=int(number), label=label, default_value=default or None)
    if kind in _MESSAGES or kind in _ENUMS:
        field.type = _Field.TYPE_ENUM if kind in _ENUMS else _Field.TYPE_MESSAGE
        field.type_name = f".caffe2.{kind}"
    else:
        field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
    if packed:
        field.options.packed = True
    return field


def _describe() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="caffe2/proto/caffe2.proto", package="caffe2")
    messages: dict[str, descriptor_pb2.DescriptorProto] = {}
    for path, fields in _MESSAGES.items():
        outer, _, name = path.rpartition(".")
        siblings = messages[outer].nested_type if outer else file.message_type
        messages[path] = siblings.add(name=name, field=map(_field, fields.split(";")))
    for path, members in _ENUMS.items():
        outer, _, name = path.rpartition(".")
        enum = (messages[outer].enum_type if outer else file.enum_type).add(name=name)
        for number, member in enumerate(members.split()):
            if member != "-":
                enum.value.add(name=member, number=number)
    return descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString())


FILE = _describe()


def message(name: str, module: str = "caffe2_pb2") -> Any:
    kind = message_factory.GetMessageClass(FILE.message_types_by_name[name])
    kind.__module__ = f"{__package__}.{module}"  # where pickle looks for it
    return kind
