"""Mistakes, each a function of the runtime, under the class that onnxruntime raises for it."""

import numpy as np
import onnx
import onnx.parser

from tests.onnx.building import floats

X = floats([1, 2], [3, 4])
RELU = "g (float[N, 2] x) => (float[N, 2] y) { y = Relu(x) }"
ADD = "g (float[N, 2] x) => (float[N, 2] y) <float[2] w = {1, 2}> { y = Add(x, w) }"
SEQUENCE = "g (seq(float[N]) s) => (seq(float[N]) t) { t = Identity(s) }"


def proto(text, opset=18, ir=10):
    imports = f'["": {opset}, "com.microsoft": 1, "ai.onnx.ml": 3, "custom": 1]'
    return onnx.parser.parse_model(f"<ir_version: {ir}, opset_import: {imports}> {text}")


def load(ort, text=RELU, options=None, **header):
    return ort.InferenceSession(proto(text, **header).SerializeToString(), options)


def node(ort, call, **feeds):
    """Run one node on inputs whose shapes the model leaves open."""
    feeds = {name: np.asarray(x) for name, x in feeds.items()}
    types = {"float32": "float", "int64": "int64"}
    inputs = ", ".join(f"{types[x.dtype.name]}[] {name}" for name, x in feeds.items())
    return load(ort, f"g ({inputs}) => (float[] y) {{ y = {call} }}").run(None, feeds)


def ones(*shape):
    return np.ones(shape, np.float32)


def value(ort, array=X):
    return ort.OrtValue.ortvalue_from_numpy(array.copy())


def configured(ort, *calls, **settings):
    options = ort.SessionOptions()
    for name, setting in settings.items():
        setattr(options, name, setting)
    for name, *arguments in calls:
        getattr(options, name)(*arguments)
    return options


def bound(ort, *calls):
    session = load(ort)
    binding = session.io_binding()
    for name, *arguments in calls:
        getattr(binding, name)(*arguments)
    session.run_with_iobinding(binding)


def terminated(ort):
    options = ort.RunOptions()
    options.terminate = True
    return options


def written(name, data):
    with open(name, "wb") as file:
        file.write(data)
    return name


def with_external_data(data=None):
    model = proto(ADD)
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(floats(1, 2), "w"))
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.bin", 0, 8)
    model.graph.initializer[0].ClearField("raw_data")
    if data is not None:
        written("w.bin", data)
    return written("external.onnx", model.SerializeToString())


def body(text):
    return f"g (float[N, 2] x) => (float[N, 2] y) {{ {text} }}"


def with_initializer(ort, call, name, array):
    weight = value(ort, array)
    arguments = (name, weight) if call == "add_initializer" else ([name], [weight])
    return load(ort, ADD, configured(ort, (call, *arguments))).run(None, {"x": X})


def sequence(ort):
    return load(
        ort, "g (float[N, 2] x) => (seq(float[N, 2]) y) { y = SequenceConstruct(x) }"
    ).run_with_ort_values(None, {"x": value(ort)})[0]


