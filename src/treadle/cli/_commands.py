"""The commands and their options. Each imports its work only when it runs, so that `--help` is quick."""

import enum
import importlib.metadata
from pathlib import Path
from typing import Annotated

import typer

from treadle.cli._output import reporting, show


def _examples(*lines: str) -> str:
    return "\n".join(["\b", "Examples:", *(f"  treadle {line}" for line in lines)])


app = typer.Typer(
    help="Run, inspect, time, check and quantize ONNX models, and convert MXNet and Caffe2 models to ONNX.",
    epilog="""\b
Exit codes:
  0  success
  1  check found a difference, or NaN
  2  a wrong argument, file or input
  3  the model uses something that Treadle does not support

"""
    + _examples("inspect model.onnx", "run model.onnx inputs.npz", "bench model.onnx --against onnxruntime"),
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Model = Annotated[Path, typer.Argument(metavar="MODEL", help="An ONNX file.")]
Inputs = Annotated[
    list[str] | None,
    typer.Argument(
        help="NAME=FILE.npy, NAME=16000, NAME=[1,2,3], an .npz or .safetensors file of inputs, "
        "or FILE.npy for the only one."
    ),
]
Outputs = Annotated[
    list[str] | None,
    typer.Option(
        "--output", metavar="NAME", help="An output, or any value inside the graph. May be repeated."
    ),
]
Shapes = Annotated[
    list[str] | None,
    typer.Option(
        "--shape",
        metavar="NAME=SIZES",
        help="An input's shape (x=8,3,224,224) or a dynamic axis (batch=8; otherwise 1). May be repeated.",
    ),
]
Device = Annotated[str | None, typer.Option(metavar="NAME", help="cpu, cuda or reference.")]
Threads = Annotated[int | None, typer.Option(min=1, help="By default, one for each usable core.")]
Runs = Annotated[
    int | None, typer.Option(min=1, help="Timed runs. By default, as many as fit in two seconds.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print("treadle", importlib.metadata.version("treadle"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command(
    epilog=_examples(
        "run model.onnx inputs.npz --save outputs.npz",
        "run model.onnx ids=ids.npy mask=mask.npy --json",
        "run model.onnx input=audio.npy state=0 sr=16000",
        "run model.onnx image.npy --output /layer1/Relu_output_0",
    )
)
def run(
    model: Model,
    inputs: Inputs = None,
    outputs: Outputs = None,
    save: Annotated[
        Path | None, typer.Option("--save", "-o", help="Write an .npz, .safetensors or .npy file.")
    ] = None,
    device: Device = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Run a model on inputs from files or the command line."""
    from treadle.cli import _run

    with reporting(as_json, device, threads):
        show(_run.run(model, inputs or [], outputs, save, with_values=as_json and not save), as_json)


@app.command(
    epilog=_examples("inspect model.onnx", "inspect model.onnx --shape batch=8 --shape length=128 --json")
)
def inspect(model: Model, shapes: Shapes = None, as_json: Json = False) -> None:
    """Describe a model. Lists its inputs, outputs, operators, parameters, FLOPs and anything unsupported."""
    from treadle.cli import _inspect

    with reporting(as_json):
        show(_inspect.inspect(model, shapes or []), as_json)


class Rival(enum.StrEnum):
    ONNXRUNTIME = "onnxruntime"


@app.command(
    epilog=_examples(
        "bench model.onnx --against onnxruntime",
        "bench model.onnx --shape batch=8 --threads 4",
        "bench model.onnx inputs.npz --profile",
        "bench model.onnx --trace trace.json",
    )
)
def bench(
    model: Model,
    inputs: Inputs = None,
    outputs: Outputs = None,
    shapes: Shapes = None,
    against: Annotated[
        Rival | None, typer.Option(help="Time this too, on the same inputs and threads.")
    ] = None,
    runs: Runs = None,
    warmup: Annotated[int, typer.Option(min=0, help="Untimed runs after the first.")] = 2,
    profile: Annotated[bool, typer.Option("--profile", help="List the steps by time.")] = False,
    top: Annotated[int, typer.Option(min=1, help="How many steps the table lists.")] = 20,
    trace: Annotated[
        Path | None, typer.Option(help="Profile, and write the steps as a Chrome trace.")
    ] = None,
    device: Device = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Measure latency. Inputs that are not given are made up."""
    from treadle.cli import _bench

    with reporting(as_json, device, threads):
        report = _bench.bench(
            model,
            inputs or [],
            outputs,
            shapes or [],
            runs=runs,
            warmup=warmup,
            compared=against is not None,
            top=top if profile or trace else None,
            trace=trace,
        )
        show(report, as_json)


class Oracle(enum.StrEnum):
    REFERENCE = "reference"
    ONNXRUNTIME = "onnxruntime"


@app.command(
    epilog=_examples("check model.onnx", "check model.onnx inputs.npz --against onnxruntime --tolerance 1e-5")
)
def check(
    model: Model,
    inputs: Inputs = None,
    outputs: Outputs = None,
    shapes: Shapes = None,
    against: Annotated[Oracle, typer.Option(help="What to compare with.")] = Oracle.REFERENCE,
    tolerance: Annotated[
        float | None, typer.Option(min=0, help="The relative error allowed: 1e-4, or 2e-2 for half floats.")
    ] = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Find the first node that diverges or turns NaN. Inputs that are not given are made up."""
    from treadle.cli import _check

    with reporting(as_json, None, threads):
        show(_check.check(model, inputs or [], outputs, shapes or [], against.value, tolerance), as_json)


@app.command(
    epilog=_examples(
        "convert resnet-symbol.json resnet-0000.params --shape data=1,3,224,224 -o model.onnx",
        "convert predict_net.pb init_net.pb --shape data=1,3,224,224 -o model.onnx",
        "convert pytorch_model.bin -o model.safetensors",
    )
)
def convert(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="SOURCE",
            help="MXNet's -symbol.json, Caffe2's predict_net.pb or .pbtxt, PyTorch's .pt, .pth or .bin, "
            "or the .index.json of shards.",
        ),
    ],
    save: Annotated[Path, typer.Option("--save", "-o", help="The .onnx or .safetensors file to write.")],
    weights: Annotated[
        Path | None, typer.Argument(metavar="WEIGHTS", help="A graph's .params, or its init_net.pb.")
    ] = None,
    shapes: Annotated[
        list[str] | None,
        typer.Option("--shape", metavar="NAME=SIZES", help="For each input, as in data=1,3,224,224."),
    ] = None,
    dtypes: Annotated[
        list[str] | None,
        typer.Option("--dtype", metavar="NAME=DTYPE", help="For an input that is not float32: ids=int64."),
    ] = None,
    static: Annotated[bool, typer.Option("--static", help="Keep the batch size fixed.")] = False,
    key: Annotated[
        str | None, typer.Option("--key", help="The one entry of a checkpoint to write, such as state_dict.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Convert an MXNet or Caffe2 model to ONNX, or PyTorch's weights to safetensors.

    A model's first axis becomes a dynamic batch axis.
    """
    from treadle.cli import _convert

    with reporting(as_json):
        show(_convert.convert(source, weights, save, shapes or [], dtypes or [], static, key), as_json)


class Weights(enum.StrEnum):
    INT8 = "int8"
    INT4 = "int4"


@app.command(
    epilog=_examples(
        "quantize model.onnx inputs.npz -o model_int8.onnx",
        "quantize model.onnx --weights int4 -o model_int4.onnx",
        "quantize model.onnx --calibration samples/ -o model_int8.onnx",
    )
)
def quantize(
    model: Model,
    save: Annotated[Path, typer.Option("--save", "-o", help="The ONNX file to write.")],
    inputs: Inputs = None,
    weights: Annotated[Weights, typer.Option(help="The type of the weights.")] = Weights.INT8,
    calibration: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="Typical inputs, for 8-bit activations: an .npz file or a folder of them. May be repeated.",
        ),
    ] = None,
    shapes: Shapes = None,
    runs: Runs = None,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Write a model with int8 or int4 weights. Compares its size, speed and outputs with the original's."""
    from treadle.cli import _quantize

    with reporting(as_json, None, threads):
        report = _quantize.quantize(
            model, inputs or [], save, weights.value, calibration or [], shapes or [], runs
        )
        show(report, as_json)


class CacheAction(enum.StrEnum):
    SHOW = "show"
    CLEAR = "clear"


@app.command(epilog=_examples("cache", "cache clear"))
def cache(action: Annotated[CacheAction, typer.Argument()] = CacheAction.SHOW, as_json: Json = False) -> None:
    """Show or clear the cache of compiled kernels."""
    from treadle.cli import _cache

    with reporting(as_json):
        show(_cache.clear() if action is CacheAction.CLEAR else _cache.describe(), as_json)
