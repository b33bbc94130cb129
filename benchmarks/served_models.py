"""The decoders, and the recurrent and quantized models, made with the tools that their users use.

The exporters are installed under DIR/tools, as Optimum needs an older transformers.
"""

import functools
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download, snapshot_download
from onnxruntime import quantization

import treadle as tr
from treadle import nn

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOOLS = {
    "optimum": "optimum==2.1.0 optimum-onnx==0.1.0 transformers==4.57.6 tokenizers==0.22.2 "
    "huggingface_hub==0.36.2 requests urllib3 charset_normalizer certifi",
    "genai": "onnxruntime-genai==0.18.0",
}
OPTIMUM = """import functools, sys, torch
torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)
from optimum.exporters.onnx import main_export
main_export(*sys.argv[1:], task="text-generation-with-past", do_validation=False, dtype="fp32")"""
SEVEN_BITS = {"per_channel": True, "reduce_range": True}
"""With weights of eight bits, onnxruntime saturates on processors without VNNI."""


def run_tool(name: str, folder: Path, *arguments: str | Path) -> None:
    if not (packages := folder / "tools" / name).exists():
        install = "-m", "pip", "install", "--quiet", "--no-deps", "--target", packages, *TOOLS[name].split()
        subprocess.run([sys.executable, *install], check=True)
    subprocess.run([sys.executable, *arguments], check=True, env=os.environ | {"PYTHONPATH": str(packages)})


def smollm2(target: Path) -> None:
    run_tool("optimum", target.parent, "-c", OPTIMUM, SMOLLM2, target)


def smollm2_int8(target: Path) -> None:
    target.mkdir(exist_ok=True)
    source = target.with_name("smollm2") / "model.onnx"
    quantization.quantize_dynamic(source, target / source.name, ["MatMul"], **SEVEN_BITS)


def smollm2_int4(target: Path) -> None:
    source = snapshot_download(SMOLLM2, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    options = (
        "-i",
        source,
        "-o",
        target,
        "-p",
        "int4",
        "-e",
        "cpu",
        "-c",
        target.with_name("tools") / "scratch",
    )
    run_tool("genai", target.parent, "-m", "onnxruntime_genai.models.builder", *options)


def minilm_int8(target: Path) -> None:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"), target)
    shutil.copyfile(target.with_name("minilm.npz"), target.with_name("minilm_int8.npz"))


def resnet50_int8(target: Path) -> None:
    inputs = shutil.copyfile(target.with_name("resnet50.npz"), target.with_name("resnet50_int8.npz"))
    feeds = iter([dict(np.load(inputs))])

    class Calibration(quantization.CalibrationDataReader):
        def get_next(self) -> dict[str, Any] | None:
            return next(feeds, None)

    source, unsigned = target.with_name("resnet50.onnx"), quantization.QuantType.QUInt8
    quantization.quantize_static(source, target, Calibration(), activation_type=unsigned, **SEVEN_BITS)


class MinimalGatedUnit(nn.Module):
    """A cell that ONNX has no operator for, so it is exported as a loop."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.given = nn.Linear(features, 2 * hidden)
        self.gate, self.candidate = (nn.Linear(hidden, hidden, bias=False) for _ in range(2))

    def forward(self, x: tr.Tensor) -> tuple[tr.Tensor, tr.Tensor]:
        def step(state: tr.Tensor, given: tuple[tr.Tensor, ...]) -> tuple[tr.Tensor, tr.Tensor]:
            gate = nn.functional.sigmoid(given[0] + self.gate(state))
            state = state + gate * (tr.tanh(given[1] + self.candidate(gate * state)) - state)
            return state, state

        first = tr.zeros((x.shape[1], self.gate.in_features))
        return tr.scan(step, first, tuple(tr.split(self.given(x), 2, axis=-1)))[::-1]


def recurrent(layer: Callable[[int, int], nn.Module], target: Path) -> None:
    """Two layers of 128 units."""
    tr.random.seed(0)
    first, second = layer(64, 128), layer(128, 128)
    example, axes = tr.zeros((9, 1, 64)), {"x": {0: "time"}}
    tr.onnx.export(lambda x: second(first(x)[0])[0], example, target, ["x"], ["y"], axes)


MAKERS: dict[str, Callable[[Path], None]] = {
    "lstm.onnx": functools.partial(recurrent, nn.LSTM),
    "gru.onnx": functools.partial(recurrent, nn.GRU),
    "scan.onnx": functools.partial(recurrent, MinimalGatedUnit),
    "minilm_int8.onnx": minilm_int8,
    "resnet50_int8.onnx": resnet50_int8,
    "smollm2": smollm2,
    "smollm2_int8": smollm2_int8,
    "smollm2_int4": smollm2_int4,
}
"""Files, and folders that hold a model.onnx. A quantized model needs its original first."""