FED = "bind_cpu_input", "x", X
SITUATIONS = {
    "NoSuchFile": {
        "no file": lambda ort: ort.InferenceSession("absent.onnx"),
    },
    "InvalidProtobuf": {
        "a folder": lambda ort: ort.InferenceSession("."),
        "nonsense bytes": lambda ort: ort.InferenceSession(b"nonsense"),
        "a file of nonsense": lambda ort: ort.InferenceSession(written("m.onnx", b"nonsense")),
        "a truncated model": lambda ort: ort.InferenceSession(proto(RELU).SerializeToString()[:30]),
    },
    "InvalidArgument": {
        "no bytes": lambda ort: ort.InferenceSession(b""),
        "an empty file": lambda ort: ort.InferenceSession(written("m.onnx", b"")),
        "an undefined value": lambda ort: load(ort, body("y = Relu(z)")),
        "an extra input": lambda ort: load(ort).run(None, {"x": X, "z": X}),
        "an unknown output": lambda ort: load(ort).run(["z"], {"x": X}),
        "another dtype": lambda ort: load(ort).run(None, {"x": X.astype(float)}),
        "another rank": lambda ort: load(ort).run(None, {"x": X[0]}),
        "another size": lambda ort: load(ort).run(None, {"x": ones(2, 3)}),
        "strings for floats": lambda ort: load(ort).run(None, {"x": np.array([["a", "b"]])}),
        "a tensor for a sequence": lambda ort: load(ort, SEQUENCE).run(None, {"s": X}),
        "a bad token id": lambda ort: node(ort, "Gather(x, i)", x=X, i=[2]),
        "GatherND out of range": lambda ort: node(ort, "GatherND(x, i)", x=X, i=[[2]]),
        "ScatterND out of range": lambda ort: node(ort, "ScatterND(x, i, u)", x=X, i=[[2]], u=X[:1]),
        "ScatterElements out of range": lambda ort: node(
            ort, "ScatterElements(x, i, u)", x=X, i=[[2, 0]], u=X[:1]
        ),
        "Scaler": lambda ort: node(
            ort, "ai.onnx.ml.Scaler<offset = [1., 2., 3.], scale = [1., 2., 3.]>(x)", x=X
        ),
        "Gemm": lambda ort: node(ort, "Gemm(a, b)", a=X, b=ones(3, 2)),
        "Einsum": lambda ort: node(ort, 'Einsum<equation="ij,jk">(a, b)', a=X, b=ones(3, 2)),
        "Expand": lambda ort: node(ort, "Expand(x, s)", x=X, s=[3]),
        "Split": lambda ort: node(ort, "Split(x, s)", x=X, s=[3]),
        "Transpose": lambda ort: node(ort, "Transpose<perm = [0, 2, 1]>(x)", x=X),
        "Slice": lambda ort: node(ort, "Slice(x, a, a, a, a)", x=X, a=[0]),
        "Tile": lambda ort: node(ort, "Tile(x, r)", x=X, r=[1, 2, 3]),
        "Range": lambda ort: node(ort, "Range(a, a, a)", a=np.float32(0)),
        "Conv's size": lambda ort: node(ort, "Conv(x, w)", x=ones(1, 3, 2, 2), w=ones(1, 3, 3, 3)),
        "ConvTranspose": lambda ort: node(ort, "ConvTranspose(x, w)", x=ones(1, 2, 4, 4), w=ones(1, 3, 3, 3)),
        "LayerNormalization": lambda ort: node(ort, "LayerNormalization(x, s)", x=X, s=ones(3)),
        "InstanceNormalization": lambda ort: node(
            ort, "InstanceNormalization(x, s, s)", x=ones(1, 2, 2), s=ones(3)
        ),
        "BatchNormalization": lambda ort: node(ort, "BatchNormalization(x, s, s, s, s)", x=X, s=ones(3)),
        "LSTM": lambda ort: node(
            ort, "LSTM<hidden_size=1>(x, w, r)", x=ones(1, 1, 3), w=ones(1, 4, 2), r=ones(1, 4, 1)
        ),
        "SequenceAt": lambda ort: load(
            ort, "g (seq(float[]) s, int64 i) => (float[] y) { y = SequenceAt(s, i) }"
        ).run(None, {"s": [X], "i": np.array(3)}),
        "a size that was overridden": lambda ort: load(
            ort, options=configured(ort, ("add_free_dimension_override_by_name", "N", 1))
        ).run(None, {"x": X}),
        "no folder for the optimized model": lambda ort: load(
            ort, options=configured(ort, optimized_model_filepath="absent/m.onnx")
        ),
        "a value of another dtype": lambda ort: load(ort).run_with_ort_values(
            None, {"x": value(ort, X.astype(int))}
        ),
    },
    "TypeError": {
        "a number for a model": lambda ort: ort.InferenceSession(3),
        "a dict for options": lambda ort: load(ort, options={"a": 1}),
        "a text for the outputs": lambda ort: load(ort).run("y", {"x": X}),
        "a number among the outputs": lambda ort: load(ort).run([0], {"x": X}),
        "a dict for run options": lambda ort: load(ort).run(None, {"x": X}, {}),
        "a text for threads": lambda ort: configured(ort, intra_op_num_threads="2"),
        "a number for a level": lambda ort: configured(ort, graph_optimization_level=1),
        "a number for an entry": lambda ort: configured(ort, ("add_session_config_entry", "a", 1)),
        "an update by a list": lambda ort: value(ort).update_inplace([1]),
        "DLPack of a list": lambda ort: ort.OrtValue.from_dlpack([1]),
    },
    "Fail": {
        "an integer divided by zero": lambda ort: load(
            ort, "g (int64[N] x) => (int64[N] y) { y = Div(x, x) }"
        ).run(None, {"x": np.arange(2)}),
        "a malformed tree": lambda ort: load(
            ort, body("y = ai.onnx.ml.TreeEnsembleRegressor<n_targets = 1, nodes_nodeids = [0]>(x)")
        ),
        "no external data": lambda ort: ort.InferenceSession(with_external_data()),
        "short external data": lambda ort: ort.InferenceSession(with_external_data(b"1234")),
        "an unknown operator of Microsoft's": lambda ort: load(ort, body("y = com.microsoft.Absent(x)")),
        "a custom operator": lambda ort: load(ort, body("y = custom.Absent(x)")),
        "an undefined output": lambda ort: load(ort, body("z = Relu(x)")),
        "a name made twice": lambda ort: load(ort, body("y = Relu(x) y = Relu(x)")),
        "a cycle": lambda ort: load(ort, body("z = Add(x, y) y = Relu(z)")),
        "a future opset": lambda ort: load(ort, opset=99),
        "None for an input": lambda ort: load(ort).run(None, {"x": None}),
        "terminate": lambda ort: load(ort).run(None, {"x": X}, terminated(ort)),
        "GatherElements out of range": lambda ort: node(ort, "GatherElements(x, i)", x=X, i=[[2]]),
        "Add": lambda ort: node(ort, "Add(a, b)", a=ones(2), b=ones(3)),
        "Mul": lambda ort: node(ort, "Mul(a, b)", a=ones(2), b=ones(3)),
        "Max": lambda ort: node(ort, "Max(a, b)", a=ones(2), b=ones(3)),
        "MatMul": lambda ort: node(ort, "MatMul(a, b)", a=X, b=ones(3, 2)),
        "Reshape": lambda ort: node(ort, "Reshape(x, s)", x=X, s=[3]),
        "Concat": lambda ort: node(ort, "Concat<axis = 0>(a, b)", a=X, b=ones(2, 3)),
        "Squeeze": lambda ort: node(ort, "Squeeze(x, a)", x=X, a=[0]),
        "Unsqueeze": lambda ort: node(ort, "Unsqueeze(x, a)", x=X, a=[5]),
        "Pad": lambda ort: node(ort, "Pad(x, p)", x=X, p=[1, 2, 3]),
        "Softmax": lambda ort: node(ort, "Softmax<axis = 3>(x)", x=X),
        "ReduceSum": lambda ort: node(ort, "ReduceSum(x, a)", x=X, a=[3]),
        "ConstantOfShape": lambda ort: node(ort, "ConstantOfShape(s)", s=[-1]),
        "TopK": lambda ort: load(ort, "g (float[] x, int64[1] k) => (float[] y) { y, i = TopK(x, k) }").run(
            None, {"x": X, "k": [3]}
        ),
        "Conv's channels": lambda ort: node(ort, "Conv(x, w)", x=ones(1, 2, 4, 4), w=ones(1, 3, 3, 3)),
        "MaxPool": lambda ort: node(ort, "MaxPool<kernel_shape=[2,2]>(x)", x=X),
        "Resize": lambda ort: node(ort, "Resize(x, , s)", x=X, s=ones(3)),
        "a library of operators": lambda ort: configured(ort, ("register_custom_ops_library", "absent.so")),
        "a library of providers": lambda ort: ort.register_execution_provider_library("a", "absent.so"),
        "ORT format": lambda ort: load(
            ort, options=configured(ort, ("add_session_config_entry", "session.load_model_format", "ORT"))
        ),
        "no CPU": lambda ort: load(
            ort, options=configured(ort, ("add_session_config_entry", "session.disable_cpu_ep_fallback", "1"))
        ),
        "an initializer of another shape": lambda ort: with_initializer(ort, "add_initializer", "w", ones(3)),
        "an unknown external initializer": lambda ort: with_initializer(
            ort, "add_external_initializers", "v", ones(2)
        ),
        "an external initializer of another shape": lambda ort: with_initializer(
            ort, "add_external_initializers", "w", ones(3)
        ),
        "an external initializer inside": lambda ort: with_initializer(
            ort, "add_external_initializers", "w", ones(2)
        ),
        "an assignment that was not recorded": lambda ort: load(ort).get_provider_graph_assignment_info(),
    },
    "InvalidGraph": {
        "an unknown operator": lambda ort: load(ort, body("y = Absent(x)")),
        "an unknown attribute": lambda ort: load(ort, body("y = Relu<absent = 1>(x)")),
        "an attribute of another type": lambda ort: load(ort, body('y = Softmax<axis = "a">(x)')),
        "a missing attribute": lambda ort: load(ort, body("y = Concat(x, x)")),
        "too many inputs": lambda ort: load(ort, body("y = Relu(x, x)")),
        "too few inputs": lambda ort: load(ort, body("y = Add(x)")),
    },
    "ValueError": {
        "a missing input": lambda ort: load(ort).run(None, {}),
        "a misnamed input": lambda ort: load(ort).run(None, {"z": X}),
        "a number among providers": lambda ort: ort.InferenceSession(
            proto(RELU).SerializeToString(), providers=[1], enable_fallback=0
        ),
        "more options than providers": lambda ort: load(ort).set_providers(
            ["CPUExecutionProvider"], [{}, {}]
        ),
        "an address without a shape": lambda ort: bound(
            ort, FED, ("bind_output", "y", "cpu", 0, None, None, 64)
        ),
        "another session's binding": lambda ort: load(ort).run_with_iobinding(load(ort).io_binding()),
    },
    "RuntimeError": {
        "an object for an input": lambda ort: load(ort).run(None, {"x": object()}),
        "a text for an input": lambda ort: load(ort).run(None, {"x": "abc"}),
        "a ragged list": lambda ort: load(ort).run(None, {"x": [[1, 2], [3]]}),
        "an empty key": lambda ort: configured(ort, ("add_session_config_entry", "", "1")),
        "an unknown entry": lambda ort: configured(ort, ("get_session_config_entry", "a")),
        "an unknown run entry": lambda ort: ort.RunOptions().get_run_config_entry("a"),
        "an unknown provider": lambda ort: load(ort, options=configured(ort, ("add_provider", "Absent", {}))),
        "an array for an initializer": lambda ort: configured(ort, ("add_initializer", "w", X)),
        "an initializer twice": lambda ort: configured(ort, *[("add_initializer", "w", value(ort))] * 2),
        "more names than initializers": lambda ort: configured(ort, ("add_external_initializers", ["w"], [])),
        "a bad severity": lambda ort: ort.set_default_logger_severity(9),
        "a value of a list": lambda ort: ort.OrtValue.ortvalue_from_numpy([1.0]),
        "a value of strings": lambda ort: value(ort, np.array(["a"])),
        "a value of complex": lambda ort: value(ort, np.array([1j])),
        "a value on a GPU": lambda ort: ort.OrtValue.ortvalue_from_numpy(X, "cuda"),
        "an empty value on a GPU": lambda ort: ort.OrtValue.ortvalue_from_shape_and_type(
            [1], np.float32, "cuda"
        ),
        "a value of negative size": lambda ort: ort.OrtValue.ortvalue_from_shape_and_type([-1], np.float32),
        "a value of an unknown type": lambda ort: ort.OrtValue.ortvalue_from_shape_and_type([1], 99),
        "a value of type string": lambda ort: ort.OrtValue.ortvalue_from_shape_and_type([1], 8),
        "a type of another width": lambda ort: ort.OrtValue.ortvalue_from_numpy_with_onnx_type(X, 16),
        "an update of another size": lambda ort: value(ort).update_inplace(ones(3)),
        "an update by value of another size": lambda ort: value(ort).update_inplace(value(ort, ones(3))),
        "more sources than destinations": lambda ort: ort.copy_tensors([value(ort)], []),
        "DLPack with gaps": lambda ort: ort.OrtValue.from_dlpack(X.T),
        "the array of a sequence": lambda ort: sequence(ort).numpy(),
        "the shape of a sequence": lambda ort: sequence(ort).shape(),
        "the address of a sequence": lambda ort: sequence(ort).data_ptr(),
        "no input bound": lambda ort: bound(ort, ("bind_output", "y")),
        "no output bound": lambda ort: bound(ort, FED),
        "an unknown input bound": lambda ort: bound(ort, ("bind_cpu_input", "z", X)),
        "an unknown value bound": lambda ort: bound(
            ort, FED, ("bind_output", "y"), ("bind_ortvalue_input", "z", value(ort))
        ),
        "an unknown output bound": lambda ort: bound(ort, FED, ("bind_output", "z")),
        "another dtype bound": lambda ort: bound(
            ort, ("bind_cpu_input", "x", X.astype(int)), ("bind_output", "y")
        ),
        "a list bound": lambda ort: bound(ort, ("bind_cpu_input", "x", X.tolist()), ("bind_output", "y")),
        "an output of another shape": lambda ort: bound(
            ort, FED, ("bind_ortvalue_output", "y", value(ort, ones(3, 2)))
        ),
        "an output of another dtype": lambda ort: bound(
            ort, FED, ("bind_ortvalue_output", "y", value(ort, X.astype(int)))
        ),
        "a null output": lambda ort: bound(ort, FED, ("bind_output", "y", "cpu", 0, np.float32, [2, 2], 0)),
        "memory of an unknown name": lambda ort: ort.OrtMemoryInfo(
            "Absent", ort.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, ort.OrtMemType.DEFAULT
        ),
        "a LoRA adapter": lambda ort: ort.LoraAdapter().Load("absent"),
    },
    "AttributeError": {
        "an unknown option": lambda ort: configured(ort, absent=1),
    },
    "ModelLoadCanceled": {
        "a cancelled load": lambda ort: load(
            ort, options=configured(ort, ("set_load_cancellation_flag", True))
        ),
    },
}
